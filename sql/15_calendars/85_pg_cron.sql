-- From a pg_cron schedule to a `repeat` with the same times. pg_cron reads some texts otherwise than
-- 70_cron.sql does, and its releases differ: `release` is 4 for 1.4 or older, 5, or 6 for 1.6 or later.

create or replace function batchwork_private.refuse_pg_cron_schedule(problem text) returns void
language plpgsql stable as $$
begin
    perform batchwork_private.fail('BW004', 'pg_cron never runs it: ' || problem,
        'Correct its schedule with cron.alter_job, then import again.');
end $$;

-- Null if the word is no number or name of the field.
create or replace function batchwork_private.read_pg_cron_value(field text, word text) returns integer
language sql immutable parallel safe
return case
    when word ~ '^0*[0-9]{1,9}$' then word::integer
    when field = 'month'
        then array_position('{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}'::text[], lower(word collate "C"))
    when field = 'day of week'
        then array_position('{sun,mon,tue,wed,thu,fri,sat}'::text[], lower(word collate "C")) - 1
end;

-- The values of one field, and `terms` that give them in a cron rule of ours.
create or replace function batchwork_private.read_pg_cron_field(
    field text, list text, low integer, high integer, release integer,
    out numbers integer[], out terms text[], out notes text[]
)
language plpgsql stable as $$
declare
    term text;
    part text[];  -- all that pg_cron reads of the term; then its first value, last value and step
    first integer;
    last integer;
    step integer;
    matched integer[];
    is_cut boolean;
begin
    foreach term in array string_to_array(list, ',') loop
        part := regexp_match(term, '^(([*]|[0-9A-Za-z]+)(?:(?<![*])-([0-9A-Za-z]*))?(?:/([0-9A-Za-z]*))?)');
        first := case part[2] when '*' then low else batchwork_private.read_pg_cron_value(field, part[2]) end;
        last := case part[2] when '*' then high
            else batchwork_private.read_pg_cron_value(field, coalesce(part[3], part[2])) end;
        step := batchwork_private.read_pg_cron_value('step', coalesce(part[4], '1'));
        if (first between low and high and last between low and high and step > 0 and (step <= high or release < 6)
            and (part[4] is null or part[2] = '*' or part[3] is not null)) is not true
        then
            perform batchwork_private.refuse_pg_cron_schedule(
                format('it cannot read "%s" in the %s field', term, field));
        end if;
        is_cut := part[1] <> term;
        term := part[1];
        matched := array(select generate_series(first, last, step));
        if first > last then
            -- 1.6 fills whole bytes of its bit mask: the rest of the first value's, and the start of the last one's.
            matched := array(
                select n from generate_series(low, high) n
                where release >= 6 and step = 1 and (first - low) / 8 <> (last - low) / 8
                    and (n >= first and (n - low) / 8 = (first - low) / 8
                        or n <= last and (n - low) / 8 = (last - low) / 8));
            notes := notes || format('pg_cron reads the backward range %s in the %s field as %s',
                term, field, coalesce(nullif(array_to_string(matched, ','), ''), 'nothing'));
            terms := terms || matched::text[];
        elsif step > high - low + 1 then
            notes := notes || format('pg_cron reads %s in the %s field as %s', term, field, first);
            -- A leading star stays, since it decides how the two day fields combine.
            terms := terms || case part[2] when '*' then '*/' || high - low + 1 else first::text end;
        else
            terms := terms || term;
        end if;
        numbers := numbers || matched;
        if is_cut then
            notes := notes || format('pg_cron ignores what follows %s in the %s field "%s"', term, field, list);
            exit;
        end if;
    end loop;
    numbers := array(select distinct unnest(numbers) order by 1);
end $$;

-- `fixed_hours` are the rule's hours if it keeps times of day. `both_days` is cron.match_dom_and_dow.
create or replace function batchwork_private.read_pg_cron_schedule(
    schedule text, release integer, both_days boolean,
    out repeat text, out notes text[], out fixed_hours integer[]
)
language plpgsql stable as $$
declare
    line text := regexp_replace(schedule, '^([ \t]*(#[^\n]*)?\n)*[ \t]*', '');
    fields text[] := array_remove(regexp_split_to_array(split_part(line, e'\n', 1), '[ \t]+'), '');
    seconds text := substring(lower(schedule collate "C") from '^\s*[+]?0*([1-5]?[0-9])\s*seconds?\s*$');
    minutes record;
    hours record;
    days record;
    months record;
    weekdays record;
    has_star boolean := fields[3] like '*%' or fields[5] like '*%';
