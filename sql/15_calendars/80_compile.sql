-- From the text of `repeat` to the rule that 40_days.sql describes.

create or replace function batchwork_private.read_interval(repeat text, words text) returns jsonb
language plpgsql stable as $$
declare
    step interval;
    months integer;
    days integer;
    seconds numeric;
begin
    -- PostgreSQL would take a bare number for seconds, and 03:00 for every three hours.
    if words ~ '(^| )[+-]?[0-9.]+$' then
        perform batchwork_private.refuse_rule(
            repeat, 'a number needs a unit', 'Write an interval such as "15 minutes".');
    elsif words ~ '^[0-9]+:[0-9]+$' then
        perform batchwork_private.refuse_rule(
            repeat, 'this could be a time of day or an interval',
            'Write a cron rule such as "30 3 * * *", or an interval such as "3 hours 30 minutes".');
    end if;
    begin
        step := words::interval;
    exception when data_exception then
        perform batchwork_private.refuse_rule(
            repeat, 'this is not a known word, an interval, a cron rule or an RRULE',
            'Examples: "daily", "15 minutes", "0 3 * * *", "FREQ=WEEKLY;BYDAY=MO".');
    end;
    -- What a minus sign covers depends on IntervalStyle, so none is let through.
    if words like '%-%' or step not between interval '1 millisecond' and interval '100 years' then
        perform batchwork_private.refuse_rule(
            repeat, 'an interval must be positive, from 1 millisecond to 100 years');
    end if;
    months := (date_part('year', step) * 12 + date_part('month', step))::integer;
    days := date_part('day', step)::integer;
    seconds := extract(epoch from step - make_interval(months => months, days => days));
    return jsonb_build_object(
        'every', jsonb_build_array(months, days, seconds), 'elapsed', months = 0 and days = 0);
end $$;

create or replace function batchwork_private.refuse_idle_rule(repeat text, words text, rule jsonb)
returns void
language plpgsql stable as $$
declare
    anchor timestamptz := (rule ->> 'anchor')::timestamptz;
    cause text := 'no date has that day of month, month and day of week';
begin
    if batchwork_private.next_time(rule - 'count', anchor, null, 'skip') is not null then
        return;
    elsif batchwork_private.next_time(rule - '{count,until}'::text[], anchor, null, 'skip')
        is not null
    then
        cause := 'UNTIL is before its first time';
    elsif words like '%=%' then
        select 'from its start, no time satisfies ' || string_agg(part[1], ' and ') into cause
        from regexp_matches(words, '(FREQ|INTERVAL|BY[A-Z]+)', 'g') part;
    end if;
    perform batchwork_private.refuse_rule(repeat, 'it never fires: ' || cause);
end $$;

create or replace function batchwork_private.require_working_day(
    rule jsonb, calendar text, on_holiday text
) returns void
language plpgsql stable as $$
begin
    if calendar is not null
        and batchwork_private.next_time(rule, (rule ->> 'anchor')::timestamptz, calendar, on_holiday) is null
    then
        perform batchwork_private.refuse_rule(
            rule ->> 'repeat', format('it never fires on a working day of calendar "%s"', calendar));
    end if;
end $$;

-- Raises BW004 for a rule that is malformed or never fires. `time_zone` has passed
-- check_time_zone. The result's form can change with each release.
create or replace function batchwork_private.compile_rule(
    repeat text, anchor timestamptz, time_zone text
) returns jsonb
language plpgsql stable strict as $$
declare
    -- The C collation, because a Turkish one has another capital i.
    words text := btrim(translate(upper(repeat collate "C"), e'\t\r\n', '   '));
    rule jsonb;
begin
    if length(repeat) > 1000 then
        perform batchwork_private.refuse_rule(
            left(repeat, 40) || '...', 'it is longer than 1000 characters');
    elsif anchor not between '1000-01-01 00:00Z' and '9999-01-01 00:00Z' then
        perform batchwork_private.refuse_rule(
            repeat, 'its start (fired_at) must lie in the years 1000 to 9998');
    end if;
    words := coalesce('{
        "HOURLY": "1 HOUR", "DAILY": "1 DAY", "WEEKLY": "7 DAYS", "MONTHLY": "1 MONTH",
        "YEARLY": "1 YEAR", "@HOURLY": "0 * * * *", "@DAILY": "0 0 * * *", "@MIDNIGHT": "0 0 * * *",
        "@WEEKLY": "0 0 * * 0", "@MONTHLY": "0 0 1 * *", "@YEARLY": "0 0 1 1 *",
        "@ANNUALLY": "0 0 1 1 *"
    }'::jsonb ->> words, words);

    if words like '%=%' then
        -- An RRULE has whole seconds, so a fraction would put its start after its first time.
        anchor := date_trunc('second', anchor, 'UTC');
        rule := batchwork_private.read_rrule(repeat, words, anchor, time_zone);
    elsif words like '%*%' or words ~ '^[0-9,/-]+ +[0-9,/-]+( |$)'
        -- Five words or more, unless they are numbers with units.
        or (words ~ '^([^ ]+ +){4}' and words !~ '^[@ ]*([0-9.+-]+ *[A-Z]+[, ]*){2}')
    then
        rule := batchwork_private.read_cron(repeat, words);
    elsif words in ('@REBOOT', '@RESTART') then
        perform batchwork_private.refuse_rule(
            repeat, 'a job cannot be tied to the start of a server',
            'Submit it from a start script.');
    else
        rule := batchwork_private.read_interval(repeat, words)
            || jsonb_build_object('since', anchor);
    end if;
    rule := rule || jsonb_build_object('repeat', repeat, 'anchor', anchor, 'zone', time_zone);

    -- An interval always fires, and so does a cron rule that names no day of the month.
    if words like '%=%' or rule ? 'month_days' then
        perform batchwork_private.refuse_idle_rule(repeat, words, rule);
    end if;
    return rule;
end $$;
