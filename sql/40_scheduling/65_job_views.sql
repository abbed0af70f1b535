-- The jobs that the caller owns or watches.

-- Row security cannot hide a column, so this view reads the table as its owner and repeats the policies.
do $$
begin
    execute format($view$
        create or replace view batchwork.jobs with (security_barrier) as
        select id as job_id, name, job_name as path, description, enabled, owner, next_at, last_due_at, fired_at,
            repeat, until, time_zone, calendar, on_holiday, on_missed, on_overlap, alert_after, priority,
            case when %1$s or %2$s then params end as params
        from batchwork.scheduled_jobs where %1$s or %3$s $view$,
        '(select batchwork_private.is_admin(current_user))
            or owner = any((select batchwork_private.own_role_names(current_user))::text[])',
        batchwork_private.permitted_sql('inspect', 'job_name'), batchwork_private.permitted_sql('view', 'job_name'));
end $$;
comment on view batchwork.jobs is 'scheduled_jobs, with the jobs that the caller only watches.';
comment on column batchwork.jobs.params is 'Null for another owner''s job, unless the caller may inspect it.';

create or replace view batchwork.upcoming with (security_invoker) as
select job_id, name, path as job_name, path, next_at, repeat, time_zone, calendar, owner, params
from batchwork.jobs
where next_at is not null
order by next_at, priority desc, job_id;
comment on view batchwork.upcoming is 'Each job''s next due time, soonest first.';
comment on column batchwork.upcoming.path is 'The same as job_name.';

grant select on batchwork.jobs, batchwork.upcoming to public;
