-- Reading RFC 5545 recurrence rules. The anchor stands for DTSTART.

-- The rule's parts, as an object of texts.
create or replace function batchwork_private.split_rrule(repeat text, words text) returns jsonb
language plpgsql stable as $$
declare
    part text;
    name text;
    parts jsonb := jsonb_build_object();
begin
    words := replace(words, ' ', '');
    if starts_with(words, 'RRULE:') then
        words := substr(words, 7);
    end if;
    foreach part in array array_remove(string_to_array(words, ';'), '') loop
        name := split_part(split_part(part, '=', 1), ':', 1);
        if name not in (
            'FREQ', 'INTERVAL', 'COUNT', 'UNTIL', 'WKST', 'BYSECOND', 'BYMINUTE', 'BYHOUR', 'BYDAY',
            'BYMONTHDAY', 'BYYEARDAY', 'BYWEEKNO', 'BYMONTH', 'BYSETPOS'
        ) then
            perform batchwork_private.refuse_rule(
                repeat, format('the RRULE part %s is not supported', name),
                case when name in ('DTSTART', 'TZID', 'CRON_TZ', 'TZ')
                    then 'The job''s fired_at and time_zone give the start and the zone.' end);
        elsif parts ? name then
            perform batchwork_private.refuse_rule(repeat, format('%s is given twice', name));
        elsif part not like name || '=_%' then
            perform batchwork_private.refuse_rule(repeat, format('%s has no value', name));
        end if;
        parts := parts || jsonb_build_object(name, substr(part, length(name) + 2));
    end loop;
    if parts ?& '{COUNT,UNTIL}' then
        perform batchwork_private.refuse_rule(repeat, 'COUNT and UNTIL cannot be used together');
    end if;
    return parts;
end $$;

-- A part's numbers, or null if it is absent. Where they may be negative, none may be 0.
create or replace function batchwork_private.read_rrule_numbers(
    repeat text, parts jsonb, name text, low integer, high integer
) returns integer[]
language plpgsql stable as $$
declare
    separator text := case when name like 'BY%' then ',' else '' end;
    word text;
    number integer;
    numbers integer[];
begin
    if not parts ? name then
        return null;
    end if;
    foreach word in array string_to_array(parts ->> name, separator) loop
        number := case
            when word ~ '^[+-]?[0-9]{1,9}$' then word::integer
            when name = 'BYMONTH'
                then array_position('{JAN,FEB,MAR,APR,MAY,JUN,JUL,AUG,SEP,OCT,NOV,DEC}'::text[], word)
        end;
        if number is null or number not between low and high or (low < 0 and number = 0) then
            perform batchwork_private.refuse_rule(repeat, format('%s takes %s, not "%s"', name,
                case when low < 0 then format('1 to %s or %s to -1', high, low)
                    when name = 'BYMONTH' then '1 to 12 or JAN to DEC'
                    else format('%s to %s', low, high) end,
                word));
        end if;
        numbers := numbers || number;
    end loop;
    return numbers;
end $$;

-- A mask of the numbers, each moved by `shift`. Those that end up outside 0..high are left out.
create or replace function batchwork_private.to_mask(numbers integer[], shift integer, high integer)
returns bigint
language plpgsql immutable strict as $$
declare
    number integer;
    mask bigint := 0;
begin
    foreach number in array numbers loop
        if number + shift between 0 and high then
            mask := mask | (1::bigint << (number + shift));
        end if;
    end loop;
    return mask;
end $$;

create or replace function batchwork_private.read_rrule_weekday(repeat text, name text, word text)
returns integer
language plpgsql stable as $$
declare
    weekday integer := coalesce(
        array_position('{MO,TU,WE,TH,FR,SA,SU}'::text[], word),
        array_position('{MON,TUE,WED,THU,FRI,SAT,SUN}'::text[], word)) - 1;
begin
    if weekday is null then
        perform batchwork_private.refuse_rule(
            repeat, format('%s takes MO, TU, WE, TH, FR, SA, SU or MON to SUN, not "%s"', name, word));
    end if;
    return weekday;
