-- From a file's name to its data rule, periods and method.

-- Each way to read the end of a name as periods. What is left after the file id is the middle.
create or replace function batchwork_private.name_readings(
    segments text[], separator text, multi_period boolean
) returns table (middle text[], first_label text, last_label text)
language sql stable as $$
    with last_period as materialized (
        select start, array_to_string(segments[start:], separator) as label
        from generate_series(3, cardinality(segments)) start
        where batchwork_private.read_period(array_to_string(segments[start:], separator)) is not null
    )
    select segments[2:start - 1], label, label from last_period where not multi_period
    union all
    select segments[2:earlier - 1], first_label, label
    from last_period, generate_series(3, start - 1) earlier,
        array_to_string(segments[earlier:start - 1], separator) first_label
    where multi_period and batchwork_private.read_period(first_label) is not null
$$;

-- A rule's name is unique over all applications, so a second application's rule for one location and category
-- has its name added.
create or replace function batchwork_private.rule_name_in(name text, application text) returns text
language sql immutable
return name || ' (' || application || ')';

-- The rules that a name's middle can mean: as a rule's name, or as a location and a category. One that was
-- auto-created for another application means nothing here.
create or replace function batchwork_private.rules_named(middle text[], separator text, application text)
returns setof batchwork.data_rules
language plpgsql stable as $$
declare
    last integer := cardinality(middle);
    names text[] := array[lower(array_to_string(middle, separator)),
        lower(array_to_string(middle[:last - 1], separator) || '_' || middle[last])];
begin
    return query
    select * from batchwork.data_rules
    where lower(name) = lower(batchwork_private.rule_name_in(names[2], application))
        and target_application = application;
    if not found then
        return query
        select * from batchwork.data_rules
        where lower(name) = any(names) and (target_application = application or not auto_created);
    end if;
end $$;

-- Whether the middle names a location and a category other than the rule's. With `_` as the
-- separator, Texas_Actual and Texas_DR1 have the same form, and only a category tells them apart.
create or replace function batchwork_private.points_elsewhere(
    rule batchwork.data_rules, middle text[], separator text
) returns boolean
language plpgsql stable as $$
declare
    last text := lower(middle[cardinality(middle)]);
begin
    if cardinality(middle) = 1
        or lower(rule.location || separator || rule.category) = lower(array_to_string(middle, separator))
    then
        return false;
    end if;
    return lower(rule.name) <> lower(array_to_string(middle, separator))
        or separator = '_' and (
            last in ('actual', 'budget', 'forecast', 'plan')
            or exists (select from batchwork.data_rules where lower(category) = last));
end $$;

-- The rule that auto_create_rule would make, spelled like the rules that exist.
create or replace function batchwork_private.rule_for(application text, location text, category text)
returns batchwork.data_rules
language plpgsql stable as $$
declare
    rule batchwork.data_rules;
begin
    rule.location := coalesce((
        select known.location from batchwork.data_rules known
        where lower(known.location) = lower(rule_for.location) limit 1), location);
    rule.category := coalesce((
        select known.category from batchwork.data_rules known
        where lower(known.category) = lower(rule_for.category) limit 1), category);
    rule.name := rule.location || '_' || rule.category;
    if exists (select from batchwork.data_rules where lower(name) = lower(rule.name)) then
        rule.name := batchwork_private.rule_name_in(rule.name, application);
    end if;
    rule.target_application := application;
    rule.description := 'Auto-created data rule';
    rule.mode := 'replace';
    rule.auto_created := true;
    return rule;
end $$;

create or replace function batchwork_private.match_rule(
    segments text[], options jsonb,
    out rule batchwork.data_rules, out first_label text, out last_label text, out problem text
)
language plpgsql stable as $$
declare
    separator text := options ->> 'separator';
    multi_period boolean := (options -> 'multi_period')::boolean;
    application text := options ->> 'target_application';
    reading record;
    candidate batchwork.data_rules;
    readings integer := 0;
    fits text[] := '{}'::text[];
    middle text[];
    last integer;
