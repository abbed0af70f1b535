-- Who may do what. The functions that take a `caller` serve row security and are open to all.

-- Paths compare in this form, in which every ancestor is a prefix and the whole tree is '/'.
create or replace function batchwork_private.branch(path text) returns text
language sql immutable
return case when path <> '' then '/' || path || '/' else '/' end;

-- The permissions of roles that exist. `branch` is as from the function of that name.
create or replace view batchwork_private.live_permissions as
select role.oid as role, role.name, permission.privilege, permission.excluded, coalesce(process.path, '') as path,
    batchwork_private.branch(process.path) as branch
from batchwork_private.permissions permission
join batchwork_private.live_roles role on role.id = permission.role_id
left join batchwork.processes process on process.id = permission.process_id;

-- A permit counts for a role's members. So does an exclusion, also after a member's SET ROLE.
create or replace function batchwork_private.applies_to(who oid, login oid, role oid, excluded boolean) returns boolean
language sql stable
return batchwork_private.is_member(who, role) or excluded and batchwork_private.is_member(login, role) is true;

-- Each privilege includes those before it: view, run, edit; and view, inspect. A permit to run shows no
-- other owner's work, though, so it does not include view.
create or replace function batchwork_private.decides(privilege text, excluded boolean, wanted text) returns boolean
language sql immutable
return privilege = wanted or case
    when excluded then privilege = 'view' or privilege = 'run' and wanted = 'edit'
    else privilege = 'edit' and wanted = 'run' or privilege = 'inspect' and wanted = 'view'
end;

create or replace function batchwork_private.is_installer(who oid) returns boolean
language sql stable
return batchwork_private.has_installers_rights(who) or batchwork_private.is_member(who, batchwork_private.installer());

create or replace function batchwork_private.role_is_admin(who oid) returns boolean
language plpgsql stable as $$
declare
    login oid;
begin
    if batchwork_private.is_installer(who) then
        return true;
    end if;
    login := batchwork_private.role_oid(session_user);
    login := case when login <> who and not batchwork_private.is_installer(login) then login end;
    return (
        select coalesce(not bool_or(excluded), false) from batchwork_private.live_permissions
        where privilege = 'admin' and batchwork_private.applies_to(who, login, role, excluded));
end $$;

-- This session's login, if it may have exclusions that `who` has not.
create or replace function batchwork_private.other_login(who oid) returns oid
language plpgsql stable as $$
declare
    login oid := batchwork_private.role_oid(session_user);
begin
    return case when login <> who and not batchwork_private.role_is_admin(login) then login end;
end $$;

-- The branches on which a role is granted, or excluded from, a privilege.
create or replace function batchwork_private.role_branches(who oid, wanted text, are_excluded boolean)
returns text[]
language plpgsql stable as $$
declare
    login oid;
begin
    if batchwork_private.role_is_admin(who) then
        return case when are_excluded then '{}' else '{/}' end::text[];
    end if;
    login := batchwork_private.other_login(who);
    return array(
        select branch from batchwork_private.live_permissions
        where excluded = are_excluded and batchwork_private.decides(privilege, excluded, wanted)
            and batchwork_private.applies_to(who, login, role, excluded));
end $$;

create or replace function batchwork_private.covers(path text, granted text[], excluded text[])
returns boolean
language sql immutable
return batchwork_private.branch(path) collate "C" ^@ any(granted)
    and not batchwork_private.branch(path) collate "C" ^@ any(excluded);

create or replace function batchwork_private.role_may(who oid, wanted text, target text)
returns boolean
language plpgsql stable as $$
declare
    login oid;
begin
    if batchwork_private.role_is_admin(who) then
        return true;
    end if;
    login := batchwork_private.other_login(who);
    return (
        select coalesce(not bool_or(excluded), false) from batchwork_private.live_permissions
        where batchwork_private.decides(privilege, excluded, wanted)
            and batchwork_private.branch(target) collate "C" ^@ branch
            and batchwork_private.applies_to(who, login, role, excluded));
end $$;

-- Why a role may not run a process, whatever is in it. Null if it may.
create or replace function batchwork_private.missing_right(who oid, path text) returns text
language plpgsql stable as $$
begin
    return case
        when batchwork_private.role_may(who, 'run', path) is not true
            then format('permission denied: role "%s" may not run "%s"', pg_get_userbyid(who), path)
        when not has_database_privilege(who, current_database(), 'connect')
            then format('permission denied: role "%s" has no CONNECT on the database', pg_get_userbyid(who))
    end;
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
declare
    me oid := batchwork_private.role_oid(who);
    own text[];
    granted text[];
begin
    -- An exclusion would name a path that the role may not know of, unless it holds a grant.
    if excluded and not batchwork_private.is_user(who) then
        return '{}'::text[];
    end if;
    own := batchwork_private.role_branches(me, privilege, excluded);
    if not excluded or privilege not in ('view', 'inspect') then
        return own;
    end if;
    -- An editor's move shows other owners' work to nobody new until it is approved.
    granted := batchwork_private.role_branches(me, privilege, false);
    return own || array(
        select batchwork_private.branch(path)
        from batchwork_private.edits join batchwork.processes on id = process_id
        where batchwork_private.covers(path, granted, own)
            and approved ? 'path' and not batchwork_private.covers(approved ->> 'path', granted, own));
end $$;

create or replace function batchwork_private.has_permit(who batchwork_private.caller, privilege text) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return batchwork_private.role_branches(batchwork_private.role_oid(who), privilege, false) <> '{}';
end $$;

create or replace function batchwork_private.is_user(who batchwork_private.caller) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return batchwork_private.has_permit(who, 'run') or batchwork_private.has_permit(who, 'view');
end $$;

-- Whether the caller sees health and the runners.
create or replace function batchwork_private.may_monitor(who batchwork_private.caller) returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return batchwork_private.has_permit(who, 'run')
        or batchwork_private.role_may(batchwork_private.role_oid(who), 'view', '');
end $$;

-- For a policy or a view: SQL that is true where the caller has a privilege on the path in a column.
create or replace function batchwork_private.permitted_sql(privilege text, path_column text) returns text
language sql stable
return format($sql$(
    batchwork_private.branch(%2$I) collate "C"
        ^@ any((select batchwork_private.branches(current_user, %1$L, false))::text[])
    and not batchwork_private.branch(%2$I) collate "C"
        ^@ any((select batchwork_private.branches(current_user, %1$L, true))::text[])
)$sql$, privilege, path_column);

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

call batchwork_private.expose('branch', 'covers', 'is_admin', 'is_user', 'has_permit', 'may_monitor', 'require_admin',
    'branches', 'own_role_ids', 'own_role_names');