end $$;

create or replace function batchwork_private.read_rrule_byday(repeat text, parts jsonb)
returns jsonb
language plpgsql stable as $$
declare
    of_year boolean := parts ->> 'FREQ' = 'YEARLY' and not parts ? 'BYMONTH';
    most integer := case when of_year then 53 else 5 end;
    term text;
    word text;
    weekday integer;
    weekdays bigint := 0;
    nth_weekdays jsonb;
begin
    foreach term in array string_to_array(parts ->> 'BYDAY', ',') loop
        word := ltrim(term, '+-0123456789');
        weekday := batchwork_private.read_rrule_weekday(repeat, 'BYDAY', word);
        if word = term then
            weekdays := weekdays | (1 << weekday);
            continue;
        elsif parts ->> 'FREQ' not in ('MONTHLY', 'YEARLY') then
            perform batchwork_private.refuse_rule(
                repeat, format('BYDAY=%s needs FREQ=MONTHLY or FREQ=YEARLY', term));
        end if;
        nth_weekdays := coalesce(nth_weekdays, '[]') || jsonb_build_array(jsonb_build_array(
            (batchwork_private.read_rrule_numbers(
                repeat, jsonb_build_object('BYDAY', left(term, -length(word))), 'BYDAY', -most, most))[1],
            weekday));
    end loop;
    return jsonb_build_object(
        'weekdays', weekdays, 'nth_weekdays', nth_weekdays, 'nth_of_year', nullif(of_year, false));
end $$;

-- The keys that choose days. What the rule leaves open comes from `start`.
create or replace function batchwork_private.read_rrule_days(
    repeat text, parts jsonb, start date, every integer, week_start integer
) returns jsonb
language plpgsql stable as $$
declare
    frequency text := parts ->> 'FREQ';
    months integer[] := batchwork_private.read_rrule_numbers(repeat, parts, 'BYMONTH', 1, 12);
    days integer[] := batchwork_private.read_rrule_numbers(repeat, parts, 'BYMONTHDAY', -31, 31);
    keys jsonb := jsonb_build_object();
    width integer;
begin
    if parts ? 'BYWEEKNO' and frequency <> 'YEARLY' then
        perform batchwork_private.refuse_rule(repeat, 'BYWEEKNO needs FREQ=YEARLY');
    end if;
    if parts ? 'BYDAY' then
        keys := batchwork_private.read_rrule_byday(repeat, parts);
    elsif not parts ?| '{BYMONTHDAY,BYYEARDAY,BYWEEKNO}' then
        if frequency = 'WEEKLY' then
            keys := jsonb_build_object('weekdays', 1 << batchwork_private.weekday(start));
        elsif frequency in ('MONTHLY', 'YEARLY') then
            days := array[date_part('day', start)::integer];
        end if;
        if frequency = 'YEARLY' then
            months := coalesce(months, array[date_part('month', start)::integer]);
        end if;
    end if;

    if every > 1 and frequency in ('DAILY', 'WEEKLY') then
        width := case frequency when 'DAILY' then 1 else 7 end;
        keys := keys || jsonb_build_object('day_grid', jsonb_build_object(
            'origin', start - date '1970-01-01'
                - (batchwork_private.weekday(start) - week_start + 7) % width,
            'step', every * width, 'width', width));
    elsif every > 1 and frequency in ('MONTHLY', 'YEARLY') then
        width := case frequency when 'MONTHLY' then 1 else 12 end;
        keys := keys || jsonb_build_object('month_grid', jsonb_build_object(
            'origin', batchwork_private.month_number(start) / width * width,
            'step', every * width, 'width', width));
    end if;
    keys := jsonb_strip_nulls(keys || jsonb_build_object(
        'months', batchwork_private.to_mask(months, -1, 11),
        'month_days', batchwork_private.to_mask(days, -1, 30),
        'last_days', batchwork_private.to_mask(days, 31, 30),
        'year_days', batchwork_private.read_rrule_numbers(repeat, parts, 'BYYEARDAY', -366, 366),
        'weeks', batchwork_private.read_rrule_numbers(repeat, parts, 'BYWEEKNO', -53, 53)));
    return coalesce(nullif(keys, '{}'), '{"every_day": true}');
