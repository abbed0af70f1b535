-- Which days a compiled rule matches. A rule is a JSON object; an absent key restricts nothing.
--
--   repeat             The text that it was compiled from
--   zone, anchor       The time zone, and the instant before which nothing fires
--   elapsed            True if it follows elapsed time, false if it keeps times of day
--   since, until       The bounds of its occurrences, before a holiday moves any
--   count              How many occurrences there are
--   every              An interval, as [months, days, seconds]. Such a rule has no key below
--   hours, minutes, seconds     Masks, always present
--   seconds_by_minute  {minute: mask}, in place of `seconds`: what BYSETPOS picks from an hour
--   second_grid        {origin, step, width}: the first `width` seconds of every `step`, counted
--                      in elapsed time if `elapsed_grid`, else on the wall clock
--   every_day          True if none of the keys below is present
--   months             A mask; bit 0 is January
--   month_grid, day_grid        As second_grid, in months and in days
--   month_days         A mask; bit 0 is the 1st
--   last_days          A mask; bit 30 is the last day of the month, bit 29 the day before
--   near_days, near_last_days   As the two above, for cron's W: the nearest of Monday to Friday
--   last_working_day   True for cron's LW
--   weekdays           A mask; bit 0 is Monday
--   nth_weekdays       [[n, weekday], ...], in the month or, with `nth_of_year`, in the year
--   either_day         True if the day of the month or the weekday is enough, as in cron
--   year_days, weeks   Lists of numbers, negative from the end; weeks begin on `week_start`
--   positions, period  BYSETPOS, and the FREQ of the sets that it picks from

create or replace function batchwork_private.match_nth_weekdays(rule jsonb, month date)
returns bigint
language plpgsql immutable as $$
declare
    first_day date := month;
    last_day date := month + batchwork_private.month_length(month) - 1;
    nth integer;
    weekday integer;
    day date;
    days bigint := 0;
begin
    if rule ? 'nth_of_year' then
        first_day := date_trunc('year', month::timestamp)::date;
        last_day := (first_day + interval '1 year')::date - 1;
    end if;
    for i in 0 .. jsonb_array_length(rule -> 'nth_weekdays') - 1 loop
        nth := (rule -> 'nth_weekdays' -> i -> 0)::integer;
        weekday := (rule -> 'nth_weekdays' -> i -> 1)::integer;
        day := 7 * nth + case when nth > 0
            then batchwork_private.weekday_on_or_before(first_day - 1, weekday)
            else batchwork_private.weekday_on_or_before(last_day + 7, weekday)
        end;
        days := days | batchwork_private.day_span(day - month, 1);
    end loop;
    return days;
end $$;

create or replace function batchwork_private.match_year_days(rule jsonb, month date) returns bigint
language plpgsql immutable as $$
declare
    new_year date := date_trunc('year', month::timestamp)::date;
begin
    return (
        select bit_or(batchwork_private.day_span(
            case when n > 0 then new_year - 1 else (new_year + interval '1 year')::date end
                + n - month,
            1))
        from jsonb_array_elements(rule -> 'year_days') item, cast(item as integer) n
    );
end $$;

-- Week 1 is the one that holds 4 January, so a month can hold weeks of the years around it.
create or replace function batchwork_private.match_weeks(rule jsonb, month date) returns bigint
language plpgsql immutable as $$
declare
    this_year integer := date_part('year', month);
    week_start integer := (rule -> 'week_start')::integer;
begin
    return (
        with years as (
            select week_1, lead(week_1) over (order by year) as next_week_1
            from generate_series(this_year - 1, this_year + 2) year,
                batchwork_private.weekday_on_or_before(make_date(year, 1, 4), week_start) week_1
        )
        select coalesce(bit_or(batchwork_private.day_span(start - month, 7)), 0)
        from years, jsonb_array_elements(rule -> 'weeks') item, cast(item as integer) n,
            cast(case when n > 0 then week_1 - 7 else next_week_1 end + n * 7 as date) start
        where start >= week_1 and start < next_week_1
    );
end $$;

create or replace function batchwork_private.match_day_grid(grid jsonb, month date) returns bigint
language plpgsql immutable as $$
declare
    step integer := (grid -> 'step')::integer;
    start integer :=
        -batchwork_private.modulo(month - date '1970-01-01' - (grid -> 'origin')::integer, step);
    days bigint := 0;
