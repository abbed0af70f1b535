-- The next jobs that will be refused when they are due: their owner has lost a right, or an edit awaits approval.
create or replace function batchwork_private.refused_jobs(owners integer[])
returns table (job_id bigint, problem text)
language sql stable as $$
    with job as materialized (
        select min(job.id) as id, job_name, role.oid
        from batchwork_private.coming_jobs job join batchwork_private.live_roles role on role.known_as = job.owner
        where role.id = any(owners) group by job_name, role.oid
    ), owner as materialized (
        select oid, has_database_privilege(oid, current_database(), 'connect') as may_connect,
            batchwork_private.role_branches(oid, 'run', false) as granted,
            batchwork_private.role_branches(oid, 'run', true) as excluded
        from (select distinct oid from job) owners
    )
    select job.id, batchwork_private.missing_right(oid, job_name) from job join owner using (oid)
    where not (may_connect and batchwork_private.covers(job_name, granted, excluded))
    union all
    select job.id, batchwork_private.run_refusal(job.oid, edited)
    from batchwork_private.affected_by(array(select process_id from batchwork_private.edits)) affected
    join job on job.job_name = affected.path join owner using (oid)
    join batchwork.processes edited on edited.path = affected.cause
    where may_connect and batchwork_private.covers(job_name, granted, excluded)
        and batchwork_private.covers(edited.path, granted, excluded)
$$;

-- A row for each reason why enabled jobs are not firing, with the statement that mends the first.
create or replace function batchwork_private.check_schedules(moment timestamptz, owners integer[])
returns setof batchwork_private.finding
language plpgsql as $$
declare
    owner_names text[] := array(select name from batchwork_private.roles where id = any(owners));
begin
    return query
    select 'schedules', false, count(*)::numeric, format('job %s%s %s: %s. %s',
        min(job.id), ' (and ' || nullif(count(*) - 1, 0) || ' more)',
        case when is_late then 'is late' else 'has stopped' end, state.problem,
        case when is_late then 'It fires once that error has passed'
            else format(remedy, 'update batchwork.scheduled_jobs set', 'where id = ' || min(job.id)) end)
    from batchwork_private.schedule_states state
    join batchwork.scheduled_jobs job on job.id = state.job_id
    join batchwork_private.roles known on known.name = job.owner,
    lateral (
        select state.delayed_due_at is not null as is_late, case
            when known.role is null then 'To take it over: %s owner = current_user %s'
            when job.repeat is null then 'To run it on the next working day: %s on_holiday = ''next'' %s'
            else 'Correct its repeat, time_zone, calendar or owner''s rights, and try it again: %s enabled = true %s'
        end as remedy) cause
    where state.problem is not null and job.enabled and known.id = any(owners)
        and (not is_late or state.delayed_due_at < moment - interval '1 minute')
    group by is_late, state.problem, remedy
    union all
    select 'schedules', false, count(*)::numeric, format(
        'job %s%s is silent because the clock has gone back by %s. '
        'To go on from now, and fire those times again: select batchwork.reschedule()',
        min(job_id), ' (and ' || nullif(count(*) - 1, 0) || ' more)', batchwork_private.in_words(max(seen_at) - moment))
    from batchwork_private.jobs_ahead_of(moment) where owner = any(owner_names)
    having count(*) > 0
    union all
    select 'schedules', false, count(distinct job_id)::numeric, format('job %s%s will not run: %s',
        min(job_id), ' (and ' || nullif(count(distinct job_id) - 1, 0) || ' more)', problem)
    from batchwork_private.refused_jobs(owners) where problem is not null group by problem
    order by 4;
    if not found then
        return query values ('schedules', true, 0::numeric, 'no job has stopped');
    end if;
end $$;
