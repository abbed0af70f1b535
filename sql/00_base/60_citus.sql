-- Citus sends a new type, view or function to its worker nodes, which cannot take a temporary one.
create or replace function batchwork_private.execute_locally(ddl text) returns void
language plpgsql as $$
declare
    before text := pg_catalog.current_setting('citus.enable_ddl_propagation', true);
begin
    perform pg_catalog.set_config('citus.enable_ddl_propagation', 'off', true) where before = 'on';
    execute ddl;
    perform pg_catalog.set_config('citus.enable_ddl_propagation', before, true) where before = 'on';
end $$;

call batchwork_private.expose('execute_locally');
