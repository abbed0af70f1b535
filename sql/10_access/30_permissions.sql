-- A null `excluded` forgets the role's permissions on the path.
create or replace function batchwork_private.set_permission(
    who batchwork_private.caller, role_name text, target text, wanted text, is_excluded boolean
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    target_id integer := (select id from batchwork.processes where path = target);
    grantee_id integer;
    former jsonb;
begin
    perform batchwork_private.require_admin(who, 'change permissions');
    if target is distinct from '' and target_id is null then
        perform batchwork_private.fail('BW001', format('process "%s" does not exist', target),
            'The empty path is the whole tree.');
    end if;
    grantee_id := batchwork_private.register_role(role_name);
    select jsonb_object_agg(privilege, case when excluded then 'excluded' else 'permitted' end) into former
    from batchwork_private.permissions
    where role_id = grantee_id and process_id is not distinct from target_id
        and privilege = coalesce(wanted, privilege);
    if is_excluded is null then
        perform batchwork_private.log_audit(
            'forget', target, null, jsonb_build_object('role', role_name) || former, null)
        where former is not null;
        delete from batchwork_private.permissions
        where role_id = grantee_id and process_id is not distinct from target_id;
        return;
    elsif wanted is null or wanted not in ('view', 'inspect', 'run', 'edit', 'admin') then
        perform batchwork_private.fail('BW002', format('unknown privilege "%s"', wanted),
            'The privileges are view, inspect, run, edit and admin.');
    elsif wanted = 'admin' and target <> '' then
        perform batchwork_private.fail('BW002', 'the admin privilege is for the whole tree only',
            'Pass the empty path.');
    end if;
    insert into batchwork_private.permissions values (grantee_id, target_id, wanted, is_excluded)
    on conflict (role_id, process_id, privilege) do update set excluded = is_excluded
    where permissions.excluded <> is_excluded;
    if found then
        perform batchwork_private.log_audit(case when is_excluded then 'exclude' else 'permit' end, target, null,
            jsonb_build_object('role', role_name) || former,
            jsonb_build_object('role', role_name, wanted, case when is_excluded then 'excluded' else 'permitted' end));
    end if;
end $$;

create or replace function batchwork.permit(role text, path text, privilege text) returns void
language sql as $$
    select batchwork_private.set_permission(current_user, role, path, privilege, false)
$$;
comment on function batchwork.permit is
    'Lets a role and its members view, inspect, run, edit or admin a path and all below it. '''' is the whole tree.';

create or replace function batchwork.exclude(role text, path text, privilege text) returns void
language sql as $$
    select batchwork_private.set_permission(current_user, role, path, privilege, true)
$$;
comment on function batchwork.exclude is
    'Denies a privilege on a path and all below it, whatever else permits it.';

create or replace function batchwork.forget(role text, path text) returns void
language sql as $$
    select batchwork_private.set_permission(current_user, role, path, null, null)
$$;
comment on function batchwork.forget is 'Removes a role''s permits and exclusions on one path.';

create or replace function batchwork_private.permissions_for(who batchwork_private.caller)
returns setof batchwork_private.live_permissions
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    me oid := batchwork_private.role_oid(who);
    login oid := batchwork_private.other_login(me);
    sees_all boolean := batchwork_private.is_admin(who);
begin
    if batchwork_private.is_user(who) then
        return query select * from batchwork_private.live_permissions
        where sees_all or batchwork_private.applies_to(me, login, role, excluded);
    end if;
end $$;

create or replace view batchwork.permissions with (security_invoker) as
select name::text as role, path, privilege, excluded from batchwork_private.permissions_for(current_user);
comment on view batchwork.permissions is
    'Permits and exclusions: all for an administrator, else those that apply to the caller.';
comment on column batchwork.permissions.path is 'It covers all below, too. Empty for the whole tree.';
comment on column batchwork.permissions.privilege is 'view, inspect, run, edit or admin.';
comment on column batchwork.permissions.excluded is 'True for an exclusion, which wins over any permit.';

grant select on batchwork.permissions to public;
call batchwork_private.expose('set_permission', 'permissions_for');
