-- A recurring job's next due time after an edit of the job or of its calendar. Whatever changes, an
-- occurrence that has fired does not fire again, and one that is owed fires or is logged as skipped.
-- Nothing here writes.

-- Moves the state's occurrences from the zone of its rule to that of `rule`.
create or replace function batchwork_private.follow_zone(
    inout state batchwork_private.schedule_states, rule jsonb, calendar text, moment timestamptz
)
language plpgsql stable as $$
declare
    old_zone text := state.rule ->> 'zone';
    new_zone text := rule ->> 'zone';
    shift interval := batchwork_private.wall_shift(state.rule, rule, moment, calendar);
    past tstzmultirange := batchwork_private.instants_between(null, moment);
begin
    if shift is null then
        return;
    end if;
    -- Further west, times of day that have fired are still to come.
    state.early := batchwork_private.shift_instants(state.early, old_zone, new_zone, shift)
        + batchwork_private.occurrences_among(rule,
            batchwork_private.shift_instants(state.passed * past, old_zone, new_zone, shift) - past, calendar);
    state.passed := batchwork_private.shift_instants(state.passed, old_zone, new_zone, shift);
    state.last_occurrence := batchwork_private.shift_instant(state.last_occurrence, old_zone, new_zone, shift);
    state.next_occurrence := batchwork_private.shift_instant(state.next_occurrence, old_zone, new_zone, shift);
end $$;

-- Finds the last and the next occurrence of BYSETPOS or LW again among today's working days.
create or replace function batchwork_private.follow_positions(
    inout state batchwork_private.schedule_states, job batchwork.scheduled_jobs
)
language plpgsql stable as $$
declare
    last_one timestamptz := batchwork_private.occurrence_at_position(
        state.rule, state.last_occurrence, state.last_position, job.calendar, job.on_holiday);
    next_one timestamptz := batchwork_private.occurrence_at_position(
        state.rule, state.next_occurrence, state.next_position, job.calendar, job.on_holiday);
begin
    if next_one is not null then
        state.passed := state.passed - batchwork_private.instants_between(next_one, state.next_occurrence);
        state.next_occurrence := next_one;
    end if;
    if last_one is not null then
        state.passed := state.passed + batchwork_private.instants_between(state.last_occurrence, last_one);
    end if;
end $$;

-- Whether a firing at that time can still be made, or shares a run that has been made.
create or replace function batchwork_private.can_deliver(
    job batchwork.scheduled_jobs, state batchwork_private.schedule_states, firing timestamptz
) returns boolean
language sql stable as $$
    select coalesce(
        job.enabled and firing >= (state.rule ->> 'anchor')::timestamptz and (firing > job.until) is not true
        and ((firing < job.last_due_at) is not true
            or state.passed @> firing
                and batchwork_private.occurs_at(state.rule, firing, job.calendar, job.on_holiday)),
        false)
$$;

-- The first occurrence that the edit has cost the job, or null. One that is not due yet and that the
-- new schedule simply does not have is no loss. `was_due` tells whether the next one was due.
create or replace function batchwork_private.find_lost_occurrence(
    before batchwork.scheduled_jobs, job batchwork.scheduled_jobs, state batchwork_private.schedule_states,
    was_due boolean
) returns timestamptz
language plpgsql stable as $$
declare
    firing timestamptz;
begin
    if batchwork_private.occurs_at(state.rule, state.next_occurrence, job.calendar, job.on_holiday) then
        firing := batchwork_private.firing_of(state.next_occurrence, job.time_zone, job.calendar, job.on_holiday);
    end if;
    if not batchwork_private.can_deliver(job, state, firing) and (was_due or firing is not null
        and (job.enabled, job.fired_at, job.until) is not distinct from (true, before.fired_at, before.until))
    then
        return state.next_occurrence;
    end if;
    firing := batchwork_private.next_due_time(job, state, job.last_due_at - interval '1 year');
    if job.enabled and firing < job.last_due_at and not batchwork_private.can_deliver(job, state, firing) then
        return batchwork_private.occurrence_of(state.rule, state.passed, firing, job.calendar, job.on_holiday);
    end if;
    return null;
