-- Jobs, runs and permissions refer to a row of batchwork_private.roles, never to a bare name.

-- The known roles that still exist. `known_as` is the name that their jobs carry, which lags
-- behind a rename until follow_roles has run.
create or replace view batchwork_private.live_roles as
select known.id, actual.oid, actual.rolname as name, known.name as known_as,
    actual.rolcanlogin and has_database_privilege(actual.oid, current_database(), 'connect') as can_login
from batchwork_private.roles known
join pg_catalog.pg_roles actual on actual.oid = known.role::oid
where actual.rolname = known.name
    or known.role::oid <> known.role_oid
    or known.cluster = (select system_identifier from pg_catalog.pg_control_system());

create or replace function batchwork_private.can_act_as(who oid, role oid) returns boolean
language sql stable
return pg_has_role(who, role,
    case when current_setting('server_version_num')::integer >= 160000 then 'set' else 'member' end);

-- From PostgreSQL 16 on, whoever creates a role is granted it with ADMIN only. That does not count.
create or replace function batchwork_private.is_member(who oid, role oid) returns boolean
language sql stable
return pg_has_role(who, role, 'usage') or batchwork_private.can_act_as(who, role);

-- Unlike a cast to regrole, takes the name as it is: no quotes, no folding to lower case.
create or replace function batchwork_private.role_oid(name text) returns oid
language sql stable
return to_regrole(quote_ident(name));

-- Catches up with renamed and dropped roles, and with a restore into another cluster.
create or replace function batchwork_private.follow_roles() returns void
language plpgsql as $$
declare
    this_cluster bigint := (select system_identifier from pg_control_system());
    was_maintaining boolean := batchwork_private.set_maintenance(true);
begin
    with changed as (
        update batchwork_private.roles known
        set name = coalesce(live.name, format('%s (dropped role %s)', known.name, known.id)),
            role = live.oid,
            role_oid = coalesce(live.oid, 0),
            cluster = this_cluster
        from batchwork_private.roles before
        left join batchwork_private.live_roles live using (id)
        where before.id = known.id and known.role is not null
            and (live.name::text, live.oid, this_cluster)
                is distinct from (known.name, known.role_oid, known.cluster)
        returning known.id, before.name as old_name, known.name, known.role
    ), forgotten as (
        delete from batchwork_private.permissions
        where role_id in (select id from changed where role is null)
    )
    update batchwork.scheduled_jobs job set owner = changed.name
    from changed
    where job.owner = changed.old_name and changed.name <> changed.old_name;
    perform batchwork_private.set_maintenance(was_maintaining);
end $$;

-- Runs before a statement writes jobs, so that a new role never meets its namesake's.
create or replace function batchwork_private.follow_roles_first() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwork_private.in_maintenance() then
        return null;
    elsif exists (
        select from batchwork_private.roles where role is not null and pg_get_userbyid(role) <> name
    ) then
        perform batchwork_private.follow_roles();
    end if;
    return null;
end $$;

create or replace function batchwork_private.register_role(role_name text) returns integer
language plpgsql as $$
declare
    wanted oid := batchwork_private.role_oid(role_name);
    role_id integer := (
        select id from batchwork_private.roles where name = role_name and role = wanted
    );
begin
    if role_id is not null then
        return role_id;
    elsif wanted is null then
        perform batchwork_private.fail('BW001', format('role "%s" does not exist', role_name));
    end if;
    perform pg_advisory_xact_lock(hashtext('batchwork role'), hashtext(role_name));
    perform batchwork_private.follow_roles();
    insert into batchwork_private.roles (name, role, role_oid, cluster)
    select role_name, wanted, wanted, system_identifier from pg_control_system()
    where not exists (select from batchwork_private.roles where name = role_name);
    return (select id from batchwork_private.roles where name = role_name);
end $$;
