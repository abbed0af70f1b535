-- Keeps batchwork_private.compiled in step with the definitions, so that no run has to derive it.

-- What a worker must offer to take a step: its queue, its executor and its handler, if any.
create or replace function batchwork_private.need(queue text, kind text, handler text default null)
returns text
language sql immutable
return queue || '/' || kind || coalesce('/' || left(handler, 255), '');

-- A step with several needs, such as two secrets, has them joined by a control character.
create or replace function batchwork_private.can_serve(serves text[], needs text) returns boolean
language sql immutable
return string_to_array(needs, chr(31)) <@ serves;

create or replace function batchwork_private.needs_of(process batchwork.processes) returns text
language plpgsql stable as $$
declare
    names text[];
begin
    if (select executor from batchwork_private.kinds where name = process.kind) <> 'runner' then
        return batchwork_private.need(process.queue, 'sql');
    elsif process.kind = 'python' then
        return batchwork_private.need(process.queue, 'python', process.body);
    elsif to_regproc(format('batchwork_private.need_of_%s', process.kind)) is not null then
        execute format('select batchwork_private.%I($1)', 'need_of_' || process.kind) into names using process;
    end if;
    -- No more than fits the queue's index. A runner that lacks one of the rest fails the step.
    return coalesce((
        select string_agg(need, chr(31)) from (
            select need, sum(octet_length(need) + 1) over (rows unbounded preceding) as bytes
            from unnest(names) name, batchwork_private.need(process.queue, process.kind, name) need
        ) needs where bytes <= 2000
    ), batchwork_private.need(process.queue, process.kind));
end $$;

-- A process and the folders above it. `depth` is 1 at the top of the tree.
create or replace function batchwork_private.lineage(path text)
returns table (depth integer, id integer, path text, kind text, enabled boolean)
language sql stable as $$
    select depth, above.id, above.path, above.kind, above.enabled
    from string_to_array($1, '/') names, generate_series(1, cardinality(names)) depth, lateral (
        select * from batchwork.processes where path = array_to_string(names[:depth], '/') collate "C" offset 0) above
$$;

-- Fills in what a process takes from the folders above it, and its parameters. It gets the
-- declarations of its groups also when it runs alone: the innermost type and the outermost default,
-- as when they hand their values down. A step that declares parameters takes only those.
create or replace function batchwork_private.inherit(
    process batchwork.processes, inout compiled batchwork_private.compiled
)
language plpgsql stable as $$
begin
    select coalesce(min(path) filter (where kind = 'group'), process.path), min(path) filter (where not enabled)
    into compiled.root, compiled.disabled_by from batchwork_private.lineage(process.path);
    -- '*' is any worker: a step that will only be skipped must not wait for its queue.
    compiled.needs := case when compiled.disabled_by is null then batchwork_private.needs_of(process) else '*' end;
    compiled.declares := exists (select from batchwork.process_parameters where path = process.path);

    with declared as (
        select parameter.*, above.depth, above.id
        from batchwork_private.lineage(process.path) above
        join batchwork.process_parameters parameter on parameter.path = above.path collate "C"
        where above.id = process.id or above.kind = 'group' and (
            process.kind in ('group', 'call') or not compiled.declares
            or exists (select from batchwork.process_parameters where path = process.path and name = parameter.name))
    ), merged as (
        select name, (array_agg(type order by depth desc))[1] as type, bool_or(required) as required,
            min(depth) filter (where num_nonnulls(default_value, default_sql) > 0) as depth
        from declared group by name
    )
    select coalesce(jsonb_object_agg(name, merged.type), '{}'),
        coalesce(jsonb_object_agg(name, batchwork_private.parameter_value(source.default_value, source.type))
            filter (where source.default_value is not null), '{}'),
        coalesce(array_agg(name) filter (where merged.required), '{}'),
        coalesce(jsonb_agg(jsonb_build_object(
            'name', name, 'is_inherited', source.id <> process.id,
            'code', batchwork_private.compile_value(
                batchwork_private.single_query(source.default_sql, 'default_sql'), source.type),
            'uses', array(select batchwork_private.params_in(source.default_sql))) order by name)
            filter (where source.default_sql is not null), '[]'),
        array(
            select id from declared where id <> process.id
            union
            -- Until it is approved, enabling or disabling a folder is an edit of all that is in it.
            select id from batchwork_private.lineage(process.path) above join batchwork_private.edits on process_id = id
            where id <> process.id and approved -> 'enabled' <> to_jsonb(above.enabled))
    into compiled.param_types, compiled.param_defaults, compiled.required_params, compiled.default_queries,
        compiled.inherits_from
    from merged left join declared source using (name, depth);
    compiled.param_columns := batchwork_private.param_columns('{}', compiled.param_types);
