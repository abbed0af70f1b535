-- Keeps scheduled_jobs.next_at. last_due_at is what stops a due time from firing twice.

-- A one-off job's time after its calendar has had its say. Null if that drops it.
create or replace function batchwork_private.one_off_time(job batchwork.scheduled_jobs) returns timestamptz
language plpgsql as $$
declare
    wall timestamp := job.fired_at at time zone job.time_zone;
    day date := batchwork_private.working_day(
        job.calendar, wall::date, case job.on_holiday when 'previous' then -1 else 1 end);
begin
    return case
        when day = wall::date then job.fired_at
        when job.on_holiday <> 'skip' then batchwork_private.to_instant(day + wall::time, job.time_zone)
    end;
end $$;

create or replace function batchwork_private.arm_once() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    new.fired_at := coalesce(new.fired_at, batchwork_private.clock());
    if new.fired_at not between '1000-01-01Z' and '9998-12-31Z' then
        perform batchwork_private.fail('BW004', 'fired_at must lie in the years 1000 to 9998',
            'To park a job, set enabled to false.');
    end if;
    new.last_due_at := case when new.fired_at = old.fired_at then old.last_due_at end;
    new.next_at := case
        when new.enabled and new.last_due_at is null and (new.fired_at > new.until) is not true
        then new.fired_at
    end;
    if new.time_zone <> coalesce(old.time_zone, pg_catalog.current_setting('TimeZone')) then
        new.time_zone := batchwork_private.check_time_zone(new.time_zone);
    end if;
    if new.calendar is not null and new.next_at is not null then
        new.next_at := batchwork_private.one_off_time(new);
        if new.next_at is null then
            perform batchwork_private.fail('BW004',
                format('fired_at is a day off in calendar "%s", so the job never fires', new.calendar),
                'Set on_holiday to previous or next.');
        end if;
    end if;
    return new;
end $$;

-- The columns' defaults already arm a job that is due now, which spares bulk inserts the call.
create or replace trigger arm_once before insert on batchwork.scheduled_jobs
for each row when (new.repeat is null and new.last_due_at is null and (
    new.next_at = new.fired_at and new.enabled and new.until is null and new.calendar is null
    and new.time_zone = current_setting('TimeZone')) is not true)
execute function batchwork_private.arm_once();

create or replace trigger arm_again
before update of fired_at, enabled, repeat, until, time_zone, calendar, on_holiday on batchwork.scheduled_jobs
for each row when (new.repeat is null) execute function batchwork_private.arm_once();

create or replace function batchwork_private.due_time_from(
    job batchwork.scheduled_jobs, rule jsonb, earliest timestamptz
) returns timestamptz
language plpgsql as $$
declare
    due_at timestamptz := batchwork_private.next_time(rule,
        greatest(earliest, job.last_due_at + '1 microsecond'), job.calendar, job.on_holiday);
begin
    return case when (due_at > job.until) is not true then due_at end;
end $$;

create or replace function batchwork_private.arm_recurring() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    earliest timestamptz := batchwork_private.clock();
    rule jsonb;
begin
    new.fired_at := coalesce(new.fired_at, earliest);
    new.last_due_at := old.last_due_at;
    if (new.fired_at, new.enabled, new.repeat, new.until, new.time_zone, new.calendar, new.on_holiday)
        is not distinct from
        (old.fired_at, old.enabled, old.repeat, old.until, old.time_zone, old.calendar, old.on_holiday)
    then
        return new;
    end if;
    if new.fired_at between now() and clock_timestamp() then
        -- `fired_at = now()` means now, though the transaction began a moment ago.
        earliest := least(earliest, new.fired_at);
    elsif (new.fired_at, new.repeat, new.time_zone) = (old.fired_at, old.repeat, old.time_zone) then
        -- A firing that is already overdue survives the edit.
        earliest := least(earliest, old.next_at);
    end if;

    new.time_zone := batchwork_private.check_time_zone(new.time_zone);
    rule := batchwork_private.compile_rule(new.repeat, new.fired_at, new.time_zone);
    if new.calendar is not null
        and batchwork_private.next_time(rule, new.fired_at, new.calendar, new.on_holiday) is null
    then
        perform batchwork_private.fail('BW004', format(
            'repeat "%s" never fires on a working day of calendar "%s"', new.repeat, new.calendar));
    elsif new.until < new.fired_at then
        perform batchwork_private.fail('BW004', 'until is before fired_at, so the job never fires');
    end if;
    new.next_at := case when new.enabled then batchwork_private.due_time_from(new, rule, earliest) end;
    return new;
end $$;

create or replace trigger arm_recurring
before insert or update of fired_at, enabled, repeat, until, time_zone, calendar, on_holiday
on batchwork.scheduled_jobs
for each row when (new.repeat is not null) execute function batchwork_private.arm_recurring();

create or replace function batchwork_private.follow_calendars() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update batchwork.scheduled_jobs job
    set next_at = batchwork_private.due_time_from(job,
        batchwork_private.compile_rule(repeat, fired_at, time_zone),
        least(next_at, batchwork_private.clock()))
    where calendar is not null and repeat is not null and enabled;
    update batchwork.scheduled_jobs job set next_at = batchwork_private.one_off_time(job)
    where calendar is not null and repeat is null and enabled and last_due_at is null
        and (fired_at > until) is not true;
    perform batchwork_private.wake('batchwork_tick');
    return null;
end $$;

create or replace trigger move_due_times after update on batchwork.calendars
for each statement execute function batchwork_private.follow_calendars();
create or replace trigger move_due_times after insert or update or delete or truncate
on batchwork.holidays
for each statement execute function batchwork_private.follow_calendars();