begin
    for reading in select * from batchwork_private.name_readings(segments, separator, multi_period) loop
        readings := readings + 1;
        if fits = '{}' then
            select reading.middle, reading.first_label, reading.last_label
            into middle, first_label, last_label;
        end if;
        for candidate in select * from batchwork_private.rules_named(reading.middle, separator, application) loop
            rule := candidate;
            fits := fits || format('"%s" from %s', rule.name, reading.first_label);
        end loop;
    end loop;
    last := cardinality(middle);

    problem := case
        when readings = 0 then format(
            'the name does not have the form %s, with periods such as Jan-2004',
            replace('id/location/category/' || case when multi_period then 'first period/last period'
                else 'period' end || '/method', '/', separator))
        when cardinality(fits) > 1 then
            'the name fits several data rules: ' || array_to_string(fits, ' and ')
        when rule.target_application <> application then
            format('data rule "%s" points elsewhere: to application "%s"', rule.name, rule.target_application)
        when fits <> '{}' then case when batchwork_private.points_elsewhere(rule, middle, separator) then
            format('data rule "%s" points elsewhere: to location "%s" and category "%s"',
                rule.name, rule.location, rule.category)
        end
        when readings > 1 then 'the periods in the name can be read in several ways'
        when batchwork_private.read_period(middle[last]) is not null then
            'the name has more periods than this process takes: see its option multi_period'
        when last = 1 or '' = any(middle) then
            format('there is no data rule "%s"', array_to_string(middle, separator))
        when not (options -> 'auto_create_rule')::boolean then
            format('there is no data rule "%s_%s": add it, or set auto_create_rule',
                array_to_string(middle[:last - 1], separator), middle[last])
    end;
    if problem is not null then
        rule := null;
    elsif fits = '{}' then
        rule := batchwork_private.rule_for(application, array_to_string(middle[:last - 1], separator), middle[last]);
    end if;
end $$;

-- All that a file's name says. With a `problem`, the rest is as much as could be read. It
-- sees every rule, because one that the owner may not read can still point elsewhere.
create or replace function batchwork_private.plan_file(file_name text, options jsonb) returns jsonb
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    segments text[] := array(
        select btrim(segment) from string_to_table(
            regexp_replace(file_name, '\.(txt|csv|tsv|dat|xlsx|xlsm)$', '', 'i'),
            options ->> 'separator') segment);
    ending text := segments[cardinality(segments)];
    method text := substring(upper(ending) from '^[AR][AR]$');
    matched record;
    rule batchwork.data_rules;
    periods date[];
    mappings jsonb;
begin
    perform batchwork_private.file_step();
    if method is null and batchwork_private.read_period(ending) is not null then
        ending := '';
    elsif ending is not null then
        segments := trim_array(segments, 1);
    end if;
    select * into matched from batchwork_private.match_rule(segments, options);
    rule := matched.rule;
    periods := batchwork_private.period_range(matched.first_label, matched.last_label);
    if ending = '' and not rule.auto_created then
        method := case lower(rule.mode)
            when 'replace' then 'RR' when 'append' then 'AR' when 'accumulate' then 'AA'
        end;
    end if;
    select jsonb_object_agg(amount_column, batchwork_private.read_period(period)) into mappings
    from batchwork.period_mappings mapping where mapping.rule = (matched.rule).name;

    return jsonb_build_object(
        'settings', to_jsonb(rule), 'rule', rule.name, 'location', rule.location,
        'is_new_rule', rule.name is not null
            and not exists (select from batchwork.data_rules where name = rule.name),
        'category', rule.category, 'method', method, 'mappings', mappings, 'file', file_name,
        'mapped', array(
            select distinct dimension from batchwork_private.mappings_for(rule.target_application, rule.location)),
        'first_period', periods[1], 'last_period', periods[cardinality(periods)],
        'periods', array(
            select period from unnest(periods) period
            where mappings is null or to_jsonb(period) in (select value from jsonb_each(mappings))),
        'problem', coalesce(matched.problem, case
            when periods is null then format('"%s" and "%s" are periods of different calendars',
                matched.first_label, matched.last_label)
            when periods = '{}' then format('the first period, %s, is after the last, %s',
                matched.first_label, matched.last_label)
            when cardinality(periods) > 1200 then 'the name spans more than 1,200 periods'
            when method is null then format(
                'the name must end in a method (RR, AR, RA or AA) and .txt, .csv or .xlsx%s',
                ', not in "' || nullif(ending, '') || '"')
        end));
end $$;

-- A new rule takes the letter case that the target already has for its point of view, or `texas`
-- would be loaded beside `Texas`. Asking for the usual cases lets the target's index answer.
create or replace function batchwork_private.plan_load(file_name text, options jsonb, target regclass)
returns jsonb
language plpgsql stable as $$
declare
    plan jsonb := batchwork_private.plan_file(file_name, options);
    location text := plan ->> 'location';
    category text := plan ->> 'category';
    spelling jsonb;
begin
    if plan -> 'is_new_rule' = 'true' then
        execute format(
            'select jsonb_build_object(''location'', location, ''category'', category,
                 ''rule'', location || ''_'' || category || $3)
             from %s where location::text = any($1) and category::text = any($2)
             order by location::text = $1[1] desc, category::text = $2[1] desc limit 1', target)
        into spelling
        using array[location, initcap(location), upper(location), lower(location)],
            array[category, initcap(category), upper(category), lower(category)],
            substr(plan ->> 'rule', length(location || '_' || category) + 1);
    end if;
    return plan || coalesce(spelling, '{}');
end $$;

call batchwork_private.expose('plan_load', 'plan_file');
