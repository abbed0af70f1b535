-- Which due times a recurring job owes.

-- A firing counts as missed if no runner was up for it, or none got to it within a minute.
create or replace function batchwork_private.was_missed(due_at timestamptz, moment timestamptz)
returns boolean
language sql stable as $$
    select due_at < greatest(moment - interval '1 minute', min(started_at) - interval '1 second')
    from batchwork_private.runners where not lost
$$;

-- What a recurring job owes at `moment`, by its on_missed. Moves the job's times on.
create or replace function batchwork_private.catch_up(
    inout job batchwork.scheduled_jobs, state batchwork_private.schedule_states, moment timestamptz,
    out firings batchwork_private.firing[]
)
language plpgsql as $$
declare
    cap constant integer := 1000;
    first_due timestamptz;
    dropped text;
begin
    firings := '{}';
    loop
        first_due := job.next_at;
        job.last_due_at := first_due;
        job.next_at := batchwork_private.next_due_time(job, state, first_due + interval '1 microsecond');
        exit when job.on_missed <> 'all' or cardinality(firings) = cap;
        firings := firings || (job, first_due, null, null)::batchwork_private.firing;
        if (job.next_at <= moment) is not true then
            return;
        end if;
    end loop;
    if job.next_at <= moment then
        job.last_due_at := (
            select max(batchwork_private.last_time(
                part, job.next_at, least(moment, job.until), job.calendar, job.on_holiday))
            from batchwork_private.split_rule(state.rule, state.passed) part);
        job.next_at := batchwork_private.next_due_time(job, state, job.last_due_at + interval '1 microsecond');
    end if;

    if job.on_missed = 'all' then
        dropped := format('catching up is capped at %s runs', cap);
    elsif job.on_missed = 'skip' and batchwork_private.was_missed(job.last_due_at, moment) then
        dropped := 'on_missed is skip';
    end if;
    if dropped is not null then
        firings := firings || (job, first_due, format('missed the firings from %s to %s: %s',
            first_due, job.last_due_at, dropped), null)::batchwork_private.firing;
        return;
    elsif first_due < job.last_due_at then
        firings := firings || (job, first_due, format('missed the firings from %s until %s, which runs',
            first_due, job.last_due_at), null)::batchwork_private.firing;
    end if;
    firings := firings || (job, job.last_due_at, null, null)::batchwork_private.firing;
end $$;

-- Records the occurrences that these firings stand for, in case an edit of the calendar moves them.
create or replace function batchwork_private.note_firings(
    job batchwork.scheduled_jobs, inout state batchwork_private.schedule_states, firings batchwork_private.firing[]
)
language plpgsql stable as $$
declare
    due_at timestamptz;
begin
    for due_at in select firing.due_at from unnest(firings) firing union select job.last_due_at order by 1 loop
        state.last_occurrence := batchwork_private.occurrence_of(
            state.rule, state.passed, due_at, job.calendar, job.on_holiday);
        if state.last_occurrence > due_at then
            state.early := state.early + batchwork_private.only_instant(state.last_occurrence);
        end if;
    end loop;
    state.last_position := batchwork_private.position_of(state.rule, state.last_occurrence, job.calendar,
        job.on_holiday);
    state.early := state.early * batchwork_private.instants_between(job.last_due_at, null);
    -- next_occurrence counts by itself: a job saved during an edit of its calendar has not seen that edit.
    state.passed := state.passed + batchwork_private.only_instant(state.next_occurrence)
        + batchwork_private.passed_by(job.last_due_at, job.time_zone, job.calendar, job.on_holiday);
    state := batchwork_private.note_next_occurrence(job, state);
end $$;

-- Moves a due job's times on, and returns what it owes. The caller holds the lock on the job's row.
-- After an error that may pass it returns nothing, and next_at becomes the time of the next try, so
-- that the jobs behind it in the queue get their turn.
create or replace function batchwork_private.fire_recurring(job batchwork.scheduled_jobs, moment timestamptz)
returns batchwork_private.firing[]
language plpgsql as $$
declare
    state batchwork_private.schedule_states := batchwork_private.state_of(job.id);
    has_changed boolean := state.problem is not null;
    owner_oid oid := (select role from batchwork_private.roles where name = job.owner);
    refusal text;
    owed record;
    firings batchwork_private.firing[];
begin
    job.next_at := coalesce(state.delayed_due_at, job.next_at);
    state.delayed_due_at := null;
    state.problem := null;
    -- Nothing writes inside this block, so it takes no subtransaction id.
    begin
        refusal := case when owner_oid is null then format('its owner, %s, no longer exists', job.owner)
            else batchwork_private.missing_right(owner_oid, job.job_name) end;
        if refusal is not null then
            perform batchwork_private.fail('BW001', refusal);
        elsif job.calendar is not null then
            lock table batchwork.calendars, batchwork.holidays in access share mode nowait;
        end if;
        -- The stored rule is missing if an upgrade could not compile it, and stale if triggers were off.
        if (state.rule ->> 'repeat' = job.repeat and state.rule ->> 'zone' = job.time_zone) is not true then
            state.rule := batchwork_private.compile_rule(job.repeat, job.fired_at, job.time_zone);
            has_changed := true;
        end if;
        owed := batchwork_private.catch_up(job, state, moment);
        if batchwork_private.calendar_can_move(job, state.rule) then
            state := batchwork_private.note_firings(owed.job, state, owed.firings);
            has_changed := true;
        end if;
        job := owed.job;
        firings := owed.firings;
    exception when others then
        state.problem := sqlerrm;
        has_changed := true;
        if batchwork_private.is_schedule_error(sqlstate) then
            firings := array[batchwork_private.stop_firing(job, job.next_at, sqlerrm)];
            job.last_due_at := job.next_at;
            job.next_at := null;
        else
            firings := '{}';
            state.delayed_due_at := job.next_at;
            job.next_at := moment + interval '500 ms';
        end if;
    end;
    update batchwork.scheduled_jobs set last_due_at = job.last_due_at, next_at = job.next_at where id = job.id;
    if has_changed then
        perform batchwork_private.save_state(state);
    end if;
    return firings;
end $$;
