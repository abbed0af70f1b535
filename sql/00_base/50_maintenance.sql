create or replace function batchwork_private.installer() returns regrole
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return (select nspowner from pg_namespace where nspname = 'batchwork_private');
end $$;

-- Batchwork's own rewrites (following a renamed role or process) are not users' edits, and the
-- triggers that judge edits stand aside for them. Returns the state to put back afterwards.
create or replace function batchwork_private.set_maintenance(active boolean) returns boolean
language plpgsql as $$
declare
    was_active boolean := batchwork_private.in_maintenance();
begin
    perform set_config('batchwork.maintenance', active::text, true);
    return was_active;
end $$;

-- Anyone can change a setting, so it counts only for the installer.
create or replace function batchwork_private.in_maintenance() returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    if current_setting('batchwork.maintenance', true) is distinct from 'true' then
        return false;
    end if;
    return current_user = pg_get_userbyid(batchwork_private.installer());
end $$;

create or replace function batchwork_private.log_event(level text, runner text, message text)
returns void
language sql as $$
    insert into batchwork_private.events
    values (batchwork_private.clock(), level, runner, left(message, 10000))
$$;