end $$;

-- `before` is null for a new job, and equals `job` if it is the calendar that has changed.
-- `lost` is an occurrence to log as skipped.
create or replace function batchwork_private.replan(
    before batchwork.scheduled_jobs, inout job batchwork.scheduled_jobs,
    inout state batchwork_private.schedule_states, moment timestamptz, out lost timestamptz
)
language plpgsql as $$
declare
    bounds constant text[] := array['repeat', 'anchor', 'zone', 'since', 'until', 'count'];
    rule jsonb := batchwork_private.compile_rule(job.repeat, job.fired_at, job.time_zone);
    anchor timestamptz := (rule ->> 'anchor')::timestamptz;
    -- Null if the job was not running, and so is owed nothing.
    old_due timestamptz := case when before.repeat is not null then coalesce(state.delayed_due_at, before.next_at) end;
    was_due boolean := old_due <= moment or job.enabled and state.next_occurrence <= moment;
    -- Firings up to here are over.
    cutoff timestamptz := greatest(moment - interval '1 microsecond', job.last_due_at);
begin
    perform batchwork_private.require_working_day(rule, job.calendar, job.on_holiday);
    state.edited_at := moment;
    moment := greatest(moment, job.last_due_at);

    -- What had passed under the old schedule. After an edit of the calendar, the old moves cannot be
    -- computed any more, but a job that has moves brings `passed` up to date whenever it fires.
    if old_due is not null then
        state.next_occurrence := coalesce(state.next_occurrence, old_due);
        if before is distinct from job or batchwork_private.move_direction(job.calendar, job.on_holiday) = 0 then
            state.passed := state.passed + batchwork_private.passed_by(
                least(cutoff, old_due - interval '1 microsecond'),
                before.time_zone, before.calendar, before.on_holiday);
        end if;
    elsif before.repeat is null and before.last_due_at is not null then
        state.early := batchwork_private.only_instant(before.fired_at);
    elsif batchwork_private.move_direction(before.calendar, before.on_holiday) = 0
        and before.last_due_at is not null
    then
        state.passed := state.passed + batchwork_private.instants_between(null, before.last_due_at);
    end if;

    state := batchwork_private.follow_zone(state, rule, job.calendar, moment);
    if state.rule - bounds is distinct from rule - bounds then
        state.last_position := null;
        state.next_position := null;
    end if;
    state.rule := rule;
    -- A coming day off that only shared another's early firing is owed its own once it needs no move.
    state.passed := state.early + state.passed * (batchwork_private.instants_between(null, moment)
        + batchwork_private.passed_by(moment, job.time_zone, job.calendar, job.on_holiday));
    state := batchwork_private.follow_positions(state, job);

    if old_due is null then
        state.passed := state.passed + batchwork_private.passed_by(cutoff, job.time_zone, job.calendar, job.on_holiday);
    end if;
    -- `fired_at = now()` means now, though the transaction began a moment ago.
    if job.fired_at is distinct from before.fired_at
        and (job.fired_at >= moment or job.fired_at between now() and clock_timestamp())
        and (anchor <= job.last_due_at) is not true
    then
        state.passed := state.passed - batchwork_private.instants_between(anchor, moment);
    end if;
    if old_due is not null then
        lost := batchwork_private.find_lost_occurrence(before, job, state, was_due);
    end if;

    state.early := (state.early + batchwork_private.only_instant(lost))
        * batchwork_private.instants_between(moment, null);
    state.passed := state.passed + batchwork_private.only_instant(lost)
        + batchwork_private.passed_by(job.last_due_at, job.time_zone, job.calendar, job.on_holiday);
    job.next_at := case when job.enabled then batchwork_private.next_due_time(job, state,
        coalesce(job.last_due_at + interval '1 microsecond', least(old_due, moment) - interval '1 year')) end;
    state := batchwork_private.note_next_occurrence(job, state);
    state.problem := null;
    state.delayed_due_at := null;
end $$;
