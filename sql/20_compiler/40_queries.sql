-- Queries whose rows leave the database, which PL/pgSQL cannot stream.

-- The names that a query reads as param.<name>.
create or replace function batchwork_private.params_in(query text) returns setof text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select distinct coalesce(lower(name[1]), name[2])
    from batchwork_private.split_statements(query),
        regexp_matches(statement, '''[^'']*''|\mparam"?\s*\.\s*(?:(\w+)|"([^"]+)")', 'gi') name
    where coalesce(name[1], name[2]) is not null
$$;

-- The query as one that COPY takes and that sees `param`, for the rest of this transaction.
create or replace function batchwork_private.bound_query(given text, params jsonb, param_types jsonb)
returns text
language plpgsql as $$
declare
    wanted text := batchwork_private.single_query(given, 'the query');
begin
    if wanted !~* '\mparam\M' then
        return batchwork_private.keeping_order(wanted);
    end if;
    -- Only PL/pgSQL refuses a name that could mean both a parameter and a column.
    perform batchwork_private.run_query(
        pg_catalog.format('select from (%s) batchwork_row limit 0', wanted), params, param_types);
    return pg_catalog.format(
        'select batchwork_row.* from pg_catalog.jsonb_to_record('
        'pg_catalog.current_setting(''batchwork.params'')::pg_catalog.jsonb) param (%s), lateral (%s) batchwork_row',
        batchwork_private.param_columns(params, param_types), batchwork_private.keeping_order(wanted));
end $$;

call batchwork_private.expose('params_in', 'bound_query');
