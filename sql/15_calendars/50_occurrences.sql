-- The occurrences of a compiled rule: its firings before a holiday moves any.

-- How many days or BYSETPOS sets one search may try in vain. Only a rule whose parts contradict
-- each other gets that far.
create or replace function batchwork_private.search_limit() returns integer
language sql immutable parallel safe
return 1200;

-- The first matching second of `day` that is `low` or later, or null. The day is taken to have
-- one UTC offset throughout.
create or replace function batchwork_private.next_second(
    rule jsonb, day date, low integer, utc_offset interval
) returns integer
language plpgsql immutable as $$
declare
    hours bigint := (rule -> 'hours')::bigint;
    minutes bigint := (rule -> 'minutes')::bigint;
    seconds bigint := (rule -> 'seconds')::bigint;
    step bigint := (rule -> 'second_grid' -> 'step')::bigint;
    by_minute jsonb := rule -> 'seconds_by_minute';
    into_step bigint;
begin
    while low < 86400 loop
        if by_minute is not null then
            seconds := (by_minute -> (low / 60 % 60)::text)::bigint;
        end if;
        if (hours >> (low / 3600)) & 1 = 0 then
            low := batchwork_private.first_bit(hours, low / 3600) * 3600;
        elsif (minutes >> (low / 60 % 60)) & 1 = 0 then
            low := low / 3600 * 3600
                + coalesce(batchwork_private.first_bit(minutes, low / 60 % 60), 60) * 60;
        elsif (seconds >> (low % 60)) & 1 = 0 then
            low := low / 60 * 60 + coalesce(batchwork_private.first_bit(seconds, low % 60), 60);
        elsif step is null then
            return low;
        else
            into_step := batchwork_private.modulo(
                (day - date '1970-01-01') * 86400::bigint + low
                    - case when rule ? 'elapsed_grid'
                        then date_part('epoch', utc_offset)::bigint else 0 end
                    - (rule -> 'second_grid' -> 'origin')::bigint,
                step);
            if into_step < (rule -> 'second_grid' -> 'width')::integer then
                return low;
            end if;
            low := least(low + step - into_step, 86400);
        end if;
    end loop;
    return null;
end $$;

-- The first whole second of `day` that is `wall` or later.
create or replace function batchwork_private.second_of_day(wall timestamp, day date) returns integer
language sql immutable parallel safe
return ceil(greatest(date_part('epoch', wall - day::timestamp), 0))::integer;

-- The first day from `day` on that the rule's grid of seconds can touch, whatever the UTC offset.
create or replace function batchwork_private.next_grid_day(rule jsonb, day date) returns date
language sql immutable parallel safe
return day + coalesce(greatest(
    batchwork_private.modulo(
        (rule -> 'second_grid' -> 'origin')::bigint - (day - date '1970-01-02') * 86400::bigint,
        (rule -> 'second_grid' -> 'step')::bigint
    ) / 86400 - 2, 0), 0)::integer;

create or replace function batchwork_private.times_per_day(rule jsonb) returns integer
language sql immutable parallel safe
return batchwork_private.count_bits((rule -> 'hours')::bigint)
    * batchwork_private.count_bits((rule -> 'minutes')::bigint)
    * batchwork_private.count_bits((rule -> 'seconds')::bigint);

-- The rule's time of day that has `below` others before it.
create or replace function batchwork_private.nth_time(rule jsonb, below integer) returns time
language plpgsql immutable as $$
declare
    minutes integer := batchwork_private.count_bits((rule -> 'minutes')::bigint);
    seconds integer := batchwork_private.count_bits((rule -> 'seconds')::bigint);
begin
    return make_time(
        batchwork_private.nth_bit((rule -> 'hours')::bigint, below / seconds / minutes),
        batchwork_private.nth_bit((rule -> 'minutes')::bigint, below / seconds % minutes),
        batchwork_private.nth_bit((rule -> 'seconds')::bigint, below % seconds));
