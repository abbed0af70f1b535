-- Validation: what is wrong with a subtree, for the caller.

-- Why the caller may not look into a process. After SET ROLE its code could get back to the
-- session's own role, so that must trust its editors too.
create or replace function batchwork_private.validation_refusal(me oid, process batchwork.processes)
returns text
language sql stable as $$
    select coalesce(batchwork_private.run_refusal(me, process), (
        select format('permission denied: "%s" was edited by "%s", so a session of "%s" validates it only after '
            'an administrator calls batchwork.approve(%L)', edited.path, editor, session_user, edited.path)
        from batchwork.processes edited,
            batchwork_private.untrusted_editor(edited.editors, batchwork_private.role_oid(session_user)) editor
        where edited.id = any(process.id
            || (select inherits_from from batchwork_private.compiled where process_id = process.id))
            and editor is not null
        limit 1))
$$;

create or replace function batchwork_private.handler_problem(queue text, handler text) returns text
language sql stable as $$
    select format('unknown handler "%s": no live runner of queue "%s" has imported it', handler, queue)
    where handler is not null and not exists (
        select from batchwork_private.workers worker
        join batchwork_private.runners runner on runner.id = worker.runner_id, batchwork.settings
        where batchwork_private.need(queue, 'python', handler) = any(worker.serves) and worker.gone_at is null
            and not runner.lost and runner.seen_at > batchwork_private.clock() - settings.lease)
$$;

-- The faults that show without reading any SQL.
create or replace function batchwork_private.definition_problems(process batchwork.processes) returns text[]
language sql stable as $$
    select array_remove(array[
        batchwork_private.settings_problem(process, kind),
        case when process.body is null and kind.body is not null
            then format('its body is empty, and should be %s', kind.body) end
    ] || case process.kind
        when 'sql' then array(
            select 'its undo cannot run in a transaction, but its body does'
            where (batchwork_private.compile_body(process.undo)).outside_transaction
                and not (batchwork_private.compile_body(process.body)).outside_transaction
                and (batchwork_private.compile_body(process.body)).procedures = '{}')
        when 'python' then array[
            batchwork_private.handler_problem(process.queue, process.body),
            batchwork_private.handler_problem(process.queue, process.undo)]
        when 'report' then array(
            select format('report "%s" does not exist', process.body)
            where process.body not in (select name from batchwork.reports))
        when 'open_batch' then array(
            select format('target application "%s" does not exist, or takes no open batches', target)
            from jsonb_extract_path_text(process.options, 'target_application') target
            where target not in (select name from batchwork.target_applications where open_batches))
    end, null)
    from batchwork_private.kinds kind where name = process.kind
$$;

-- The SQL in a process, with its form as sql_problems takes it.
create or replace function batchwork_private.sql_of(process batchwork.processes)
returns table (field text, source text, form text)
language sql stable as $$
    select * from (
        values ('only_if', process.only_if, 'boolean'), ('items', process.items, 'rows'),
            ('body', process.body, case when process.kind = 'sql' then 'body'
                when process.kind in ('check', 'export') then 'rows' when process.kind = 'wait' then 'boolean' end),
            ('undo', process.undo, case when process.kind = 'sql' then 'body' end)
        union all
        select format('default_sql of "%s"', name), default_sql, type
        from batchwork.process_parameters where path = process.path
        union all
        select format('report "%s"', name), query, 'rows' from batchwork.reports
        where name in (select report from batchwork.process_reports where path = process.path)
            or process.kind = 'report' and name = process.body
    ) part (field, source, form)
    where source is not null and form is not null
$$;

-- What would run from a path, in order, with the parameters that would reach each process.
-- `process` is null where there is nothing more to check than `problems` says. All SQL is read here,
-- in the snapshot in which it was found to be approved.
create or replace function batchwork_private.processes_to_validate(
    who batchwork_private.caller, top text, given jsonb, given_types jsonb
) returns table (
    path text, process batchwork.processes, problems text[], code text, parts jsonb, params jsonb, types jsonb
)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    me oid := batchwork_private.role_oid(who);
begin
    if batchwork_private.role_may(me, 'run', top) is not true then
        perform batchwork_private.fail('42501', format('permission denied: role "%s" may not run "%s"', who, top),
            'An administrator can call batchwork.permit.');
    elsif top <> '' then
        perform batchwork_private.process_at(top);
    end if;
    return query
    with recursive tree as (
        select node.path, node, batchwork_private.validation_refusal(me, node) collate "C" as obstacle,
            array[node.position, node.id] as place, array[node.id] as above,
            given as handed, given_types as handed_types
        from batchwork.processes node where node.path = top or top = '' and node.parent_id is null
        union all
        select coalesce(child.path, tree.path), child, case
                when child.id is null then format('it calls "%s", which does not exist', (tree.node).body)
                when child.id = any(tree.above) then format('the call "%s" closes a cycle', tree.path)
                when child.kind = 'category' and (tree.node).kind = 'call'
                    then format('"%s" calls it, but a category cannot run', tree.path)
                else batchwork_private.validation_refusal(me, child)
            end,
            tree.place || array[child.position, child.id], tree.above || child.id,
            case when (tree.node).kind = 'category' then tree.handed else own.param_defaults || tree.handed
                || coalesce(nullif((tree.node).options -> 'params', 'null'), '{}') end,
            tree.handed_types || case when (tree.node).kind = 'category' then '{}' else own.param_types end
        from tree
        join batchwork_private.compiled own on own.process_id = (tree.node).id
        left join lateral batchwork_private.children((tree.node).id, (tree.node).kind, (tree.node).body) child on true
        where tree.obstacle is null and (tree.node).kind in ('category', 'group', 'call')
            and coalesce(child.enabled, (tree.node).kind = 'call' and (tree.node).body is not null)
            -- A category is only a menu, and shows what the caller may run.
            and ((tree.node).kind <> 'category' or batchwork_private.role_may(me, 'run', child.path))
    ), once as (
        select distinct on (tree.path, tree.obstacle, tree.handed, tree.handed_types) tree.*
        from (select * from tree limit 100001) tree
        order by tree.path, tree.obstacle, tree.handed, tree.handed_types, tree.place
    )
    select once.path collate "default", case when once.obstacle is null then once.node end,
        case when once.obstacle is null then batchwork_private.definition_problems(once.node)
            else array[once.obstacle] end,
        own.code,
        (select jsonb_agg(part) from batchwork_private.sql_of(once.node) part where once.obstacle is null),
        -- A step that declares parameters sees only those.
        case when sees.all then own.param_defaults || once.handed else (
            select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(own.param_defaults || once.handed)
            where own.param_types ? key) end,
        case when sees.all then once.handed_types else '{}' end || own.param_types
    from once
    left join batchwork_private.compiled own on own.process_id = (once.node).id and once.obstacle is null,
    lateral (values (batchwork_private.sees_all_params((once.node).kind, own))) sees ("all")
    order by once.place;
