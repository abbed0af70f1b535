-- Keeps scheduled_jobs.next_at when a job is saved.

create or replace function batchwork_private.warn_never_fires(job batchwork.scheduled_jobs) returns void
language plpgsql as $$
begin
    raise warning using errcode = 'BW004',
        message = format('the job for "%s" will never run: it has no due time from now until its end', job.job_name),
        hint = case when job.repeat is null then 'Set until to fired_at or later.'
            else 'A recurring job does not make up for times before it was saved. '
                'To run those, call batchwork.backfill.' end;
end $$;

-- When a one-off job fires. Raises if its calendar drops it.
create or replace function batchwork_private.one_off_time(job batchwork.scheduled_jobs) returns timestamptz
language plpgsql stable as $$
declare
    due_at timestamptz := batchwork_private.firing_of(job.fired_at, job.time_zone, job.calendar, job.on_holiday);
begin
    if due_at is null then
        perform batchwork_private.fail('BW004',
            format('fired_at is a day off in calendar "%s", so the job never fires', job.calendar),
            'Set on_holiday to previous or next.');
    end if;
    return due_at;
end $$;

-- Renaming a calendar updates its jobs, perhaps before its holidays. follow_calendars comes after both.
create or replace function batchwork_private.is_calendar_renamed(old_name text, new_name text) returns boolean
language plpgsql stable as $$
begin
    if (old_name <> new_name) is not true then
        return false;
    end if;
    return not exists (select from batchwork.calendars where name = old_name);
end $$;

create or replace function batchwork_private.plan_one_off_job() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwork_private.is_calendar_renamed(old.calendar, new.calendar) then
        return new;
    elsif old.repeat is not null or old.calendar is not null then
        delete from batchwork_private.schedule_states where job_id = old.id;
    end if;
    new.fired_at := coalesce(new.fired_at, batchwork_private.clock());
    if new.fired_at not between '1000-01-01Z' and '9998-12-31Z' then
        perform batchwork_private.fail('BW004', 'fired_at must lie in the years 1000 to 9998',
            'To keep a job from firing, set enabled to false.');
    end if;
    if new.time_zone <> coalesce(old.time_zone, pg_catalog.current_setting('TimeZone')) then
        new.time_zone := batchwork_private.check_time_zone(new.time_zone);
    end if;
    new.last_due_at := case when new.fired_at = old.fired_at then old.last_due_at end;
    if not new.enabled or new.last_due_at is not null then
        new.next_at := null;
    elsif new.fired_at > new.until then
        new.next_at := null;
        perform batchwork_private.warn_never_fires(new);
    else
        new.next_at := case when new.calendar is null then new.fired_at else batchwork_private.one_off_time(new) end;
    end if;
    return new;
end $$;

-- The columns' defaults already give next_at to a job that is due now, which spares bulk inserts the call.
create or replace trigger plan_new_one_off_job before insert on batchwork.scheduled_jobs
for each row when (new.repeat is null and new.last_due_at is null and (
    new.next_at = new.fired_at and new.enabled and new.until is null and new.calendar is null
    and new.time_zone = current_setting('TimeZone')) is not true)
execute function batchwork_private.plan_one_off_job();

create or replace trigger plan_changed_one_off_job
before update of fired_at, enabled, repeat, until, time_zone, calendar, on_holiday on batchwork.scheduled_jobs
for each row when (new.repeat is null) execute function batchwork_private.plan_one_off_job();

-- Stores the result of replan.
create or replace function batchwork_private.save_plan(
    job batchwork.scheduled_jobs, state batchwork_private.schedule_states, lost timestamptz
) returns void
language plpgsql as $$
begin
    perform batchwork_private.save_state(state);
    if lost is not null then
        perform batchwork_private.log_skipped((job, lost,
            format('an edit of the job or its calendar left no time for the firing of %s', lost),
            null)::batchwork_private.firing);
    end if;
end $$;

create or replace function batchwork_private.plan_recurring_job() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moment timestamptz := batchwork_private.clock();
    state batchwork_private.schedule_states := batchwork_private.state_of(new.id);
    is_stopped boolean := state.problem is not null and state.delayed_due_at is null;
    is_same_schedule boolean;
    plan record;
begin
    new.fired_at := coalesce(new.fired_at, moment);
    new.last_due_at := old.last_due_at;
    is_same_schedule := (new.fired_at, new.repeat, new.until, new.time_zone, new.calendar, new.on_holiday)
        is not distinct from (old.fired_at, old.repeat, old.until, old.time_zone, old.calendar, old.on_holiday);
    if is_same_schedule and new.enabled = old.enabled and (not is_stopped or batchwork_private.in_maintenance())
        or batchwork_private.is_calendar_renamed(old.calendar, new.calendar)
    then
        return new;
    elsif new.until < new.fired_at then
        perform batchwork_private.fail('BW004', 'until is before fired_at, so the job never fires');
    end if;

    -- A zone that the server no longer knows must not keep the job from getting another.
    begin
        perform moment at time zone old.time_zone;
    exception when invalid_parameter_value then
        old.time_zone := 'UTC';
        state.rule := null;
    end;
    begin
        new.time_zone := batchwork_private.check_time_zone(new.time_zone);
        plan := batchwork_private.replan(old, new, state, moment);
    exception when sqlstate 'BW004' then
        if new.enabled or not is_same_schedule then
            raise;
        end if;
        -- A job can be disabled whatever is wrong with it.
        new.next_at := null;
        return new;
    end;
    new := plan.job;

    -- INSERT ... ON CONFLICT gets here with a row that it then discards.
    if tg_op = 'INSERT'
        and exists (select from batchwork.scheduled_jobs where owner = new.owner and name = new.name)
    then
        return new;
    end if;
    perform batchwork_private.save_plan(old, plan.state, plan.lost);
    if new.enabled and new.next_at is null and new.last_due_at is null then
        perform batchwork_private.warn_never_fires(new);
    end if;
    return new;
end $$;

-- `owner` is listed because a new one restarts a job that stopped when its owner was dropped.
create or replace trigger plan_recurring_job
before insert or update of fired_at, enabled, repeat, until, time_zone, calendar, on_holiday, owner
on batchwork.scheduled_jobs
for each row when (new.repeat is not null) execute function batchwork_private.plan_recurring_job();
