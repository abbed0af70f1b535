-- What is kept about a process from an editor's first change until its approval.

-- All that decides what a process does, by the names of pending_changes.field.
create or replace function batchwork_private.fields_of(process batchwork.processes) returns jsonb
language sql stable set intervalstyle = 'postgres' as $$
    select batchwork_private.substance(to_jsonb(process)) - '{id,parent_id,editors}'::text[] || (
        select coalesce(jsonb_object_agg(format('parameters.%s.%s', name, field.key), field.value), '{}')
        from batchwork.process_parameters parameter, jsonb_each(to_jsonb(parameter) - '{path,name}'::text[]) field
        where path = process.path
    ) || jsonb_build_object('steps', (
        -- A step that this statement is deleting still counts.
        select jsonb_agg(batchwork_private.last_name(path) order by position, id) from (
            select path, position, id from batchwork.processes where parent_id = process.id
            union all
            select path, (binned.process ->> 'position')::integer, process_id from batchwork_private.binned
            where deletion is null and parent_id = (fields_of.process).id) step
        where process.kind = 'group'))
$$;

-- Before an edit: keeps the approved state of those that have no editor yet.
create or replace function batchwork_private.keep_approved(ids integer[]) returns void
language sql as $$
    insert into batchwork_private.edits (process_id, approved, keep_history, notify_to)
    select id, batchwork_private.fields_of(process), keep_history, notify_to from batchwork.processes process
    where id = any(ids) and editors = '{}'
    on conflict (process_id) do update
    set (approved, keep_history, notify_to) = (excluded.approved, excluded.keep_history, excluded.notify_to)
$$;

create or replace function batchwork_private.before_first_edit(who batchwork_private.caller, target text) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.require_edit(who, target);
    select batchwork_private.keep_approved(array(select id from batchwork.processes where path = target));
$$;

-- After an edit: those that have an editor get a new version.
create or replace function batchwork_private.note_edits(ids integer[]) returns void
language sql as $$
    insert into batchwork_private.edits (process_id)
    select id from batchwork.processes where id = any(ids) and editors <> '{}'
    on conflict (process_id) do update set version = null
$$;

-- Versions are given under a lock that lasts until the commit. So whoever has seen one has seen all before it.
create or replace function batchwork_private.give_version() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform pg_advisory_xact_lock(hashtext('batchwork edits'), 0);
    update batchwork_private.edits set version = nextval('batchwork_private.edit_versions')
    where process_id = new.process_id and version is null;
    return null;
end $$;

drop trigger if exists give_version on batchwork_private.edits;
create constraint trigger give_version after insert or update on batchwork_private.edits
deferrable initially deferred
for each row when (new.version is null) execute function batchwork_private.give_version();

-- Marks processes as an editor's, if no other role counts on them. `are_new`: they have no approved state here.
create or replace function batchwork_private.mark_processes(who text, edited integer[], are_new boolean default false)
returns void
language plpgsql as $$
declare
    editor_id integer := batchwork_private.register_role(pg_get_userbyid(batchwork_private.editor_of(who)));
    was_maintaining boolean := batchwork_private.set_maintenance(true);
begin
    -- Against an approval at the same time.
    perform from batchwork.processes where id = any(edited) order by id for no key update;
    perform batchwork_private.protect_jobs(who, array_agg(id)) from batchwork.processes
    where id = any(edited) and (are_new or editor_id <> all(editors)) having count(*) > 0;
    perform batchwork_private.keep_approved(edited) where not are_new;
    update batchwork.processes set editors = editors || editor_id
    where id = any(edited) and editor_id <> all(editors);
    perform batchwork_private.note_edits(edited), batchwork_private.set_maintenance(was_maintaining);
end $$;

-- What an administrator changes in a marked process is not pending, unless an editor has changed that field
-- too: the new value may be built on the editor's.
create or replace function batchwork_private.approve_own_change(
    who batchwork_private.caller, before batchwork.processes, after batchwork.processes
) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.require_admin(who, 'approve an edit');
    update batchwork_private.edits
    set approved = approved || (
            select coalesce(jsonb_object_agg(key, later.value), '{}')
            from jsonb_each(batchwork_private.fields_of(before)) earlier
            join jsonb_each(batchwork_private.fields_of(after)) later using (key)
            where earlier.value = approved -> key),
        keep_history = case when before.keep_history is not distinct from keep_history
            then after.keep_history else keep_history end,
        notify_to = case when before.notify_to is not distinct from notify_to then after.notify_to else notify_to end
    where process_id = before.id
$$;

call batchwork_private.expose('before_first_edit', 'approve_own_change');
