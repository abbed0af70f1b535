-- The only clock. Test databases replace it.
create or replace function batchwork_private.clock() returns timestamptz
language sql volatile parallel safe
return pg_catalog.clock_timestamp();

call batchwork_private.expose('clock');
