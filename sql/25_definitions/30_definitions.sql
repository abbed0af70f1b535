-- What a process must look like to be saved.

create or replace function batchwork_private.placement_problem(
    process batchwork.processes, parent batchwork.processes
) returns text
language sql stable as $$
    select case
        when octet_length(process.path) > 2000 then 'a path is at most 2,000 bytes'
        when process.path !~ '^[^/]{1,63}(/[^/]{1,63})*$'
            then 'a path is names of 1 to 63 characters, joined by "/"'
        when process.path ~ '[\x01-\x1f\x7f-\x9f]|(^|/) | ($|/)'
            then 'a name has no control characters, and no space at either end'
        when regexp_count(process.path, '/') >= 100 then 'the tree is at most 100 levels deep'
        when parent.id is null and process.path like '%/%'
            then format('its parent "%s" does not exist', batchwork_private.parent_path(process.path))
        when parent.kind not in ('category', 'group')
            then format('its parent "%s" is of kind %s, and only a category or a group has children',
                parent.path, parent.kind)
        when parent.kind = 'group' and process.kind = 'category'
            then 'a category cannot be inside a group'
        else (
            select format('it cannot be of kind %s while it holds "%s"', process.kind, child.path)
            from batchwork.processes child
            where child.parent_id = process.id and process.kind <> 'category'
                and (process.kind <> 'group' or child.kind = 'category')
            limit 1
        )
    end
$$;

create or replace function batchwork_private.settings_problem(
    process batchwork.processes, kind batchwork_private.kinds
) returns text
language sql stable as $$
    select case
        when kind.name is null then format('unknown kind "%s"; the kinds are %s', process.kind,
            (select string_agg(name, ', ' order by name) from batchwork_private.kinds))
        when greatest(
            octet_length(process.body), octet_length(process.items), octet_length(process.undo),
            octet_length(process.only_if), octet_length(process.options::text),
            octet_length(process.translations::text), octet_length(process.description),
            octet_length(process.short_description)) > 1048576
            then 'its body, queries, options and descriptions are each at most 1 MB'
        when kind.body is not null and process.body !~ '\S'
            then format('its body is empty, and should be %s', kind.body)
        when process.items is not null and process.kind not in ('sql', 'python')
            then 'only the kinds sql and python take items'
        when process.retries > 0 and kind.executor = 'tree'
            then format('a %s has no retries of its own; set them on its steps', process.kind)
        when jsonb_path_exists(process.translations, 'strict $.* ? (@.type() != "object")', silent => true)
            or jsonb_path_exists(process.translations, '$.*.keyvalue() ? (@.key != "description"
                && @.key != "short_description" || @.value.type() != "string" && @.value.type() != "null")',
                silent => true)
            then 'translations look like {"fr": {"description": "...", "short_description": "..."}}'
        else batchwork_private.options_problem(process.options, kind.options)
    end
$$;

create or replace function batchwork_private.check_process() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    parent batchwork.processes;
    kind batchwork_private.kinds;
    problem text;
begin
    if new.path <> old.path then
        perform batchwork_private.fail('BW002',
            format('the path of "%s" cannot be updated directly', old.path),
            'Call batchwork.rename or batchwork.move, so that its jobs and history follow.');
    end if;
    select * into parent from batchwork.processes
    where path = batchwork_private.parent_path(new.path) for share;
    select * into kind from batchwork_private.kinds where name = new.kind;
    problem := coalesce(
        batchwork_private.placement_problem(new, parent),
        batchwork_private.settings_problem(new, kind),
        batchwork_private.new_unused_setting(old, new));
    if problem is not null then
        perform batchwork_private.fail('BW002',
            format('process "%s": %s', left(new.path, 300), problem));
    end if;
    if to_regproc(format('batchwork_private.check_%s_process', new.kind)) is not null then
        execute format('select batchwork_private.%I($1)', 'check_' || new.kind || '_process')
        using new;
    end if;

    new.parent_id := parent.id;
    new.description := coalesce(new.description, batchwork_private.last_name(new.path));
    if new.position is null then
        new.position := 1 + coalesce(case
            when parent.id is null
                then (select max(position) from batchwork.processes where parent_id is null)
            else (select max(position) from batchwork.processes where parent_id = parent.id)
        end, 0);
    end if;
    return new;
end $$;

-- Triggers fire in the order of their names: rights come first.
create or replace trigger b_check_process before insert or update on batchwork.processes
for each row when (not batchwork_private.in_maintenance()) execute function batchwork_private.check_process();

create or replace function batchwork_private.refuse_cycle() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    caller text := batchwork_private.cycle_through(new.id);
begin
    if caller is not null then
        perform batchwork_private.fail('BW002',
            format('process "%s": the call "%s" would close a cycle', new.path, caller));
    end if;
    return null;
end $$;

create or replace trigger refuse_cycle after insert or update of kind, body, path
on batchwork.processes
for each row when (new.kind in ('call', 'group') and not batchwork_private.in_maintenance())
execute function batchwork_private.refuse_cycle();

-- Runs as the caller, because the type may be a domain with the caller's own code in it.
create or replace function batchwork_private.check_parameter() returns trigger
language plpgsql as $$
declare
    known boolean;
begin
    if batchwork_private.in_maintenance() then
        return new;
    end if;
    begin
        known := pg_catalog.to_regtype(new.type) is not null;
    exception when syntax_error or invalid_parameter_value then
        known := false;
    end;
    if not known then
        perform batchwork_private.fail('BW003',
            pg_catalog.format('parameter "%s": type "%s" does not exist', new.name, new.type));
    end if;
    if new.default_value is not null then
        perform batchwork_private.check_values(
            new.name, new.type, array[
                pg_catalog.jsonb_build_object(new.name,
                    batchwork_private.parameter_value(new.default_value, new.type))]);
    end if;
    perform batchwork_private.single_query(new.default_sql, 'default_sql');
    return new;
end $$;

create or replace trigger b_check_parameter before insert or update of type, default_value, default_sql
on batchwork.process_parameters
for each row execute function batchwork_private.check_parameter();
