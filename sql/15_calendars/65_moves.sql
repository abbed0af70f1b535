-- An occurrence is a time that a rule names, and its firing is where the calendar moves it. These
-- functions go from one to the other, so that an occurrence stays known when an edit moves its firing.

-- 1 if the occurrences of days off move to the next working day, -1 to the previous one, else 0.
create or replace function batchwork_private.move_direction(calendar text, on_holiday text)
returns integer
language sql immutable parallel safe
return case when calendar is null or on_holiday = 'skip' then 0 when on_holiday = 'next' then 1 else -1 end;

-- The set that holds only `instant`; empty for null.
create or replace function batchwork_private.only_instant(instant timestamptz) returns tstzmultirange
language sql immutable parallel safe
return case when instant is null then '{}' else tstzmultirange(tstzrange(instant, instant, '[]')) end;

-- The instants from `since` to `until`, both included. Null is no bound.
create or replace function batchwork_private.instants_between(since timestamptz, until timestamptz)
returns tstzmultirange
language sql immutable parallel safe
return case when since > until then '{}' else tstzmultirange(tstzrange(since, until, '[]')) end;

-- When an occurrence fires, or null if its calendar drops it.
create or replace function batchwork_private.firing_of(
    occurrence timestamptz, zone text, calendar text, on_holiday text
) returns timestamptz
language plpgsql stable as $$
declare
    wall timestamp := occurrence at time zone zone;
    day date := batchwork_private.working_day(
        calendar, wall::date, case on_holiday when 'previous' then -1 else 1 end);
begin
    return case
        when calendar is null or day = wall::date then occurrence
        when on_holiday <> 'skip' then batchwork_private.to_instant(day + wall::time, zone)
    end;
end $$;

create or replace function batchwork_private.occurs_at(
    rule jsonb, instant timestamptz, calendar text, on_holiday text
) returns boolean
language plpgsql stable as $$
declare
    day date := (instant at time zone (rule ->> 'zone'))::date;
begin
    return coalesce(instant = batchwork_private.next_occurrence(
        batchwork_private.resolve_count(rule, day, calendar, on_holiday), instant, day, calendar,
        calendar is not null and on_holiday = 'skip'), false);
end $$;

-- The occurrence, not in `passed`, that a firing stands for. Where several share the firing, it is
-- the one whose day is nearest.
create or replace function batchwork_private.occurrence_of(
    rule jsonb, passed tstzmultirange, firing timestamptz, calendar text, on_holiday text
) returns timestamptz
language plpgsql stable as $$
declare
    direction integer := batchwork_private.move_direction(calendar, on_holiday);
    zone text := rule ->> 'zone';
    wall timestamp := firing at time zone zone;
    day date := wall::date;
    occurrence timestamptz := firing;
begin
    while direction <> 0 and firing is not null loop
        if (passed @> occurrence) is not true
            and batchwork_private.occurs_at(rule, occurrence, calendar, on_holiday)
        then
            return occurrence;
        end if;
        day := day - direction;
        exit when batchwork_private.working_day(calendar, day, 1) = day;
        occurrence := batchwork_private.to_instant(day + wall::time, zone);
    end loop;
    return firing;
end $$;

-- The instants whose occurrences fire at or before `instant`. It has gaps while a working day is
-- under way, since each day off that moves there has fired only up to that time of day.
create or replace function batchwork_private.passed_by(
    instant timestamptz, zone text, calendar text, on_holiday text
) returns tstzmultirange
language plpgsql stable as $$
declare
    direction integer := batchwork_private.move_direction(calendar, on_holiday);
    wall timestamp := instant at time zone zone;
    today date := wall::date;
    first_day date := today;
    last_day date := today;
    passed tstzmultirange := tstzmultirange();
begin
    if instant is null then
        return passed;
    elsif direction = 0 then
        return batchwork_private.instants_between(null, instant);
    elsif direction = 1 then
        first_day := batchwork_private.working_day(calendar, today - 1, -1) + 1;
    else
        last_day := batchwork_private.working_day(calendar, today + 1, 1) - 1;
    end if;
    if batchwork_private.working_day(calendar, today, 1) = today then
        for distance in first_day - today .. last_day - today loop
            passed := passed + batchwork_private.instants_between(
                batchwork_private.to_instant(today + distance, zone),
                case distance when 0 then instant
                    else batchwork_private.to_instant(today + distance + wall::time, zone) end);
        end loop;
    elsif direction = -1 then
        first_day := last_day + 1;
    end if;
    return passed + tstzmultirange(tstzrange(null, batchwork_private.to_instant(first_day, zone)));
end $$;

-- Rules that together have the occurrences of `rule` that are not in `passed`.
create or replace function batchwork_private.split_rule(rule jsonb, passed tstzmultirange)
returns setof jsonb
language sql stable as $$
    select rule || jsonb_build_object(
        'since', greatest((rule ->> 'since')::timestamptz,
            lower(gap) + interval '1 microsecond' * (not lower_inc(gap))::integer),
        'until', least((rule ->> 'until')::timestamptz,
            upper(gap) - interval '1 microsecond' * (not upper_inc(gap))::integer))
    from unnest('{(,)}' - coalesce(passed, '{}')) gap
$$;

-- The times that BYSETPOS and LW pick depend on the working days, so such an occurrence is known by
-- its position in its period. This is the one at `ordinal` in the period of `nearby`; LW is -1.
create or replace function batchwork_private.occurrence_at_position(
    rule jsonb, nearby timestamptz, ordinal integer, calendar text, on_holiday text
) returns timestamptz
language plpgsql stable as $$
declare
    zone text := rule ->> 'zone';
    wall timestamp := nearby at time zone zone;
    start date;
begin
    if ordinal is null or nearby is null then
        return null;
    elsif rule ? 'last_working_day' then
        start := batchwork_private.month_start(wall::date);
        wall := wall::time + (start + batchwork_private.last_bit(batchwork_private.working_days(calendar, start)));
    else
        start := batchwork_private.period_start(rule, wall::date);
        wall := batchwork_private.pick_position(
            rule || jsonb_build_object('positions', array[ordinal]), start, start,
            batchwork_private.period_end(rule, start), calendar, calendar is not null and on_holiday = 'skip');
    end if;
    return batchwork_private.to_instant(wall, zone);
end $$;

-- Null unless BYSETPOS or LW picked the occurrence.
create or replace function batchwork_private.position_of(
    rule jsonb, occurrence timestamptz, calendar text, on_holiday text
) returns integer
language plpgsql stable as $$
declare
    ordinals jsonb := case when rule ? 'last_working_day' then '[-1]' else coalesce(rule -> 'positions', '[]') end;
begin
    for i in 0 .. jsonb_array_length(ordinals) - 1 loop
        if occurrence = batchwork_private.occurrence_at_position(
            rule, occurrence, (ordinals -> i)::integer, calendar, on_holiday)
        then
            return (ordinals -> i)::integer;
        end if;
    end loop;
    return null;
end $$;
