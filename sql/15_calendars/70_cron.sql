-- Reading cron rules. `repeat` is passed along as it was typed, for the error messages.

create or replace function batchwork_private.refuse_rule(
    repeat text, problem text, hint text default null
) returns void
language plpgsql stable as $$
begin
    perform batchwork_private.fail('BW004', format('repeat "%s": %s', repeat, problem), hint);
end $$;

-- A number of a field, or the name of a month or weekday, whole or in three letters.
create or replace function batchwork_private.read_cron_value(
    repeat text, field text, word text, low integer, high integer
) returns integer
language plpgsql stable as $$
declare
    names text[];
begin
    if length(word) between 1 and 9 and ltrim(word, '0123456789') = '' then
        if word::integer between low and high then
            return word::integer;
        end if;
    end if;
    names := case field
        when 'month' then array[
            'JANUARY', 'FEBRUARY', 'MARCH', 'APRIL', 'MAY', 'JUNE', 'JULY', 'AUGUST', 'SEPTEMBER',
            'OCTOBER', 'NOVEMBER', 'DECEMBER']
        when 'day of week' then array[
            'SUNDAY', 'MONDAY', 'TUESDAY', 'WEDNESDAY', 'THURSDAY', 'FRIDAY', 'SATURDAY']
        else array[]::text[]
    end;
    for i in 1 .. cardinality(names) loop
        if length(word) >= 3 and starts_with(names[i], word) then
            return low + i - 1;
        end if;
    end loop;
    perform batchwork_private.refuse_rule(
        repeat, format('the %s field takes %s to %s, not "%s"', field, low, high, word),
        case when word = '?' then '? stands alone, for the day of month or the day of week. Six fields start with '
                'the second: if yours end with a year, as on AWS, leave that out.'
            when word = 'L' and field = 'day of week' then 'Write SAT for Saturdays, or SATL for the last one.'
        end);
    return null;
end $$;

-- A list of values, ranges and steps, as a mask in which bit n stands for n.
create or replace function batchwork_private.read_cron_field(
    repeat text, field text, list text, low integer, high integer
) returns bigint
language plpgsql stable as $$
declare
    term text;
    span text;
    step_text text;
    step integer;
    first integer;
    last integer;
    mask bigint := 0;
begin
    if list = '*' then
        return batchwork_private.bits(low, high);
    end if;
    foreach term in array coalesce(nullif(string_to_array(list, ','), '{}'), '{""}') loop
        span := split_part(term, '/', 1);
        if span = '*' then
            first := low;
            last := high;
        elsif strpos(span, '-') <= 1 then
            first := batchwork_private.read_cron_value(repeat, field, span, low, high);
            last := case when span = term then first else high end;
        else
            first := batchwork_private.read_cron_value(
                repeat, field, split_part(span, '-', 1), low, high);
            last := batchwork_private.read_cron_value(
                repeat, field, substr(span, strpos(span, '-') + 1), low, high);
            if field = 'day of week' and last = 0 and first > 0 then
                last := 7;
            elsif last < first then
                perform batchwork_private.refuse_rule(
                    repeat, format('the range %s in the %s field runs backwards', span, field),
                    format('Write it as two ranges: %s-%s,%s-%s.', first, high, low, last));
            end if;
        end if;

        step := 1;
        if span <> term then
            step_text := substr(term, length(span) + 2);
            step := case when step_text ~ '^[0-9]{1,9}$' then step_text::integer else 0 end;
            if step not between 1 and high - low + 1 then
                perform batchwork_private.refuse_rule(
                    repeat,
                    format('a step in the %s field is 1 to %s, not "%s"',
                        field, high - low + 1, step_text),
                    'A step starts again with each round of its field. For a longer period use '
                    'an interval, such as "120 minutes".');
            end if;
        end if;
        for value in first .. last by step loop
            mask := mask | (1::bigint << value);
        end loop;
    end loop;
    return mask;
end $$;

create or replace function batchwork_private.read_cron_month_days(repeat text, list text)
returns jsonb
language plpgsql stable as $$
declare
    term text;
    days bigint := 0;
    last_days bigint := 0;
    near_days bigint := 0;
    near_last_days bigint := 0;
    last_day bigint;
    keys jsonb := jsonb_build_object();
