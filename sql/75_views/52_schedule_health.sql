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
            else 'Correct its repeat, time_zone or calendar, or try it again: %s enabled = true %s'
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
    order by 4;
    if not found then
        return query values ('schedules', true, 0::numeric, 'no job has stopped');
    end if;
end $$;
