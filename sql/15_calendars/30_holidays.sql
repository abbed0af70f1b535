comment on table batchwork.calendars is
    'Holiday calendars. A working day is one that is neither in the weekend nor a holiday.';
comment on column batchwork.calendars.weekend is
    'The days off of every week, as ISO day numbers: 1 is Monday, 7 is Sunday.';
comment on table batchwork.holidays is 'The days off of each calendar, beside its weekend.';
comment on column batchwork.holidays.day is 'A date in the time zone of the job that uses it.';

alter table batchwork.calendars enable row level security;
drop policy if exists users_read on batchwork.calendars;
create policy users_read on batchwork.calendars for select
    using ((select batchwork_private.is_user(current_user)));
drop policy if exists administrators_write on batchwork.calendars;
create policy administrators_write on batchwork.calendars
    using ((select batchwork_private.is_admin(current_user)));

alter table batchwork.holidays enable row level security;
drop policy if exists users_read on batchwork.holidays;
create policy users_read on batchwork.holidays for select
    using ((select batchwork_private.is_user(current_user)));
drop policy if exists administrators_write on batchwork.holidays;
create policy administrators_write on batchwork.holidays
    using ((select batchwork_private.is_admin(current_user)));

-- The working days of the month that starts on `month`; Monday to Friday without a calendar.
create or replace function batchwork_private.working_days(calendar text, month date) returns bigint
language plpgsql stable as $$
declare
    days integer := batchwork_private.month_length(month);
    weekend integer[] := array[6, 7];
    weekend_day integer;
    days_off bigint;
begin
    if calendar is not null then
        select c.weekend, (
            select bit_or(1::bigint << (h.day - month))
            from batchwork.holidays h
            where h.calendar = c.name and h.day >= month and h.day < month + days
        ) into weekend, days_off
        from batchwork.calendars c
        where c.name = working_days.calendar;
        if not found then
            perform batchwork_private.fail('BW001', format('there is no calendar "%s"', calendar));
        end if;
    end if;
    days_off := coalesce(days_off, 0);
    foreach weekend_day in array weekend loop
        days_off := days_off | batchwork_private.spread_weekdays(1 << (weekend_day - 1), month);
    end loop;
    return batchwork_private.bits(0, days - 1) & ~days_off;
end $$;

-- `day` if it is a working day, else the nearest one after it (direction 1) or before it (-1).
create or replace function batchwork_private.working_day(calendar text, day date, direction integer)
returns date
language plpgsql stable strict as $$
declare
    month date;
    working bigint;
begin
    loop
        if month is distinct from batchwork_private.month_start(day) then
            month := batchwork_private.month_start(day);
            working := batchwork_private.working_days(calendar, month);
        end if;
        exit when (working >> (day - month)) & 1 = 1;
        day := day + direction;
    end loop;
    return day;
end $$;

grant select, insert, update, delete on batchwork.calendars, batchwork.holidays to public;
