-- Records share a transaction. This keeps what one leaves in the session from the next.

-- The session's settings that RESET ALL would change, as names and values in turn. `given` are the step's.
create or replace function batchwork_private.own_settings(given text[]) returns text[]
language plpgsql as $$
declare
    wanted jsonb := (
        select pg_catalog.jsonb_object_agg(name, pg_catalog.current_setting(name))
        from pg_catalog.jsonb_object_keys(pg_catalog.jsonb_object(
            batchwork_private.worker_settings() || given || array['batchwork.step', ''])) name);
    settings text[];
begin
    reset all;
    settings := array(
        select pg_catalog.unnest(array[key, value]) from pg_catalog.jsonb_each_text(wanted)
        where pg_catalog.current_setting(key) <> value);
    perform batchwork_private.apply_settings(settings);
    return settings;
end $$;

-- The cheap part of reset_settings, as PL/pgSQL for a loop over records: it sets again only what a running
-- statement goes by. It leaves the loop if the record has changed the role or made a table.
create or replace function batchwork_private.reset_in_loop(settings text[]) returns text
language sql stable as $$
    select pg_catalog.format($code$
        reset all;
        exit when current_user <> batchwork_role or batchwork_tables is null
            or pg_catalog.pg_stat_get_xact_tuples_inserted('pg_catalog.pg_class'::pg_catalog.regclass)
                <> batchwork_tables
            %s
            or pg_catalog.clock_timestamp() > batchwork_until;$code$,
        pg_catalog.string_agg(pg_catalog.format('or pg_catalog.set_config(%L, %L, false) is null', key, value), ' '))
    from pg_catalog.jsonb_each_text(pg_catalog.jsonb_object(settings))
    where key in ('batchwork.step', 'TimeZone', 'lock_timeout', 'client_min_messages', 'client_encoding')
$$;

-- Grows when this session creates a table, and costs next to nothing. Null if the server does not count.
create or replace function batchwork_private.tables_made() returns bigint
language sql volatile
return case when current_setting('track_counts')::boolean
    then pg_stat_get_xact_tuples_inserted('pg_class'::regclass) end;

-- Removes the temporary objects, cursors and prepared statements that records have left. True if there were any.
create or replace function batchwork_private.drop_leftovers() returns boolean
language plpgsql as $$
declare
    own oid[] := array[pg_catalog.to_regclass('pg_temp.batchwork_position'),
        pg_catalog.to_regtype('pg_temp.batchwork_item')::oid,
        coalesce(pg_catalog.to_regproc('pg_temp.batchwork_span')::oid, 0)];
    commands text[] := array(
        select pg_catalog.format('close %I', name) from pg_catalog.pg_cursor()
        where name not in ('', 'batchwork_guard')
        union all
        select pg_catalog.format('deallocate %I', name) from pg_catalog.pg_prepared_statement() where from_sql
        union all
        select pg_catalog.format('drop %s if exists %s cascade',
            case object.type when 'function' then 'routine' else object.type end, object.identity)
        from (
            select classid, objid from pg_catalog.pg_depend
            where refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass
                and refobjid = pg_catalog.pg_my_temp_schema()
                and objid <> all(own)
            offset 0) made, pg_catalog.pg_identify_object(classid, objid, 0) object);
    command text;
begin
    foreach command in array commands loop
        perform batchwork_private.execute_locally(command);
    end loop;
    return commands <> '{}';
end $$;

-- After a record that the worker has run itself.
create or replace procedure batchwork_private.end_record(settings text[])
language plpgsql as $$
declare
    ignored boolean := batchwork_private.reset_settings(settings)
        and batchwork_private.tables_made() is distinct from 0 and batchwork_private.drop_leftovers();
begin
end $$;

call batchwork_private.expose('own_settings', 'reset_in_loop', 'tables_made', 'drop_leftovers', 'end_record');