begin
    if seconds <> '0' and release >= 5 then
        repeat := seconds || ' seconds';
        return;
    elsif fields[1] in ('@reboot', '@restart') then
        perform batchwork_private.fail('BW004', 'a job cannot be tied to the start of a server',
            'Submit it from a start script.');
    elsif fields[1] in ('@yearly', '@annually') and release >= 6 then
        perform batchwork_private.refuse_pg_cron_schedule(
            format('in release 1.6, %s matches no month, while "0 0 1 1 *" works', fields[1]));
    elsif fields[1] in ('@yearly', '@annually', '@monthly', '@weekly', '@daily', '@midnight', '@hourly') then
        repeat := fields[1];
        fixed_hours := case when repeat <> '@hourly' then array[0] end;
        notes := case when cardinality(fields) > 1 then array['pg_cron ignores what follows ' || repeat] end;
        return;
    elsif cardinality(fields) < 5 then
        perform batchwork_private.refuse_pg_cron_schedule('it cannot read the schedule');
    elsif cardinality(fields) > 5 then
        notes := array[format('pg_cron reads five fields and ignores "%s"', array_to_string(fields[6:], ' '))];
    end if;

    minutes := batchwork_private.read_pg_cron_field('minute', fields[1], 0, 59, release);
    hours := batchwork_private.read_pg_cron_field('hour', fields[2], 0, 23, release);
    if fields[3] = '$' and release >= 6 then
        select array[-1] as numbers, array['$'] as terms, null::text[] as notes into days;
    else
        days := batchwork_private.read_pg_cron_field('day of month', fields[3], 1, 31, release);
    end if;
    months := batchwork_private.read_pg_cron_field('month', fields[4], 1, 12, release);
    weekdays := batchwork_private.read_pg_cron_field('day of week', fields[5], 0, 7, release);
    notes := notes || minutes.notes || hours.notes || days.notes || months.notes || weekdays.notes;
    if '{}' in (minutes.numbers, hours.numbers, months.numbers, days.numbers || weekdays.numbers)
        or (has_star or both_days) and '{}' in (days.numbers, weekdays.numbers)
    then
        perform batchwork_private.refuse_pg_cron_schedule(array_to_string(notes, '; '));
    end if;

    if both_days and not has_star then
        notes := notes || 'cron.match_dom_and_dow asks for both date and weekday, which takes an RRULE'::text;
        repeat := format('FREQ=DAILY;BYMONTH=%s;BYMONTHDAY=%s;BYDAY=%s;BYHOUR=%s;BYMINUTE=%s;BYSECOND=0',
            array_to_string(months.numbers, ','), array_to_string(days.numbers, ','),
            (select string_agg(('{SU,MO,TU,WE,TH,FR,SA}'::text[])[n + 1], ',' order by n)
                from generate_series(0, 6) n where weekdays.numbers && array[n, n + 7]),
            array_to_string(hours.numbers, ','), array_to_string(minutes.numbers, ','));
        fixed_hours := hours.numbers;
        return;
    end if;
    -- A dropped term can bring a star to the front of a day field, where it would mean "both days".
    if days.terms[1] like '*%' and fields[3] not like '*%' then
        days.terms := days.numbers::text[];
    end if;
    if weekdays.terms[1] like '*%' and fields[5] not like '*%' then
        weekdays.terms := weekdays.numbers::text[];
    end if;
    repeat := concat_ws(' ', array_to_string(minutes.terms, ','), array_to_string(hours.terms, ','),
        coalesce(nullif(array_to_string(days.terms, ','), ''), '*'), array_to_string(months.terms, ','),
        coalesce(nullif(array_to_string(weekdays.terms, ','), ''), '*'));
    fixed_hours := case when minutes.terms[1] not like '*%' and hours.terms[1] not like '*%' then hours.numbers end;
end $$;

call batchwork_private.expose(
    'refuse_pg_cron_schedule', 'read_pg_cron_value', 'read_pg_cron_field', 'read_pg_cron_schedule');