end $$;

-- For the kinds that load a table.
create or replace function batchwork_private.target_problem(process batchwork.processes, made jsonb) returns text
language plpgsql stable as $$
declare
    target text := process.options ->> 'table';
begin
    if not pg_catalog.has_any_column_privilege(target, 'insert') then
        return pg_catalog.format('permission denied for table %s', target);
    end if;
    return null;
exception when others then
    return case when not made ?| batchwork_private.words_in(pg_catalog.split_part(target, '.', -1)) then sqlerrm end;
end $$;

-- With null `given` nothing is about to run: the parameters are not known yet, and harmless faults count too.
create or replace function batchwork_private.find_problems(top text, given jsonb, given_types jsonb)
returns table (path text, problem text)
language plpgsql as $$
declare
    node record;
    part record;
    context jsonb;
    found_here text[];
    items text;
begin
    for node in
        with listed as materialized (
            select * from batchwork_private.processes_to_validate(
                current_user, top, coalesce(given, '{}'), coalesce(given_types, '{}'))
        )
        select listed.*, (
            select coalesce(pg_catalog.jsonb_object_agg(name, true), '{}')
            from listed maker, batchwork_private.names_made_by(maker.code) name where name <> '') as made
        from listed
    loop
        path := node.path;
        found_here := node.problems || batchwork_private.target_problem(node.process, node.made) || array(
            select pg_catalog.format('it needs a value for parameter "%s"', name)
            from batchwork.process_parameters own
            where own.path = (node.process).path and required and default_sql is null and given is not null
                and coalesce(node.params -> name, 'null') = 'null');
        if given is null then
            found_here := found_here || batchwork_private.unused_settings(node.process);
        end if;
        context := pg_catalog.jsonb_build_object('params', node.params, 'types', node.types, 'made', node.made,
            'chunked', batchwork_private.is_chunked(node.process),
            'open', given is null
                and not exists (select from batchwork.process_parameters own where own.path = node.path));
        items := null;
        for part in
            select * from pg_catalog.jsonb_to_recordset(node.parts) piece (field text, source text, form text)
        loop
            -- Without the records' columns nothing can be said of what reads them.
            continue when part.form = 'body' and (node.process).items is not null and items is null;
            return query select node.path, part.field || ': ' || fault
            from pg_catalog.unnest(batchwork_private.harmless_sql_problems(part.source, part.form,
                context || pg_catalog.jsonb_build_object('items', case when part.form = 'body' then items end))) fault;
            if part.field = 'items' and not found then
                items := batchwork_private.single_query(part.source, 'items');
            end if;
        end loop;
        return query select node.path, fault from pg_catalog.unnest(found_here) fault where fault is not null;
    end loop;
end $$;

create or replace function batchwork.validate(path text) returns table (path text, problem text)
language sql as $$
    select found_row.path, found_row.problem
    from batchwork_private.find_problems($1, null, null) with ordinality found_row
    group by 1, 2 order by pg_catalog.min(ordinality)
$$;
comment on function batchwork.validate is
    'What would stop a process, or those below it, from running as the caller. Runs nothing.';

-- The outcome of validating a step and all below it.
create or replace function batchwork_private.validate_task(task batchwork_private.task) returns jsonb
language sql as $$
    select pg_catalog.jsonb_strip_nulls(pg_catalog.jsonb_build_object('error',
        'validation failed: ' || pg_catalog.string_agg(pg_catalog.format('"%s": %s', path, problem), '; ')))
    from batchwork_private.find_problems((task.process).path, task.params, task.param_types)
$$;

call batchwork_private.expose('target_problem', 'find_problems', 'validate_task', 'processes_to_validate');
