-- The runners, and what will be asked of them.

-- A runner that was killed has no backend, though no other may be up to notice.
create or replace view batchwork_private.live_runners as
select runner.* from batchwork_private.runners runner, batchwork.settings
where not lost and seen_at > batchwork_private.clock() - lease
    and exists (select from pg_catalog.pg_stat_get_activity(runner.backend_pid));

create or replace view batchwork.runners with (security_barrier) as
select name, queues, counts.workers, counts.busy, started_at, seen_at, ticked_at
from batchwork_private.live_runners runner, lateral (
    select count(*) as workers, count(*) filter (where id in (select worker_id from batchwork_private.claims)) as busy
    from batchwork_private.workers where runner_id = runner.id and gone_at is null
) counts
where (select batchwork_private.may_monitor(current_user));
comment on view batchwork.runners is 'The runners that are up.';
comment on column batchwork.runners.name is 'Its host and process id.';
comment on column batchwork.runners.queues is 'The queues that it serves.';
comment on column batchwork.runners.workers is 'How many steps it can work on at a time.';
comment on column batchwork.runners.busy is 'How many of its workers have work in hand.';
comment on column batchwork.runners.started_at is 'When it started.';
comment on column batchwork.runners.seen_at is 'Its last heartbeat.';
comment on column batchwork.runners.ticked_at is 'When it last looked for due jobs.';

create or replace view batchwork.error_log with (security_barrier) as
select logged_at, level, runner, message from batchwork_private.events
where (select batchwork_private.is_admin(current_user));
comment on view batchwork.error_log is
    'For administrators: starts, stops, restarts, lost runners, failed logins and deliveries.';
comment on column batchwork.error_log.logged_at is 'When it happened.';
comment on column batchwork.error_log.level is 'info, warning or error.';
comment on column batchwork.error_log.runner is 'The runner that it concerns, if any.';
comment on column batchwork.error_log.message is 'What happened.';

create or replace view batchwork_private.coming_jobs as
(select id, job_name, owner from batchwork.scheduled_jobs where next_at is not null order by next_at limit 5000)
union
(select id, job_name, owner from batchwork.scheduled_jobs
 where next_at is not null and repeat is not null order by next_at limit 5000);

-- What the next jobs will need of a runner.
create or replace view batchwork_private.coming_work as
select compiled.needs, known.id as owner_id, min(job.job_name) as path
from (select distinct job_name, owner from batchwork_private.coming_jobs) job
join batchwork_private.roles known on known.name = job.owner
join batchwork.processes process on process.path = job.job_name,
lateral (
    select process.id
    union all
    select id from batchwork_private.reach(process.id) where process.kind in ('group', 'call') and enabled
) step
join batchwork_private.compiled on compiled.process_id = step.id
group by 1, 2;

grant select on batchwork.runners, batchwork.error_log to public;