begin
    while start <= 30 loop
        days := days | batchwork_private.day_span(start, (grid -> 'width')::integer);
        start := start + step;
    end loop;
    return days;
end $$;

-- Moves each Saturday and Sunday among `days` to the nearest weekday of the same month.
create or replace function batchwork_private.nearest_weekdays(days bigint, month date) returns bigint
language plpgsql immutable as $$
declare
    last_day integer := batchwork_private.month_length(month) - 1;
    day integer;
    nearest bigint := 0;
begin
    days := days & batchwork_private.bits(0, last_day);
    while days <> 0 loop
        day := batchwork_private.first_bit(days, 0);
        day := day + case batchwork_private.weekday(month + day)
            when 5 then case when day = 0 then 2 else -1 end
            when 6 then case when day = last_day then -2 else 1 end
            else 0
        end;
        nearest := nearest | (1::bigint << day);
        days := days & (days - 1);
    end loop;
    return nearest;
end $$;

-- The days that match in the month that starts on `month`. With `skip`, only working days do.
create or replace function batchwork_private.match_days(
    rule jsonb, month date, calendar text, skip boolean
) returns bigint
language plpgsql stable as $$
declare
    month_length integer;
    days bigint;
    by_date bigint := -1;
    by_weekday bigint := -1;
    working bigint;
begin
    if ((rule -> 'months')::bigint >> (date_part('month', month)::integer - 1)) & 1 = 0 then
        return 0;
    end if;
    if rule ? 'month_grid' then
        if batchwork_private.modulo(
            batchwork_private.month_number(month) - (rule -> 'month_grid' -> 'origin')::integer,
            (rule -> 'month_grid' -> 'step')::integer
        ) >= (rule -> 'month_grid' -> 'width')::integer then
            return 0;
        end if;
    end if;
    month_length := batchwork_private.month_length(month);

    if rule ? 'month_days' then
        by_date := (rule -> 'month_days')::bigint
            | ((rule -> 'last_days')::bigint >> (31 - month_length));
        if rule ? 'near_days' then
            by_date := by_date | batchwork_private.nearest_weekdays(
                (rule -> 'near_days')::bigint | ((rule -> 'near_last_days')::bigint >> (31 - month_length)), month);
        end if;
        if rule ? 'last_working_day' then
            working := batchwork_private.working_days(calendar, month);
            if working <> 0 then
                by_date := by_date | (1::bigint << batchwork_private.last_bit(working));
            end if;
        end if;
    end if;
    if rule ? 'weekdays' then
        by_weekday := batchwork_private.spread_weekdays((rule -> 'weekdays')::bigint, month);
        if rule ? 'nth_weekdays' then
            by_weekday := by_weekday | batchwork_private.match_nth_weekdays(rule, month);
        end if;
    end if;
    days := batchwork_private.bits(0, month_length - 1)
        & case when rule ? 'either_day' then by_date | by_weekday else by_date & by_weekday end;

    if days <> 0 and rule ? 'day_grid' then
        days := days & batchwork_private.match_day_grid(rule -> 'day_grid', month);
    end if;
    if days <> 0 and rule ? 'year_days' then
        days := days & batchwork_private.match_year_days(rule, month);
    end if;
    if days <> 0 and rule ? 'weeks' then
        days := days & batchwork_private.match_weeks(rule, month);
    end if;
    if days <> 0 and skip then
        days := days & coalesce(working, batchwork_private.working_days(calendar, month));
    end if;
    return days;
end $$;

-- The first matching day from `day` to `last_day`, or null.
create or replace function batchwork_private.next_day(
    rule jsonb, day date, last_day date, calendar text, skip boolean
) returns date
language plpgsql stable as $$
declare
    month date;
    days bigint;
begin
    if rule ? 'every_day' and not skip then
        return case when day <= last_day then day end;
    end if;
    while day <= last_day loop
        month := batchwork_private.month_start(day);
        days := batchwork_private.match_days(rule, month, calendar, skip);
        if days >> (day - month) <> 0 then
            day := month + batchwork_private.first_bit(days, day - month);
            return case when day <= last_day then day end;
        end if;
        day := (month + interval '1 month')::date;
    end loop;
    return null;
end $$;