end $$;

-- The keys that choose times of day. `unit` is FREQ in seconds, and 86400 from DAILY up.
create or replace function batchwork_private.read_rrule_times(
    repeat text, parts jsonb, anchor timestamptz, zone text, every integer, unit integer
) returns jsonb
language plpgsql stable as $$
declare
    start bigint := floor(extract(epoch from anchor at time zone zone));
    second integer := batchwork_private.modulo(start, 86400);
    -- A part finer than FREQ adds times within each period. Any other names times on the clock.
    expands boolean := unit = 86400 or (unit > 60 and parts ? 'BYMINUTE')
        or (unit > 1 and parts ? 'BYSECOND');
    limits boolean := parts ? 'BYHOUR' or (unit <= 60 and parts ? 'BYMINUTE')
        or (unit = 1 and parts ? 'BYSECOND');
    width integer := case when expands then unit else 1 end;
    keys jsonb;
begin
    keys := jsonb_build_object(
        'hours', coalesce(
            batchwork_private.to_mask(
                batchwork_private.read_rrule_numbers(repeat, parts, 'BYHOUR', 0, 23), 0, 23),
            case when width > 3600 then 1::bigint << (second / 3600)
                else batchwork_private.bits(0, 23) end),
        'minutes', coalesce(
            batchwork_private.to_mask(
                batchwork_private.read_rrule_numbers(repeat, parts, 'BYMINUTE', 0, 59), 0, 59),
            case when width > 60 then 1::bigint << (second / 60 % 60)
                else batchwork_private.bits(0, 59) end),
        'seconds', coalesce(
            batchwork_private.to_mask(
                batchwork_private.read_rrule_numbers(repeat, parts, 'BYSECOND', 0, 59), 0, 59),
            case when width > 1 then 1::bigint << (second % 60)
                else batchwork_private.bits(0, 59) end),
        -- As in cron, a rule that fixes both hour and minute keeps its times of day.
        'elapsed', unit < 86400 and not (parts ? 'BYHOUR' and (unit = 3600 or parts ? 'BYMINUTE')));
    if unit = 86400 then
        return keys;
    end if;
    if not limits then
        start := floor(extract(epoch from anchor));
        keys := keys || '{"elapsed_grid": true}';
    end if;
    return keys || jsonb_build_object('second_grid', jsonb_build_object(
        'origin', start - second % width, 'step', every::bigint * unit, 'width', width));
end $$;

-- BYSETPOS for a FREQ of `unit` seconds, an hour or less. Every such period has the same set of times,
-- so the positions are picked once, here.
create or replace function batchwork_private.pick_short_positions(repeat text, rule jsonb, unit integer)
returns jsonb
language plpgsql stable as $$
declare
    -- Without a finer part, the set is the one time on the grid.
    is_single boolean := (rule -> 'second_grid' -> 'width')::integer = 1;
    picked jsonb;
begin
    with times as (
        select minute, second, row_number() over (order by minute, second) as ordinal, count(*) over () as total
        from generate_series(0, 59) minute, generate_series(0, 59) second
        where case when is_single or unit = 60 then minute = 0 else ((rule -> 'minutes')::bigint >> minute) & 1 = 1 end
            and case when is_single then second = 0 else ((rule -> 'seconds')::bigint >> second) & 1 = 1 end
    ), minutes as (
        select minute, bit_or(1::bigint << second) as seconds from times
        where rule -> 'positions' @> to_jsonb(ordinal) or rule -> 'positions' @> to_jsonb(ordinal - total - 1)
        group by minute
    )
    select jsonb_build_object('minutes', bit_or(1::bigint << minute), 'seconds', bit_or(seconds),
        'seconds_by_minute', jsonb_object_agg(minute, seconds))
    into picked from minutes having count(*) > 0;
    if picked is null then
        perform batchwork_private.refuse_rule(
            repeat, 'it never fires: BYSETPOS is past the number of times in each period of FREQ');
    end if;
    return rule - 'positions' || case
        when is_single then '{}'
        when unit = 60 then jsonb_build_object('seconds', picked -> 'seconds')
        else picked
    end;