end $$;

-- The first day of the BYSETPOS set that holds `day`.
create or replace function batchwork_private.period_start(rule jsonb, day date) returns date
language sql immutable parallel safe
return case rule ->> 'period'
    when 'week' then batchwork_private.weekday_on_or_before(day, (rule -> 'week_start')::integer)
    else date_trunc(rule ->> 'period', day::timestamp)::date
end;

create or replace function batchwork_private.period_end(rule jsonb, start date) returns date
language sql stable parallel safe
return (start + ('1 ' || (rule ->> 'period'))::interval)::date - 1;

-- The first wall time at or after `wall` that BYSETPOS picks from the set of first_day..last_day.
create or replace function batchwork_private.pick_position(
    rule jsonb, wall timestamp, first_day date, last_day date, calendar text, skip boolean
) returns timestamp
language plpgsql stable as $$
declare
    month date := batchwork_private.month_start(first_day);
    mask bigint;
    days date[] := array[]::date[];
    per_day integer := batchwork_private.times_per_day(rule);
    ordinal integer;
    candidate timestamp;
    picked timestamp;
begin
    while month <= last_day loop
        mask := batchwork_private.match_days(rule, month, calendar, skip)
            & batchwork_private.day_span(first_day - month, last_day - first_day + 1);
        while mask <> 0 loop
            days := days || (month + batchwork_private.first_bit(mask, 0));
            mask := mask & (mask - 1);
        end loop;
        month := (month + interval '1 month')::date;
    end loop;
    for i in 0 .. jsonb_array_length(rule -> 'positions') - 1 loop
        ordinal := (rule -> 'positions' -> i)::integer;
        ordinal := case when ordinal > 0 then ordinal - 1 else cardinality(days) * per_day + ordinal end;
        if ordinal >= 0 and days[ordinal / per_day + 1] >= wall::date then
            candidate := days[ordinal / per_day + 1]
                + batchwork_private.nth_time(rule, ordinal % per_day);
            picked := least(picked, case when candidate >= wall then candidate end);
        end if;
    end loop;
    return picked;
end $$;

-- The first of anchor + n * interval, on the wall clock, that is `wall` or later.
create or replace function batchwork_private.next_multiple(rule jsonb, wall timestamp)
returns timestamp
language plpgsql stable as $$
declare
    origin timestamp := (rule ->> 'anchor')::timestamptz at time zone (rule ->> 'zone');
    months integer := (rule -> 'every' -> 0)::integer;
    days integer := (rule -> 'every' -> 1)::integer;
    seconds float8 := (rule -> 'every' -> 2)::float8;
    step interval := make_interval(months => months, days => days, secs => seconds);
    -- From the mean length of a month, and never too high.
    steps integer := greatest(0, floor(
        date_part('epoch', wall - origin) / ((months * 30.436875 + days) * 86400 + seconds)) - 1);
begin
    while origin + step * steps < wall loop
        steps := steps + 1;
    end loop;
    return origin + step * steps;
end $$;

-- For a rule that keeps times of day: its first wall time from `wall` to the end of `last_day`.
create or replace function batchwork_private.next_wall_time(
    rule jsonb, wall timestamp, last_day date, calendar text, skip boolean
) returns timestamp
language plpgsql stable as $$
declare
    day date := wall::date;
    set_start date;
    set_end date;
    match timestamp;
