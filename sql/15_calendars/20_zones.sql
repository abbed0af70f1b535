-- Time zones. A "wall" time is what a clock in the zone reads; an "instant" is a timestamptz.

-- The zone's name as it is stored. Setting the parameter is the one quick way to look a name up,
-- and gives its proper spelling; the SET clause undoes it on return.
create or replace function batchwork_private.check_time_zone(time_zone text) returns text
language plpgsql set timezone = 'UTC' as $$
declare
    zone text := lower(btrim(time_zone) collate "C");
    problem text := 'is not a known time zone';
    hint text := 'Use an IANA name such as Europe/Paris, America/New_York or UTC; '
        'pg_timezone_names lists them.';
begin
    -- PostgreSQL reads anything else as an abbreviation or as a POSIX rule.
    if zone in (
        'utc', 'gmt', 'uct', 'universal', 'zulu', 'greenwich', 'gmt0', 'gmt+0', 'gmt-0', 'est5edt',
        'cst6cdt', 'mst7mdt', 'pst8pdt', 'cuba', 'egypt', 'eire', 'gb', 'gb-eire', 'hongkong',
        'iceland', 'iran', 'israel', 'jamaica', 'japan', 'kwajalein', 'libya', 'navajo', 'nz',
        'nz-chat', 'poland', 'portugal', 'prc', 'roc', 'rok', 'singapore', 'turkey', 'w-su'
    ) or (
        zone ~ '^([a-z]+(/[a-z_-]+)+|etc/gmt(0|[+-][0-9]|[+-]1[0-2]|-1[34]))$'
        and split_part(zone, '/', 1) not in ('posix', 'right')
    ) then
        begin
            return set_config('timezone', zone, true);
        exception when invalid_parameter_value then
            null;
        end;
    elsif zone ~ '[0-9]' then
        problem := 'is an offset, not a time zone';
        hint := 'PostgreSQL reads UTC+2 as two hours west of Greenwich, and an offset ignores '
            'summer time. ' || hint;
    elsif exists (select from pg_catalog.pg_timezone_abbrevs where abbrev = upper(zone)) then
        problem := 'is an abbreviation, not a time zone';
        hint := 'PostgreSQL reads it as a fixed offset that ignores summer time. ' || hint;
    end if;
    perform batchwork_private.fail('BW004', format('time_zone "%s" %s', time_zone, problem), hint);
    return null;
end $$;

create or replace function batchwork_private.utc_offset(instant timestamptz, zone text)
returns interval
language sql immutable parallel safe
return (instant at time zone zone) - (instant at time zone 'UTC');

-- The instant at which the clocks change, given one before it and one at or after it.
create or replace function batchwork_private.find_clock_change(
    earlier timestamptz, later timestamptz, zone text
) returns timestamptz
language plpgsql immutable parallel safe as $$
declare
    old_offset interval := batchwork_private.utc_offset(earlier, zone);
    low bigint := floor(extract(epoch from earlier));
    high bigint := floor(extract(epoch from later));
    middle bigint;
begin
    while high - low > 1 loop
        middle := (low + high) / 2;
        if batchwork_private.utc_offset(to_timestamp(middle), zone) = old_offset then
            low := middle;
        else
            high := middle;
        end if;
    end loop;
    return to_timestamp(high);
end $$;

-- The first instant at which the clock reads `wall` or later: the end of a gap, and the first of
-- two passes. AT TIME ZONE picks otherwise in both cases.
create or replace function batchwork_private.to_instant(wall timestamp, zone text)
returns timestamptz
language plpgsql immutable strict parallel safe as $$
declare
    instant timestamptz := wall at time zone zone;
    first_pass timestamptz;
begin
    if instant at time zone zone <> wall then
        return batchwork_private.find_clock_change(instant - interval '25 hours', instant, zone);
    end if;
    first_pass := (wall - batchwork_private.utc_offset(instant - interval '25 hours', zone))
        at time zone 'UTC';
    return case when first_pass at time zone zone = wall then first_pass else instant end;
end $$;

-- The earliest wall time that to_instant puts at or after `instant`.
create or replace function batchwork_private.to_wall(instant timestamptz, zone text)
returns timestamp
language plpgsql immutable strict parallel safe as $$
declare
    just_before timestamptz := instant - interval '1 microsecond';
    first_pass timestamptz := batchwork_private.to_instant(just_before at time zone zone, zone);
begin
    if first_pass < just_before then
        just_before := batchwork_private.find_clock_change(first_pass, just_before, zone)
            - interval '1 microsecond';
    end if;
    return (just_before at time zone zone) + interval '1 microsecond';
end $$;

call batchwork_private.expose('check_time_zone');