end $$;

-- Whether any of the rule's times of day ever lies on its grid of seconds. Searching day by day
-- would take long to find that none does.
create or replace function batchwork_private.grid_meets_times(rule jsonb) returns boolean
language sql stable
return batchwork_private.next_second(
    jsonb_set(
        rule, '{second_grid,step}',
        to_jsonb(gcd((rule -> 'second_grid' -> 'step')::bigint, 86400))),
    date '1970-01-01', 0, interval '0') is not null;

-- A time in UTC if it ends in Z, else in the zone. A date alone includes its whole day.
create or replace function batchwork_private.read_rrule_until(repeat text, word text, zone text)
returns timestamptz
language plpgsql stable strict as $$
begin
    begin
        if word ~ '^[0-9]{8}$' then
            return batchwork_private.to_instant(word::date + 1, zone) - interval '1 microsecond';
        elsif word ~ '^[0-9]{8}T[0-9]{6}Z?$' then
            return batchwork_private.to_instant(
                rtrim(word, 'Z')::timestamp, case when word like '%Z' then 'UTC' else zone end);
        end if;
    exception when data_exception then
        null;
    end;
    perform batchwork_private.refuse_rule(repeat, format('UNTIL=%s is not a date or time', word),
        'Write 20301231, 20301231T180000 or 20301231T180000Z.');
    return null;
end $$;

create or replace function batchwork_private.read_rrule(
    repeat text, words text, anchor timestamptz, zone text
) returns jsonb
language plpgsql stable as $$
declare
    parts jsonb := batchwork_private.split_rrule(repeat, words);
    period text := '{"DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "YEARLY": "year"}'::jsonb
        ->> (parts ->> 'FREQ');
    unit integer := case parts ->> 'FREQ'
        when 'SECONDLY' then 1 when 'MINUTELY' then 60 when 'HOURLY' then 3600 else 86400 end;
    every integer := coalesce(
        (batchwork_private.read_rrule_numbers(repeat, parts, 'INTERVAL', 1, 10000000))[1], 1);
    week_start integer :=
        batchwork_private.read_rrule_weekday(repeat, 'WKST', coalesce(parts ->> 'WKST', 'MO'));
    rule jsonb;
begin
    if period is null and unit = 86400 then
        perform batchwork_private.refuse_rule(
            repeat, 'FREQ must be SECONDLY, MINUTELY, HOURLY, DAILY, WEEKLY, MONTHLY or YEARLY');
    end if;
    rule := batchwork_private.read_rrule_times(repeat, parts, anchor, zone, every, unit)
        || batchwork_private.read_rrule_days(
            repeat, parts, (anchor at time zone zone)::date, every, week_start)
        || jsonb_strip_nulls(jsonb_build_object(
            'since', anchor,
            'until', batchwork_private.read_rrule_until(repeat, parts ->> 'UNTIL', zone),
            'count', (batchwork_private.read_rrule_numbers(repeat, parts, 'COUNT', 1, 10000))[1],
            'positions', batchwork_private.read_rrule_numbers(repeat, parts, 'BYSETPOS', -366, 366),
            'period', period,
            'week_start', week_start));
    if period is null and rule ? 'positions' then
        rule := batchwork_private.pick_short_positions(repeat, rule, unit);
    end if;
    if rule ? 'second_grid' and not rule ? 'elapsed_grid'
        and not batchwork_private.grid_meets_times(rule)
    then
        perform batchwork_private.refuse_rule(
            repeat,
            'it never fires: INTERVAL steps over every time of BYHOUR, BYMINUTE and BYSECOND');
    end if;
    return rule;
end $$;
