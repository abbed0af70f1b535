-- An administrator reads what editors have changed, and approves it.

create or replace function batchwork_private.changes_for(who batchwork_private.caller, among integer[] default null)
returns table (path text, field text, approved_value text, new_value text, edited_by text, version bigint)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set intervalstyle = 'postgres' set jit = off as $$
#variable_conflict use_column
declare
    usual jsonb;
begin
    if not batchwork_private.is_admin(who) then
        return;
    end if;
    select jsonb_object_agg(entry ->> 'name', entry -> 'usual') into usual
    from jsonb_array_elements(batchwork_private.columns_of('batchwork.processes')) entry
    where entry ->> 'name' <> 'kind';
    return query
    select process.path collate "default", change.key, change.before, change.after,
        (select string_agg(name, ', ' order by name) from batchwork_private.roles where id = any(editors))
            collate "default",
        (select coalesce(max(version), 0) from batchwork_private.edits)
    from batchwork.processes process left join batchwork_private.edits edit on edit.process_id = process.id
    left join lateral (
        select key, before.value as before, after.value as after
        from jsonb_each_text(edit.approved) before
        full join jsonb_each_text(batchwork_private.fields_of(process)) after using (key)
        -- A new process shows what it sets.
        where after.value is distinct from case when edit.approved ? key then before.value else usual ->> key end
    ) change on true
    where editors <> '{}' and (among is null or process.id = any(among))
    order by process.path, change.key collate "C";
end $$;

create or replace view batchwork.pending_changes with (security_invoker) as
select * from batchwork_private.changes_for(current_user);
comment on view batchwork.pending_changes is
    'For administrators: a row for each field of an edit that awaits approval.';
comment on column batchwork.pending_changes.field is
    'A column of processes, parameters.<name>.<column>, or a group''s steps. Null if all was changed back.';
comment on column batchwork.pending_changes.approved_value is 'Null for a new, copied or restored process.';
comment on column batchwork.pending_changes.edited_by is 'All who have edited the process since its approval.';
comment on column batchwork.pending_changes.version is
    'The same in every row, and higher after each edit. Give it to batchwork.approve.';

-- A null `seen` approves whatever is there.
create or replace function batchwork_private.approve_for(who batchwork_private.caller, target text, seen bigint)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    ids integer[];
    switched text[];
    was_maintaining boolean;
begin
    perform batchwork_private.require_admin(who, 'approve an edit');
    if target is distinct from '' then
        perform batchwork_private.process_at(target);
    end if;
    perform batchwork_private.fail('BW001', format('there is no version %s', seen), 'batchwork.pending_changes has it.')
    from batchwork_private.edit_versions where seen > last_value;
    ids := array(
        select id from batchwork.processes where editors <> '{}' and batchwork_private.is_within(path, target)
        order by id for no key update);
    perform batchwork_private.fail('BW005', format('"%s" has been edited again since version %s', path, seen),
        'Nothing was approved. Read batchwork.pending_changes again.')
    from batchwork.processes join batchwork_private.edits on process_id = id
    where id = any(ids) and seen is not null and (version <= seen) is not true;
    perform batchwork_private.log_audit('approve', path, null,
        jsonb_object_agg(field, approved_value) filter (where field is not null),
        jsonb_build_object('edited_by', edited_by) || coalesce(
            jsonb_object_agg(field, new_value) filter (where field is not null), '{}'))
    from batchwork_private.changes_for(who, ids) group by path, edited_by;
    was_maintaining := batchwork_private.set_maintenance(true);
    update batchwork.processes set editors = '{}' where id = any(ids);
    with approved as (
        delete from batchwork_private.edits where process_id = any(ids) returning process_id, approved
    )
    select array_agg(path) into switched from approved join batchwork.processes on id = process_id
    where approved.approved -> 'enabled' <> to_jsonb(enabled);
    perform batchwork_private.refresh_inherited(path) from unnest(switched) path;
    perform batchwork_private.set_maintenance(was_maintaining);
end $$;

create or replace function batchwork.approve(path text) returns void
language sql as $$
    select batchwork_private.approve_for(current_user, path, null)
$$;
comment on function batchwork.approve(text) is
    'Approves every edit at a path and below it, also one that you have not seen. Prefer the form with a version.';

create or replace function batchwork.approve(path text, version bigint) returns void
language sql as $$
    select batchwork_private.fail('BW002', 'approve needs a version', 'batchwork.pending_changes has it.')
    where version is null;
    select batchwork_private.approve_for(current_user, path, version);
$$;
comment on function batchwork.approve(text, bigint) is
    'Approves the edits at a path and below it, unless one is newer than this version of pending_changes.';

grant select on batchwork.pending_changes to public;
call batchwork_private.expose('approve_for', 'changes_for');
