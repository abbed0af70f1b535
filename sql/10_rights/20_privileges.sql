create or replace function batchwork_private.is_admin(who name) returns boolean
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select pg_has_role(who, nspowner, 'member') from pg_namespace where nspname = 'batchwork_private'
$$;

create or replace function batchwork_private.is_user(who name) returns boolean
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.is_admin(who)
$$;
