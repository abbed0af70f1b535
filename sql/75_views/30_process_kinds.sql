create or replace view batchwork.process_kinds with (security_barrier) as
select name as kind, description, body, options, reaches_outside,
    case when name = 'python' then array(
        select distinct substring(need from '^[^/]*/python/(.*)') collate "C"
        from batchwork_private.workers worker
        join batchwork_private.runners runner on runner.id = worker.runner_id,
        unnest(worker.serves) need, batchwork.settings
        where need ~ '^[^/]*/python/' and worker.gone_at is null and not runner.lost
            and runner.seen_at > batchwork_private.clock() - settings.lease
        order by 1)
    end as handlers
from batchwork_private.kinds
where (select batchwork_private.is_user(current_user));
comment on view batchwork.process_kinds is 'The values of processes.kind, and what each takes.';
comment on column batchwork.process_kinds.body is 'What processes.body holds, if the kind needs one.';
comment on column batchwork.process_kinds.options is 'Each option''s type, default and allowed values.';
comment on column batchwork.process_kinds.reaches_outside is 'Only administrators define such a process.';
comment on column batchwork.process_kinds.handlers is 'Of kind python: the handlers that live runners offer.';

grant select on batchwork.process_kinds to public;
