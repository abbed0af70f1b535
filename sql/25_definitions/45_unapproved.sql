-- What a process may not do while it has an editor's change that is not approved.

-- Why a role may not run a process, or null if it may. The parameters that it inherits can hold an
-- editor's code, so their groups must be trusted too.
create or replace function batchwork_private.run_refusal(who oid, process batchwork.processes) returns text
language plpgsql stable as $$
declare
    refusal text := batchwork_private.missing_right(who, process.path);
begin
    if refusal is null and process.editors <> '{}' then
        -- These two use the runner's mail and an administrator's SQL, whoever runs them.
        refusal := case when process.kind in ('notify', 'report')
            then format('permission denied: "%s" is a %s step that was edited, so it runs only after an '
                'administrator calls batchwork.approve(%L)', process.path, process.kind, process.path)
            else batchwork_private.approval_problem(who, process.path, process.editors) end;
    end if;
    if refusal is not null or process.parent_id is null then
        return refusal;
    end if;
    return (
        select min(batchwork_private.approval_problem(who, above.path, above.editors))
        from batchwork_private.compiled join batchwork.processes above on above.id = any(compiled.inherits_from)
        where compiled.process_id = process.id and above.editors <> '{}');
end $$;

-- A run's steps are checked against its owner. So a login that is excluded from one may not start
-- the run for an owner that is not.
create or replace function batchwork_private.login_refusal(owner oid, process batchwork.processes) returns text
language plpgsql stable as $$
declare
    login oid := case when process.kind in ('group', 'call') then batchwork_private.other_login(owner) end;
    excluded text[];
begin
    if batchwork_private.lifts_exclusion(login, owner) is not true then
        return null;
    end if;
    excluded := batchwork_private.role_branches(login, 'run', true);
    return (
        select format('permission denied: role "%s" may not run all that is in "%s"', session_user, process.path)
        from batchwork_private.reach(process.id) where batchwork_private.branch(path) collate "C" ^@ any(excluded)
        limit 1);
end $$;

-- An edit decides how long a lock name is held. So it may not hold one that is also used where its editor may
-- not edit. A group with a lock name, and a test run, hold the names of all their steps.
create or replace function batchwork_private.lock_refusal(process batchwork.processes, is_test boolean) returns text
language plpgsql stable as $$
begin
    if process.lock_name is null and not is_test or not exists (select from batchwork_private.edits) then
        return null;
    end if;
    return (
        with reached as (
            select id, lock_name, inherits_from
            from batchwork_private.reach(process.id) join batchwork_private.compiled on process_id = id
        ), edited as (
            select editor, min(path) as path from batchwork.processes, unnest(editors) editor
            where id = any(array(select unnest(id || inherits_from) from reached)) group by editor
        )
        select format('permission denied: lock name "%s" is also used where "%s" may not edit, so "%s" runs only '
            'after an administrator calls batchwork.approve(%L)',
                other.lock_name, known.name, process.path, edited.path)
        from edited join batchwork_private.roles known on known.id = edited.editor
        left join batchwork_private.live_roles live on live.id = edited.editor,
            batchwork_private.role_branches(live.oid, 'edit', false) granted,
            batchwork_private.role_branches(live.oid, 'edit', true) excluded,
            batchwork.processes other
        where other.lock_name = any(array(select lock_name from reached))
            and not batchwork_private.covers(other.path, granted, excluded)
        limit 1);
end $$;

-- notify_to, without the names that an editor has added or changed notify_when for, unless they are that editor's.
create or replace function batchwork_private.recipients(process batchwork.processes) returns text[]
language plpgsql stable as $$
begin
    if (process.editors <> '{}') is not true then
        return process.notify_to;
    end if;
    return array(
        select unnest(process.notify_to) intersect (
            select unnest(notify_to) from batchwork_private.edits
            where process_id = process.id and (approved ->> 'notify_when' <> process.notify_when) is not true
            union all
            select name::text collate "default" from batchwork_private.live_roles where id = any(process.editors)));
end $$;

-- A process's own keep_history, which neither an edit nor its deletion shortens. Null: the general one.
create or replace function batchwork_private.own_keep_history(of_process integer, general interval) returns interval
language plpgsql stable as $$
declare
    written interval := coalesce(
        (select keep_history from batchwork.processes where id = of_process),
        (select keep_history from batchwork_private.binned where process_id = of_process));
    edit batchwork_private.edits;
begin
    select * into edit from batchwork_private.edits where process_id = of_process and approved is not null;
    return case when found and coalesce(edit.keep_history, general) >= coalesce(written, general)
        then edit.keep_history else written end;
end $$;