begin
    foreach term in array string_to_array(list, ',') loop
        if term in ('L', '$') then
            last_days := last_days | (1 << 30);
        elsif term = 'LW' then
            keys := jsonb_build_object('last_working_day', true);
        elsif term like 'L-%' then
            if term !~ '^L-([0-2]?[0-9]|30)W?$' then
                perform batchwork_private.refuse_rule(
                    repeat, format('the day of month field takes L-0 to L-30, not "%s"', term));
            end if;
            last_day := 1 << (30 - btrim(term, 'L-W')::integer);
            if term like '%W' then
                near_last_days := near_last_days | last_day;
            else
                last_days := last_days | last_day;
            end if;
        elsif term like '%W' then
            if term !~ '^[0-9]+W$' then
                perform batchwork_private.refuse_rule(
                    repeat, format('in the day of month field W follows one day, as in 15W, not "%s"', term));
            end if;
            near_days := near_days
                | batchwork_private.read_cron_field(repeat, 'day of month', left(term, -1), 1, 31);
        else
            days := days | batchwork_private.read_cron_field(repeat, 'day of month', term, 1, 31);
        end if;
    end loop;
    if near_days | near_last_days <> 0 then
        keys := keys || jsonb_build_object('near_days', near_days >> 1, 'near_last_days', near_last_days);
    end if;
    return keys || jsonb_build_object('month_days', days >> 1, 'last_days', last_days);
end $$;

create or replace function batchwork_private.read_cron_weekdays(repeat text, list text)
returns jsonb
language plpgsql stable as $$
declare
    term text;
    nth integer;
    days bigint := 0;
    nth_weekdays jsonb;
begin
    foreach term in array string_to_array(list, ',') loop
        if term like '%#%' then
            if term !~ '^[^#]*#[1-5]$' then
                perform batchwork_private.refuse_rule(
                    repeat, format('the day of week field takes #1 to #5, not "%s"', term));
            end if;
            nth := right(term, 1)::integer;
            term := left(term, -2);
        elsif term like '_%L' then
            nth := -1;
            term := left(term, -1);
        else
            days := days | batchwork_private.read_cron_field(repeat, 'day of week', term, 0, 7);
            continue;
        end if;
        nth_weekdays := coalesce(nth_weekdays, '[]') || jsonb_build_array(jsonb_build_array(
            nth, (batchwork_private.read_cron_value(repeat, 'day of week', term, 0, 7) + 6) % 7));
    end loop;
    -- Cron's Sunday is both 0 and 7.
    return jsonb_strip_nulls(jsonb_build_object(
        'weekdays', (days >> 1) | ((days & 1) << 6), 'nth_weekdays', nth_weekdays));
end $$;

create or replace function batchwork_private.read_cron(repeat text, words text) returns jsonb
language plpgsql stable as $$
declare
    fields text[] := array_remove(string_to_array(words, ' '), '');
    -- Only Quartz has a year, and it always has seconds and a question mark.
    may_be_quartz boolean := cardinality(fields) = 7 or cardinality(fields) = 6 and fields[4] = '?';
    rule jsonb;
begin
    if cardinality(fields) = 5 then
        fields := '0'::text || fields;
    elsif cardinality(fields) = 7 then
        if fields[7] <> '*' then
            perform batchwork_private.refuse_rule(
                repeat, format('a seventh field is the year, which takes only *, not "%s"', fields[7]),
                'The job''s fired_at and until give its first and last time.');
        end if;
    elsif cardinality(fields) <> 6 then
        perform batchwork_private.refuse_rule(
            repeat, format('a cron rule has 5 or 6 fields, not %s', cardinality(fields)),
            'They are: second (optional), minute, hour, day of month, month, day of week.');
    end if;
    -- Quartz has no weekday 0, so a rule with one counts as cron does.
    if may_be_quartz and fields[6] ~ '(^|[,-])0*[1-7]' and fields[6] !~ '(^|[,-])0+([^0-9]|$)' then
        perform batchwork_private.refuse_rule(
            repeat, format('the day of week "%s" has two meanings: 1 is Sunday in Quartz, Monday in cron', fields[6]),
            'Write the days by name, such as MON-FRI or FRI#3.');
    end if;
    fields[4] := coalesce(nullif(fields[4], '?'), '*');
    fields[6] := coalesce(nullif(fields[6], '?'), '*');
    rule := jsonb_build_object(
        'seconds', batchwork_private.read_cron_field(repeat, 'second', fields[1], 0, 59),
        'minutes', batchwork_private.read_cron_field(repeat, 'minute', fields[2], 0, 59),
        'hours', batchwork_private.read_cron_field(repeat, 'hour', fields[3], 0, 23),
        'elapsed', fields[2] like '*%' or fields[3] like '*%');
    if fields[4:6] = '{*,*,*}' then
        return rule || '{"every_day": true}';
    end if;

    if fields[4] <> '*' then
        rule := rule || batchwork_private.read_cron_month_days(repeat, fields[4]);
    end if;
    if fields[5] <> '*' then
        rule := rule || jsonb_build_object(
            'months', batchwork_private.read_cron_field(repeat, 'month', fields[5], 1, 12) >> 1);
    end if;
    if fields[6] <> '*' then
        rule := rule || batchwork_private.read_cron_weekdays(repeat, fields[6]);
    end if;
    -- Debian's cron looks only at the first character, so */2 counts as a star.
    if fields[4] not like '*%' and fields[6] not like '*%' then
        rule := rule || '{"either_day": true}';
    end if;
    return rule;
end $$;
