-- Who may do what. The functions that take a `caller` serve row security and are open to all.

create or replace function batchwork_private.role_is_admin(who oid) returns boolean
language plpgsql stable as $$
begin
    if batchwork_private.has_installers_rights(who)
        or pg_has_role(who, batchwork_private.installer(), 'member')
    then
        return true;
    end if;
    return (
        select coalesce(not bool_or(permission.excluded), false)
        from batchwork_private.permissions permission
        join batchwork_private.live_roles role on role.id = permission.role_id
        where permission.privilege = 'admin' and pg_has_role(who, role.oid, 'member')
    );
end $$;

-- Paths compare in this form, in which every ancestor is a prefix and the whole tree is '/'.
create or replace function batchwork_private.branch(path text) returns text
language sql immutable
return case when path <> '' then '/' || path || '/' else '/' end;

-- The branches on which a role is granted, or excluded from, a privilege. A grant of `edit`
-- includes `run`, so an exclusion from `run` includes `edit`.
create or replace function batchwork_private.role_branches(who oid, wanted text, excluded boolean)
returns text[]
language plpgsql stable as $$
begin
    if batchwork_private.role_is_admin(who) then
        return case when excluded then '{}' else '{/}' end::text[];
    end if;
    return array(
        select batchwork_private.branch(process.path)
        from batchwork_private.permissions permission
        join batchwork_private.live_roles role on role.id = permission.role_id
        left join batchwork.processes process on process.id = permission.process_id
        where permission.excluded = role_branches.excluded
            and permission.privilege in (
                wanted, case when role_branches.excluded then 'run' else 'edit' end)
            and pg_has_role(who, role.oid, 'member')
    );
end $$;

create or replace function batchwork_private.covers(path text, granted text[], excluded text[])
returns boolean
language sql immutable
return batchwork_private.branch(path) collate "C" ^@ any(granted)
    and not batchwork_private.branch(path) collate "C" ^@ any(excluded);

create or replace function batchwork_private.role_may(who oid, privilege text, path text)
returns boolean
language plpgsql stable as $$
begin
    return batchwork_private.role_is_admin(who) or batchwork_private.covers(path,
        batchwork_private.role_branches(who, privilege, false),
        batchwork_private.role_branches(who, privilege, true));
end $$;

-- One of a process's unapproved editors who cannot act as the role, if there is any.
create or replace function batchwork_private.untrusted_editor(editors integer[], who oid)
returns text
language plpgsql stable as $$
begin
    if editors = '{}' then
        return null;
    end if;
    return (
        select coalesce(live.name::text, known.name)
        from batchwork_private.roles known
        left join batchwork_private.live_roles live using (id)
        where known.id = any(editors)
            and batchwork_private.can_act_as(live.oid, who) is not true
        limit 1
    );
end $$;

create or replace function batchwork_private.approval_problem(who oid, path text, editors integer[])
returns text
language plpgsql stable as $$
declare
    editor text := batchwork_private.untrusted_editor(editors, who);
begin
    return case when editor is not null then format(
        'permission denied: "%s" was edited by "%s", so it runs as "%s" only after an '
        'administrator calls batchwork.approve(%L)', path, editor, pg_get_userbyid(who), path) end;
end $$;

create or replace function batchwork_private.refusal(who oid, path text, editors integer[])
returns text
language plpgsql stable as $$
begin
    if not batchwork_private.role_may(who, 'run', path) then
        return format('permission denied: role "%s" may not run "%s"', pg_get_userbyid(who), path);
    end if;
    return batchwork_private.approval_problem(who, path, editors);
end $$;

create or replace function batchwork_private.is_admin(who batchwork_private.caller) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return coalesce(batchwork_private.role_is_admin(batchwork_private.role_oid(who)), false);
end $$;

create or replace function batchwork_private.require_admin(who batchwork_private.caller, deed text)
returns void
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(who) then
        perform batchwork_private.fail('42501',
            format('permission denied: only an administrator may %s', deed));
    end if;
end $$;

create or replace function batchwork_private.branches(
    who batchwork_private.caller, privilege text, excluded boolean
) returns text[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    -- An exclusion would name a path that the role may not know of, unless it holds a grant.
    if excluded and not batchwork_private.is_user(who) then
        return '{}'::text[];
    end if;
    return batchwork_private.role_branches(batchwork_private.role_oid(who), privilege, excluded);
end $$;

create or replace function batchwork_private.is_user(who batchwork_private.caller) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return batchwork_private.role_branches(batchwork_private.role_oid(who), 'run', false) <> '{}';
end $$;

-- The known roles whose runs the caller sees and steers.
create or replace function batchwork_private.own_role_ids(who batchwork_private.caller)
returns integer[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwork_private.is_admin(who) then
        return array(select id from batchwork_private.roles);
    end if;
    return array(
        select id from batchwork_private.live_roles
        where batchwork_private.can_act_as(batchwork_private.role_oid(who), oid)
    );
end $$;

-- The same as values of scheduled_jobs.owner, with roles that are about to save their first job.
create or replace function batchwork_private.own_role_names(who batchwork_private.caller)
returns text[]
language plpgsql volatile security definer set search_path = pg_catalog, pg_temp as $$
declare
    me oid := batchwork_private.role_oid(who);
begin
    return array(
        select known_as from batchwork_private.live_roles where batchwork_private.can_act_as(me, oid)
        union all
        select rolname::text from pg_roles
        where batchwork_private.can_act_as(me, oid)
            and not exists (select from batchwork_private.roles where name = rolname)
    );
end $$;

alter table batchwork.settings enable row level security;
drop policy if exists users_read on batchwork.settings;
create policy users_read on batchwork.settings for select
using ((select batchwork_private.is_user(current_user)));
drop policy if exists administrators_write on batchwork.settings;
create policy administrators_write on batchwork.settings for update
using ((select batchwork_private.is_admin(current_user)));

create or replace function batchwork_private.keep_settings() returns trigger
language plpgsql as $$
begin
    perform batchwork_private.fail('BW002', 'batchwork.settings always has one row',
        'Update a column to DEFAULT to reset it.');
    return null;
end $$;

create or replace trigger keep_settings before delete or truncate on batchwork.settings
for each statement execute function batchwork_private.keep_settings();

comment on table batchwork.settings is 'The one row of settings. Runners follow a change live.';
comment on column batchwork.settings.poll_interval is 'How often runners look for work unprompted.';
comment on column batchwork.settings.lease is 'How long a silent runner keeps its work.';
comment on column batchwork.settings.paused is 'While true, no job fires and no step starts.';
comment on column batchwork.settings.keep_history is 'How long ended runs and spent jobs are kept.';
comment on column batchwork.settings.notify_to is 'Who hears of trouble that names no recipient.';

grant select, update on batchwork.settings to public;
call batchwork_private.expose('branch', 'covers', 'is_admin', 'is_user', 'require_admin', 'branches',
    'own_role_ids', 'own_role_names');
