-- RRULE's COUNT. Skipped days do not count, so a rule's end depends on its calendar as it is now.

-- Where a search from `instant` ends. Every pattern of dates comes round within 40 years.
create or replace function batchwork_private.horizon(instant timestamptz) returns date
language sql immutable parallel safe
return least((instant at time zone 'UTC')::date + 36600, date '9999-12-31');

-- How many of the rule's times of day lie before that second of the day.
create or replace function batchwork_private.count_times_before(rule jsonb, second integer)
returns integer
language plpgsql immutable as $$
declare
    low integer := 0;
    high integer := batchwork_private.times_per_day(rule);
begin
    while low < high loop
        if date_part('epoch', batchwork_private.nth_time(rule, (low + high) / 2)) < second then
            low := (low + high) / 2 + 1;
        else
            high := (low + high) / 2;
        end if;
    end loop;
    return low;
end $$;

-- The last occurrence of a rule that has the same times on all of its days, a month at a step.
create or replace function batchwork_private.count_by_months(
    rule jsonb, last_day date, calendar text, skip boolean
) returns timestamptz
language plpgsql stable as $$
declare
    anchor timestamptz := (rule ->> 'anchor')::timestamptz;
    start timestamp := anchor at time zone (rule ->> 'zone');
    month date := batchwork_private.month_start(start::date);
    days bigint := batchwork_private.match_days(rule, month, calendar, skip)
        & batchwork_private.bits(start::date - month, 30);
    per_day integer := batchwork_private.times_per_day(rule);
    before_last integer := (rule -> 'count')::integer - 1;
begin
    if batchwork_private.first_bit(days, 0) = start::date - month then
        before_last := before_last + batchwork_private.count_times_before(
            rule, batchwork_private.second_of_day(start, start::date));
    end if;
    while before_last >= batchwork_private.count_bits(days) * per_day loop
        before_last := before_last - batchwork_private.count_bits(days) * per_day;
        month := (month + interval '1 month')::date;
        if month > last_day then
            return null;
        end if;
        days := batchwork_private.match_days(rule, month, calendar, skip);
    end loop;
    return greatest(anchor, batchwork_private.to_instant(
        month + batchwork_private.nth_bit(days, before_last / per_day)
            + batchwork_private.nth_time(rule, before_last % per_day),
        rule ->> 'zone'));
end $$;

-- The last occurrence of any other rule. Evenly spaced ones are passed in one step.
create or replace function batchwork_private.count_by_occurrences(
    rule jsonb, last_day date, calendar text, skip boolean
) returns timestamptz
language plpgsql stable as $$
declare
    zone text := rule ->> 'zone';
    step float8 := (rule -> 'second_grid' -> 'step')::float8;
    remaining integer := (rule -> 'count')::integer - 1;
    instant timestamptz := batchwork_private.next_occurrence(
        rule, (rule ->> 'anchor')::timestamptz, last_day, calendar, skip);
    leap integer;
begin
    while remaining > 0 and instant is not null loop
        if rule @> '{"elapsed_grid": true, "second_grid": {"width": 1}}' then
            leap := case when rule ? 'every_day' and not skip then remaining else least(
                remaining,
                ceil(date_part('epoch', batchwork_private.to_instant(
                    (instant at time zone zone)::date + 1, zone) - instant) / step)::integer - 1)
            end;
            -- No further than `last_day`, so that a huge INTERVAL cannot overflow.
            leap := greatest(0, least(
                leap, (last_day + 1 - (instant at time zone zone)::date) * 86400.0 / step
            ))::integer;
            instant := instant + make_interval(secs => step * leap);
            remaining := remaining - leap;
            exit when remaining = 0;
        end if;
        instant := batchwork_private.next_occurrence(
            rule, instant + interval '1 microsecond', last_day, calendar, skip);
        remaining := remaining - 1;
    end loop;
    return instant;
end $$;

-- The rule with UNTIL in place of COUNT, or with neither if it lasts beyond `last_day`.
create or replace function batchwork_private.resolve_count(
    rule jsonb, last_day date, calendar text, on_holiday text
) returns jsonb
language plpgsql stable as $$
declare
    skip boolean := calendar is not null and on_holiday = 'skip';
    whole jsonb;
begin
    if not rule ? 'count' then
        return rule;
    end if;
    -- COUNT runs from the anchor, also in a rule that split_rule has narrowed.
    whole := rule - 'until' || jsonb_build_object('since', rule -> 'anchor');
    return rule - 'count' || jsonb_build_object('until', least((rule ->> 'until')::timestamptz, case
        when rule ?| '{second_grid,positions}'
            then batchwork_private.count_by_occurrences(whole, last_day, calendar, skip)
        else batchwork_private.count_by_months(whole, last_day, calendar, skip)
    end));
end $$;
