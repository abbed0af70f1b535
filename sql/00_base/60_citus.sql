-- What it takes to run on the coordinator of a Citus cluster.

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

-- For use as a subquery. Citus drops a subquery's ORDER BY when it sends it to the worker nodes.
create or replace function batchwork_private.keeping_order(query text) returns text
language sql stable
return case when to_regclass('pg_catalog.pg_dist_node') is null then query
    else format('with batchwork_sorted as materialized (%s) table batchwork_sorted', query) end;

call batchwork_private.expose('execute_locally', 'keeping_order');
