-- Who sees and edits definitions, and the mark that an editor leaves on them.

create or replace function batchwork_private.require_edit(who batchwork_private.caller, path text)
returns void
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwork_private.role_may(batchwork_private.role_oid(who), 'edit', path) is not true then
        perform batchwork_private.fail('42501',
            format('permission denied: role "%s" may not edit "%s"', who, path),
            'An administrator can call batchwork.permit.');
    end if;
end $$;

create or replace function batchwork_private.require_edit_below(who batchwork_private.caller, path text)
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.require_subtree(who, 'edit', path)
$$;

-- Checks that an editor may save this process, and returns the editor's id.
create or replace function batchwork_private.admit_editor(
    who batchwork_private.caller, path text, kinds text[]
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.require_edit(who, path);
    perform batchwork_private.require_admin(who, format('define a process of kind %s', name))
    from batchwork_private.kinds kind where name = any(admit_editor.kinds) and reaches_outside;
    return batchwork_private.register_role(pg_get_userbyid(batchwork_private.editor_of(who)));
end $$;

-- A process without its wording, which changes nothing that runs.
create or replace function batchwork_private.substance(process jsonb) returns jsonb
language sql immutable
return process - '{description,short_description,translations}'::text[];

create or replace function batchwork_private.mark_edit() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    editor integer;
begin
    if batchwork_private.is_admin(current_user) then
        perform batchwork_private.approve_own_change(current_user, old, new) where old.editors <> '{}';
        return new;
    end if;
    editor := batchwork_private.admit_editor(current_user, new.path, array[old.kind, new.kind]);
    perform batchwork_private.require_edit_below(current_user, new.path) where new.enabled <> old.enabled;
    new.editors := coalesce(old.editors, '{}');
    if editor <> all(new.editors)
        and batchwork_private.substance(to_jsonb(new))
            is distinct from batchwork_private.substance(to_jsonb(old))
    then
        perform batchwork_private.before_first_edit(current_user, old.path) where old.editors = '{}';
        new.editors := new.editors || editor;
    end if;
    return new;
end $$;

create or replace trigger a_mark_edit before insert or update on batchwork.processes
for each row when (not batchwork_private.in_maintenance()) execute function batchwork_private.mark_edit();

-- For edits that change what a process does without writing its row.
create or replace function batchwork_private.mark_edited(who batchwork_private.caller, target text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(who) then
        perform batchwork_private.admit_editor(
            who, target, array(select kind from batchwork.processes where path = target));
        perform batchwork_private.mark_processes(who, array(select id from batchwork.processes where path = target));
        -- A group's parameters also reach those of its steps that run alone.
        perform batchwork_private.protect_jobs(who, array(select id from batchwork_private.subtree(target)))
        from batchwork.processes where path = target and kind = 'group';
    end if;
end $$;

create or replace function batchwork_private.mark_parameter_edit() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.mark_edited(current_user, path)
    from (select old.path union select new.path) changed (path) where path is not null;
    return coalesce(new, old);
end $$;

create or replace trigger a_mark_edit before insert or update or delete
on batchwork.process_parameters
for each row when (not batchwork_private.in_maintenance())
execute function batchwork_private.mark_parameter_edit();

create or replace function batchwork_private.admit_edits(who batchwork_private.caller, paths text[])
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    granted text[] := batchwork_private.branches(who, 'edit', false);
    excluded text[] := batchwork_private.branches(who, 'edit', true);
    edited integer[] := array(select id from batchwork.processes where path = any(paths));
begin
    perform batchwork_private.require_edit(who, path) from unnest(paths) path
    where batchwork_private.covers(path, granted, excluded) is not true;
    if paths <> '{}' then
        perform batchwork_private.protect_jobs(who, edited), batchwork_private.note_edits(edited);
    end if;
end $$;

create or replace function batchwork_private.check_inserts() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(current_user) then
        perform batchwork_private.admit_edits(current_user, array(select path from saved));
    end if;
    return null;
end $$;

create or replace trigger check_inserts after insert on batchwork.processes
referencing new table as saved
for each statement execute function batchwork_private.check_inserts();

create or replace function batchwork_private.check_updates() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(current_user) then
        perform batchwork_private.admit_edits(current_user, array(
            select substance ->> 'path' from (
                select batchwork_private.substance(to_jsonb(saved)) from saved
                except
                select batchwork_private.substance(to_jsonb(former)) from former
            ) changed));
    end if;
    return null;
end $$;

create or replace trigger check_updates after update on batchwork.processes
referencing old table as former new table as saved
for each statement execute function batchwork_private.check_updates();

do $$
declare
    definitions text;
begin
    foreach definitions in array array['processes', 'process_parameters'] loop
        execute format(
            'alter table batchwork.%1$I enable row level security;
             drop policy if exists runners_read on batchwork.%1$I;
             create policy runners_read on batchwork.%1$I for select using (%2$s or %4$s);
             drop policy if exists editors_write on batchwork.%1$I;
             create policy editors_write on batchwork.%1$I using (%3$s)',
            definitions, batchwork_private.permitted_sql('run', 'path'),
            batchwork_private.permitted_sql('edit', 'path'), batchwork_private.permitted_sql('view', 'path'));
    end loop;
end $$;

call batchwork_private.expose(
    'require_edit', 'require_edit_below', 'admit_editor', 'mark_edited', 'substance', 'admit_edits');
