-- A job's row of schedule_states. Whoever writes it holds the lock on the job's row.

-- A due time on its way to becoming a run.
create type batchwork_private.firing as (
    job batchwork.scheduled_jobs,
    due_at timestamptz,
    skipped_because text,
    cause text  -- of the skip, unless the firing was simply missed
);

create or replace function batchwork_private.state_of(of_job bigint) returns batchwork_private.schedule_states
language plpgsql stable as $$
declare
    state batchwork_private.schedule_states;
begin
    select * into state from batchwork_private.schedule_states where job_id = of_job;
    state.job_id := of_job;
    state.passed := coalesce(state.passed, '{}');
    state.early := coalesce(state.early, '{}');
    return state;
end $$;

create or replace function batchwork_private.save_state(state batchwork_private.schedule_states) returns void
language plpgsql as $$
begin
    insert into batchwork_private.schedule_states select (state).*
    on conflict (job_id) do update
    set (job_id, rule, passed, early, last_occurrence, last_position, next_occurrence, next_position, edited_at,
        problem, delayed_due_at) = row(excluded.*);
end $$;

-- Notes which occurrence the job's next_at stands for.
create or replace function batchwork_private.note_next_occurrence(
    job batchwork.scheduled_jobs, inout state batchwork_private.schedule_states
)
language plpgsql stable as $$
begin
    state.next_occurrence := null;
    state.next_position := null;
    if batchwork_private.calendar_can_move(job, state.rule) then
        state.next_occurrence := batchwork_private.occurrence_of(
            state.rule, state.passed, job.next_at, job.calendar, job.on_holiday);
        state.next_position := batchwork_private.position_of(
            state.rule, state.next_occurrence, job.calendar, job.on_holiday);
    end if;
end $$;

-- If not, the job's occurrences are its due times, and firing it leaves its state as it is.
create or replace function batchwork_private.calendar_can_move(job batchwork.scheduled_jobs, rule jsonb)
returns boolean
language sql immutable parallel safe
return batchwork_private.move_direction(job.calendar, job.on_holiday) <> 0
    or rule ? 'positions' or rule ? 'last_working_day';

-- The first firing, at or after `earliest`, of an occurrence that has not passed. Null after `until`.
create or replace function batchwork_private.next_due_time(
    job batchwork.scheduled_jobs, state batchwork_private.schedule_states, earliest timestamptz
) returns timestamptz
language plpgsql stable as $$
declare
    due_at timestamptz;
begin
    if batchwork_private.move_direction(job.calendar, job.on_holiday) = 0 and upper(state.passed) < earliest then
        due_at := batchwork_private.next_time(state.rule, earliest, job.calendar, job.on_holiday);
    else
        select min(batchwork_private.next_time(part, earliest, job.calendar, job.on_holiday)) into due_at
        from batchwork_private.split_rule(state.rule, state.passed) part;
    end if;
    return case when (due_at > job.until) is not true then due_at end;
end $$;

-- Whether an error in computing due times lies in the job itself: Batchwork's own errors, and data
-- exceptions such as an unknown time zone. Any other may pass, and must not stop the job.
create or replace function batchwork_private.is_schedule_error(code text) returns boolean
language sql immutable parallel safe
return left(code, 2) in ('BW', '22');

-- The firing that logs and announces why a job has stopped. Its run is in UTC, because the job's own
-- zone may be what is wrong.
create or replace function batchwork_private.stop_firing(
    job batchwork.scheduled_jobs, due_at timestamptz, problem text
) returns batchwork_private.firing
language plpgsql immutable as $$
begin
    job.time_zone := 'UTC';
    return (job, due_at, 'the job has stopped: ' || problem, null)::batchwork_private.firing;
end $$;

-- Logs a skipped run outside a tick. Pruning relies on no run being due after it was made.
create or replace function batchwork_private.log_skipped(firing batchwork_private.firing) returns void
language plpgsql as $$
begin
    firing.due_at := least(firing.due_at, batchwork_private.clock());
    perform batchwork_private.log_firings(array[firing]);
end $$;

create or replace function batchwork_private.delete_states() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from batchwork_private.schedule_states
    where job_id = any(array(select id from deleted where repeat is not null or calendar is not null));
    return null;
end $$;

create or replace trigger delete_states after delete on batchwork.scheduled_jobs
referencing old table as deleted
for each statement execute function batchwork_private.delete_states();

create or replace function batchwork_private.delete_all_states() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    delete from batchwork_private.schedule_states;
    return null;
end $$;

create or replace trigger delete_all_states after truncate on batchwork.scheduled_jobs
for each statement execute function batchwork_private.delete_all_states();