begin
    for attempt in 1 .. batchwork_private.search_limit() loop
        if rule ? 'every' then
            match := batchwork_private.next_multiple(rule, greatest(wall, day));
            exit when match::date > last_day;
            if skip then
                day := batchwork_private.working_day(calendar, match::date, 1);
                continue when day > match::date;
            end if;
            return match;
        end if;

        day := batchwork_private.next_day(rule, day, last_day, calendar, skip);
        exit when day is null;
        if rule ? 'positions' then
            set_start := batchwork_private.period_start(rule, day);
            set_end := batchwork_private.period_end(rule, set_start);
            match := batchwork_private.pick_position(
                rule, wall, set_start, set_end, calendar, skip);
            day := set_end;
        else
            match := day + interval '1 second' * batchwork_private.next_second(
                rule, day, batchwork_private.second_of_day(wall, day), null);
        end if;
        if match is not null then
            return case when match::date <= last_day then match end;
        end if;
        day := batchwork_private.next_grid_day(rule, day + 1);
    end loop;
    return null;
end $$;

-- For a rule that follows elapsed time: its first instant from `instant` to the end of `last_day`.
create or replace function batchwork_private.next_elapsed_time(
    rule jsonb, instant timestamptz, last_day date, calendar text, skip boolean
) returns timestamptz
language plpgsql stable as $$
declare
    zone text := rule ->> 'zone';
    day date := (instant at time zone zone)::date;
    step interval;
    utc_offset interval;
    second integer;
    match timestamptz;
begin
    for attempt in 1 .. batchwork_private.search_limit() loop
        if rule ? 'every' then
            step := make_interval(secs => (rule -> 'every' -> 2)::float8);
            match := date_bin(
                step, instant + step - interval '1 microsecond', (rule ->> 'anchor')::timestamptz);
            day := (match at time zone zone)::date;
            exit when day > last_day;
            if not skip then
                return match;
            end if;
            instant := batchwork_private.to_instant(
                batchwork_private.working_day(calendar, day, 1), zone);
            continue when instant > match;
            return match;
        end if;

        day := batchwork_private.next_day(rule, day, last_day, calendar, skip);
        exit when day is null;
        if day > (instant at time zone zone)::date then
            instant := greatest(instant, batchwork_private.to_instant(day, zone));
        end if;
        -- Search as if the offset held all day. If it does not, search again from the change.
        utc_offset := batchwork_private.utc_offset(instant, zone);
        second := batchwork_private.next_second(
            rule, day, batchwork_private.second_of_day(instant at time zone zone, day), utc_offset);
        match := greatest(
            instant,
            (day + interval '1 second' * coalesce(second, 86400) - utc_offset) at time zone 'UTC');
        if batchwork_private.utc_offset(match, zone) <> utc_offset then
            instant := batchwork_private.find_clock_change(instant, match, zone);
        elsif second is not null then
            return match;
        else
            day := batchwork_private.next_grid_day(rule, day + 1);
        end if;
    end loop;
    return null;
end $$;

-- The first occurrence from `instant` to the end of `last_day`, or null.
create or replace function batchwork_private.next_occurrence(
    rule jsonb, instant timestamptz, last_day date, calendar text, skip boolean
) returns timestamptz
language plpgsql stable as $$
declare
    zone text := rule ->> 'zone';
    since timestamptz := (rule ->> 'since')::timestamptz;
    until timestamptz := (rule ->> 'until')::timestamptz;
    wall timestamp;
    match timestamptz;
begin
    instant := greatest(instant, since);
    last_day := least(last_day, (until at time zone zone)::date);
    if (rule -> 'elapsed')::boolean then
        match := batchwork_private.next_elapsed_time(rule, instant, last_day, calendar, skip);
    else
        -- An anchor in the second pass of a repeated hour still counts as that time of day.
        wall := case when instant = since
            then least(since at time zone zone, batchwork_private.to_wall(instant, zone))
            else batchwork_private.to_wall(instant, zone)
        end;
        wall := batchwork_private.next_wall_time(rule, wall, last_day, calendar, skip);
        match := batchwork_private.to_instant(wall, zone);
        if match < instant then
            match := case when wall = since at time zone zone then since
                else batchwork_private.next_occurrence(
                    rule, instant + interval '1 microsecond', last_day, calendar, skip)
            end;
        end if;
    end if;
    return case when match > until then null else match end;
end $$;
