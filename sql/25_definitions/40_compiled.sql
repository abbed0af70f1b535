-- Keeps batchwork_private.compiled in step with the definitions.

-- What a worker must offer to take a step: its queue, its executor and its handler, if any.
create or replace function batchwork_private.need(queue text, kind text, handler text default null)
returns text
language sql immutable
return queue || '/' || kind || coalesce('/' || left(handler, 255), '');

-- A step with several needs, such as two secrets, has them joined by a control character.
create or replace function batchwork_private.can_serve(serves text[], needs text) returns boolean
language sql immutable
return string_to_array(needs, chr(31)) <@ serves;

create or replace function batchwork_private.compile_process(wanted_path text) returns void
language plpgsql as $$
declare
    process batchwork.processes;
    executor text;
    body record;
    fresh batchwork_private.compiled;
    computes_defaults boolean;
    names text[] := null;
begin
    select * into process from batchwork.processes where path = wanted_path;
    if not found then
        return;
    end if;
    select kinds.executor into executor from batchwork_private.kinds where name = process.kind;
    select * into body
    from batchwork_private.compile_body(case when process.kind = 'sql' then process.body end, process.items is null);

    select coalesce(jsonb_object_agg(name, type), '{}'),
        coalesce(jsonb_object_agg(name, batchwork_private.parameter_value(default_value, type))
            filter (where default_value is not null), '{}'),
        coalesce(array_agg(name) filter (where required), '{}'),
        coalesce(bool_or(default_sql is not null), false)
    into fresh.param_types, fresh.param_defaults, fresh.required_params, computes_defaults
    from batchwork.process_parameters where path = process.path;

    fresh.process_id := process.id;
    select coalesce(min(above.path), process.path) into fresh.root
    from generate_series(1, regexp_count(process.path, '/')) depth
    join batchwork.processes above
        on above.path = array_to_string((string_to_array(process.path, '/'))[:depth], '/')
    where above.kind = 'group';
    fresh.code := body.code;
    fresh.isolation := body.isolation;
    fresh.outside_transaction := coalesce(body.outside_transaction, false);
    if to_regproc(format('batchwork_private.need_of_%s', process.kind)) is not null then
        execute format('select batchwork_private.%I($1)', 'need_of_' || process.kind) into names using process;
    end if;
    -- '*' is any worker: a step that will only be skipped must not wait for its queue.
    fresh.needs := case
        when not process.enabled then '*'
        when executor <> 'runner' then batchwork_private.need(process.queue, 'sql')
        when process.kind = 'python' then batchwork_private.need(process.queue, 'python', process.body)
        else coalesce(
            (select string_agg(batchwork_private.need(process.queue, process.kind, name), chr(31))
             from unnest(names) name),
            batchwork_private.need(process.queue, process.kind))
    end;
    -- A plain step has one action, is safe to hand back, and so can share a claim with others.
    fresh.plain := process.kind in ('sql', 'python') and process.enabled and not computes_defaults
        and process.body is not null and not process.validate_first and num_nonnulls(
            process.items, process.only_if, process.timeout, process.lock_name, body.isolation) = 0
        and process.notify_when = 'never'
        and not exists (select from batchwork.process_reports where path = process.path);

    insert into batchwork_private.compiled select fresh.*
    on conflict (process_id) do update
    set (root, needs, plain, code, isolation, outside_transaction, param_types, param_defaults,
        required_params) = (
        fresh.root, fresh.needs, fresh.plain, fresh.code, fresh.isolation, fresh.outside_transaction,
        fresh.param_types, fresh.param_defaults, fresh.required_params);
end $$;

create or replace function batchwork_private.recompile() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.compile_process(path)
    from (select old.path union select new.path) changed (path) where path is not null;
    return null;
end $$;

create or replace trigger recompile
after insert or update of path, kind, body, items, only_if, timeout, queue, enabled, lock_name,
    validate_first, options, notify_when on batchwork.processes
for each row when (not batchwork_private.in_maintenance()) execute function batchwork_private.recompile();

create or replace trigger recompile after insert or update or delete on batchwork.process_parameters
for each row when (not batchwork_private.in_maintenance()) execute function batchwork_private.recompile();

-- After a change of path, or of a folder's kind.
create or replace function batchwork_private.refresh_roots(top text) returns void
language sql as $$
    with recursive tree as (
        select process.id, process.path, process.kind,
            coalesce(above.root, case when process.kind = 'group' then process.path end) as root
        from batchwork.processes process
        left join batchwork.processes parent on parent.id = process.parent_id and parent.kind = 'group'
        left join batchwork_private.compiled above on above.process_id = parent.id
        where process.path = top
        union all
        select child.id, child.path, child.kind,
            coalesce(tree.root, case when child.kind = 'group' then child.path end)
        from tree, lateral (select * from batchwork.processes where parent_id = tree.id offset 0) child
        where tree.kind in ('category', 'group')
    )
    update batchwork_private.compiled set root = coalesce(tree.root, tree.path)
    from tree where process_id = tree.id and compiled.root <> coalesce(tree.root, tree.path)
$$;

create or replace function batchwork_private.follow_folder_kind() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.refresh_roots(new.path);
    return null;
end $$;

create or replace trigger refresh_roots after update of kind on batchwork.processes
for each row when (old.kind <> new.kind and 'group' in (old.kind, new.kind))
execute function batchwork_private.follow_folder_kind();

-- Steps that wait for a worker follow a change of queue or handler.
create or replace function batchwork_private.reroute_steps() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    update batchwork_private.steps set needs = coalesce(new.needs, '*')
    where needs = old.needs and ready_at is not null and process_id = old.process_id;
    if found then
        perform batchwork_private.wake('batchwork_work');
    end if;
    return null;
end $$;

create or replace trigger reroute_on_update after update on batchwork_private.compiled
for each row when (old.needs <> new.needs) execute function batchwork_private.reroute_steps();
create or replace trigger reroute_on_delete after delete on batchwork_private.compiled
for each row execute function batchwork_private.reroute_steps();
