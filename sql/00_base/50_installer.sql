create or replace function batchwork_private.installer() returns regrole
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return (select nspowner from pg_namespace where nspname = 'batchwork_private');
end $$;

-- True for the installer, the members that inherit from it, and superusers. It costs no query.
create or replace function batchwork_private.has_installers_rights(who oid) returns boolean
language sql stable
return has_schema_privilege(who, 'batchwork_private', 'create with grant option');

-- Anyone can change a setting, so it counts only for the installer.
create or replace function batchwork_private.in_maintenance() returns boolean
language sql stable
return current_setting('batchwork.maintenance', true) is not distinct from 'true'
    and has_schema_privilege('batchwork_private', 'create with grant option');

-- Batchwork's own rewrites (following a renamed role or process) are not users' edits, and the
-- triggers that judge edits stand aside for them. Returns the state to put back afterwards.
create or replace function batchwork_private.set_maintenance(active boolean) returns boolean
language plpgsql as $$
declare
    was_active boolean := batchwork_private.in_maintenance();
begin
    active := set_config('batchwork.maintenance', active::text, true)::boolean;
    return was_active;
end $$;

create or replace function batchwork_private.log_event(level text, runner text, message text)
returns void
language sql as $$
    insert into batchwork_private.events
    values (batchwork_private.clock(), level, runner, left(message, 10000))
$$;

call batchwork_private.expose('installer', 'in_maintenance');
