-- Keeps scheduled_jobs.next_at when a calendar is edited.

-- A job that the calendar now keeps from firing stops. It does not refuse the edit.
create or replace function batchwork_private.follow_calendar(job batchwork.scheduled_jobs, moment timestamptz)
returns void
language plpgsql as $$
declare
    state batchwork_private.schedule_states := batchwork_private.state_of(job.id);
    plan record;
    due_at timestamptz;
    failure text;
begin
    begin
        if job.repeat is null then
            due_at := batchwork_private.one_off_time(job);
        else
            plan := batchwork_private.replan(job, job, state, moment);
            due_at := (plan.job).next_at;
        end if;
    exception when others then
        if not batchwork_private.is_schedule_error(sqlstate) then
            raise;
        end if;
        failure := sqlerrm;
    end;

    if failure is not null then
        if job.next_at is not null then
            perform batchwork_private.log_skipped(
                batchwork_private.stop_firing(job, coalesce(state.delayed_due_at, job.next_at), failure));
            state.problem := failure;
            state.delayed_due_at := null;
            perform batchwork_private.save_state(state);
        end if;
    elsif job.repeat is null then
        delete from batchwork_private.schedule_states where job_id = job.id;
    else
        perform batchwork_private.save_plan(job, plan.state, plan.lost);
    end if;
    if due_at is distinct from job.next_at then
        update batchwork.scheduled_jobs set next_at = due_at where id = job.id;
    end if;
end $$;

create or replace function batchwork_private.follow_calendars() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    job batchwork.scheduled_jobs;
begin
    for job in
        select * from batchwork.scheduled_jobs
        where calendar is not null and enabled and (next_at is not null
            -- Of the others, an edit may restart a recurring job, or a one-off job before its time.
            or owner in (select name from batchwork_private.roles where role is not null) and (repeat is not null
                or last_due_at is null and fired_at > batchwork_private.clock() and (fired_at > until) is not true))
        order by id for no key update
    loop
        perform batchwork_private.follow_calendar(job, batchwork_private.clock());
    end loop;
    perform batchwork_private.wake('batchwork_tick');
    return null;
end $$;

create or replace trigger move_due_times after update on batchwork.calendars
for each statement execute function batchwork_private.follow_calendars();
create or replace trigger move_due_times after insert or update or delete or truncate
on batchwork.holidays
for each statement execute function batchwork_private.follow_calendars();
