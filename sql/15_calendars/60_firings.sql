-- When a compiled rule fires: its occurrences, with COUNT and holidays applied.

-- The first time of day, `earliest` or later, at which the rule occurs on the day off `day`.
create or replace function batchwork_private.time_to_move(
    rule jsonb, day date, earliest time, calendar text
) returns time
language plpgsql stable as $$
declare
    zone text := rule ->> 'zone';
    wall timestamp := greatest(day + earliest, (rule ->> 'since')::timestamptz at time zone zone);
    instant timestamptz;
begin
    if (rule -> 'elapsed')::boolean then
        -- Of a repeated hour only the first pass moves: the working day has that hour once.
        loop
            instant := batchwork_private.next_occurrence(
                rule, batchwork_private.to_instant(wall, zone), day, calendar, false);
            exit when instant is null
                or instant = batchwork_private.to_instant(instant at time zone zone, zone);
            wall := batchwork_private.to_wall(instant + interval '1 microsecond', zone);
        end loop;
        return (instant at time zone zone)::time;
    end if;
    wall := batchwork_private.next_wall_time(rule, wall, day, calendar, false);
    if batchwork_private.to_instant(wall, zone) > (rule ->> 'until')::timestamptz then
        return null;
    end if;
    return wall::time;
end $$;

-- The first firing at or after `instant` when the occurrences of days off move, at their time of
-- day, to the next working day (direction 1) or the previous one (-1).
create or replace function batchwork_private.next_moved_time(
    rule jsonb, instant timestamptz, calendar text, direction integer
) returns timestamptz
language plpgsql stable as $$
declare
    zone text := rule ->> 'zone';
    wall timestamp := batchwork_private.to_wall(instant, zone);
    day date := least(wall, instant at time zone zone)::date;
    neighbour date;
    firing timestamptz;
    occurrence timestamptz;
begin
    while day is not null loop
        day := batchwork_private.working_day(calendar, day, 1);
        firing := batchwork_private.next_occurrence(
            rule, greatest(instant, batchwork_private.to_instant(day, zone)), day, calendar, false);
        -- The days off between this working day and its neighbour hand their occurrences to it.
        neighbour := batchwork_private.working_day(calendar, day - direction, -direction);
        if day >= wall::date then
            for distance in 1 .. abs(day - neighbour) - 1 loop
                firing := least(firing, batchwork_private.to_instant(
                    day + batchwork_private.time_to_move(
                        rule, day - direction * distance, greatest(wall, day)::time, calendar),
                    zone));
            end loop;
        end if;
        if firing is not null then
            return firing;
        end if;

        day := greatest(day + 1, neighbour);
        occurrence := batchwork_private.next_occurrence(
            rule, batchwork_private.to_instant(day, zone), batchwork_private.horizon(instant),
            calendar, false);
        exit when occurrence is null;
        -- A gap at midnight can push an occurrence into the day after its own.
        day := greatest(day, batchwork_private.working_day(
            calendar, batchwork_private.to_wall(occurrence, zone)::date, direction));
    end loop;
    return null;
end $$;

-- A day, in any zone, after which no occurrence can fire at or before `instant`.
create or replace function batchwork_private.last_day_for(instant timestamptz, calendar text)
returns date
language sql stable
return coalesce(
    batchwork_private.working_day(calendar, (instant at time zone 'UTC')::date + 2, 1),
    (instant at time zone 'UTC')::date + 2);

-- The first firing at or after that instant and not before the anchor; null if none is left.
create or replace function batchwork_private.next_time(
    rule jsonb, at_or_after timestamptz, calendar text, on_holiday text
) returns timestamptz
language plpgsql stable as $$
declare
    instant timestamptz := greatest(at_or_after, (rule ->> 'anchor')::timestamptz);
    skip boolean := calendar is not null and on_holiday = 'skip';
    firing timestamptz;
begin
    if rule is null or at_or_after is null or instant >= timestamptz '10000-01-01 00:00Z' then
        return null;
    end if;
    if rule ? 'count' then
        -- Count only as far as the firing in question, and the days off that may move to it.
        firing := batchwork_private.next_time(rule - 'count', instant, calendar, on_holiday);
        if firing is null then
            return null;
        end if;
        rule := batchwork_private.resolve_count(
            rule, batchwork_private.last_day_for(firing, calendar), calendar, on_holiday);
    end if;
    if calendar is null or skip then
        return batchwork_private.next_occurrence(
            rule, instant, batchwork_private.horizon(instant), calendar, skip);
    end if;
    return batchwork_private.next_moved_time(
        rule, instant, calendar, case on_holiday when 'next' then 1 else -1 end);
end $$;

-- The latest firing from `since` to `at_or_before`, or null. It bisects, so the cost grows with
-- the logarithm of the number of firings between them.
create or replace function batchwork_private.last_time(
    rule jsonb, since timestamptz, at_or_before timestamptz, calendar text, on_holiday text
) returns timestamptz
language plpgsql stable as $$
declare
    bound timestamptz := least(at_or_before, timestamptz '10000-01-01 00:00Z');
    latest timestamptz;
    firing timestamptz;
    middle timestamptz;
begin
    if rule ? 'count' and bound >= (rule ->> 'anchor')::timestamptz then
        rule := batchwork_private.resolve_count(
            rule, batchwork_private.last_day_for(bound, calendar), calendar, on_holiday);
    end if;
    firing := batchwork_private.next_time(rule, since, calendar, on_holiday);
    while firing <= at_or_before loop
        latest := firing;
        middle := latest + make_interval(secs => date_part('epoch', bound - latest) / 2);
        if middle > latest then
            firing := batchwork_private.next_time(rule, middle, calendar, on_holiday);
            continue when firing <= at_or_before;
            bound := middle;
        end if;
        firing := batchwork_private.next_time(
            rule, latest + interval '1 microsecond', calendar, on_holiday);
    end loop;
    return latest;
end $$;