end $$;

create or replace function batchwork_private.save_compiled(fresh batchwork_private.compiled) returns void
language sql as $$
    insert into batchwork_private.compiled select fresh.*
    on conflict (process_id) do update
    set (root, needs, disabled_by, code, isolation, statement_timeout, outside_transaction, procedures, condition,
        prelude, declares, param_types, param_columns, param_defaults, required_params, default_queries,
        inherits_from) = (
        fresh.root, fresh.needs, fresh.disabled_by, fresh.code, fresh.isolation, fresh.statement_timeout,
        fresh.outside_transaction, fresh.procedures, fresh.condition, fresh.prelude, fresh.declares, fresh.param_types,
        fresh.param_columns, fresh.param_defaults, fresh.required_params, fresh.default_queries, fresh.inherits_from)
    where compiled is distinct from fresh
$$;

create or replace function batchwork_private.is_chunked(process batchwork.processes) returns boolean
language sql immutable
return process.kind = 'sql' and process.options @> '{"chunked": true}';

create or replace function batchwork_private.compile_definition(process batchwork.processes)
returns batchwork_private.compiled
language plpgsql stable as $$
declare
    body record;
    fresh batchwork_private.compiled;
begin
    select * into body from batchwork_private.compile_body(case when process.kind = 'sql' then process.body end,
        guard_commits => process.items is null, has_items => batchwork_private.is_chunked(process));
    fresh.process_id := process.id;
    fresh.code := body.code;
    fresh.prelude := body.prelude;
    fresh.isolation := body.isolation;
    fresh.statement_timeout := body.statement_timeout;
    fresh.outside_transaction := coalesce(body.outside_transaction, false);
    fresh.procedures := coalesce(body.procedures, '{}');
    -- An only_if that is not one query fails when it is evaluated, with single_query's message.
    select batchwork_private.compile_value(case when count(*) = 1 then min(statement)
        else format('batchwork_private.single_query(%L, ''only_if'')', process.only_if) end, 'boolean')
    into fresh.condition from batchwork_private.split_statements(process.only_if)
    having process.only_if is not null;
    return batchwork_private.inherit(process, fresh);
end $$;

create or replace function batchwork_private.compile_process(wanted_path text) returns void
language plpgsql as $$
begin
    perform batchwork_private.save_compiled(batchwork_private.compile_definition(process))
    from batchwork.processes process where path = wanted_path;
end $$;

-- After a change of a subtree's place, or of what its top hands down.
create or replace function batchwork_private.refresh_inherited(top text) returns void
language sql as $$
    select batchwork_private.save_compiled(batchwork_private.inherit(process, compiled))
    from batchwork_private.subtree(top) process join batchwork_private.compiled on compiled.process_id = process.id
$$;

create or replace function batchwork_private.recompile_process() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.compile_process(new.path);
    if (old.kind, old.enabled) <> (new.kind, new.enabled) then
        perform batchwork_private.refresh_inherited(new.path);
    end if;
    return null;
end $$;

create or replace trigger recompile
after insert or update of kind, body, items, only_if, queue, enabled, options on batchwork.processes
for each row when (not batchwork_private.in_maintenance()) execute function batchwork_private.recompile_process();

create or replace function batchwork_private.recompile_parameters() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.refresh_inherited(path)
    from (select old.path union select new.path) changed (path) where path is not null;
    return null;
end $$;

create or replace trigger recompile after insert or update or delete on batchwork.process_parameters
for each row when (not batchwork_private.in_maintenance()) execute function batchwork_private.recompile_parameters();

call batchwork_private.expose('is_chunked');
