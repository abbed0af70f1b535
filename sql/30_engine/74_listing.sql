-- Fixes a batch's records: runs `items` once, as the owner, and stores its rows in chunks.

-- Returns the size of its chunks. A test's batch gets its row from advance_test_claim, which would otherwise
-- wait for this one's transaction.
create or replace function batchwork_private.begin_listing(item_columns text) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.listing_step();
    process batchwork.processes := (batchwork_private.current_task()).process;
    -- A pool is shared out among the live workers, with room for a few that come later.
    workers integer := greatest(5, (select count(*) from batchwork_private.workers where revoked is null));
    size integer :=
        greatest(1, least(1000, case when process.transaction_type = 'async' then process.pool / workers end));
begin
    insert into batchwork_private.batches (run_id, step_no, columns, chunk_size, total, definition)
    select step.run_id, step.step_no, item_columns, size, 0, batchwork_private.batch_definition(process)
    where step.request_type <> 'test';
    return size;
end $$;

create or replace function batchwork_private.listing_step() returns batchwork_private.steps
language sql stable
return batchwork_private.current_step(
    case (batchwork_private.current_step()).request_type when 'test' then 'execute' else 'list' end);

-- Stores records after the `listed` ones, and returns how many there are then.
create or replace function batchwork_private.add_records(
    listed bigint, given text[], chunk_size integer, is_last boolean
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.listing_step();
begin
    -- A short batch may be a slow one, and would otherwise fit into one worker's hands.
    if is_last and listed = 0 and (batchwork_private.batch_rules(step)).spreads then
        chunk_size := least(chunk_size, greatest(1, cardinality(given) / 32));
    end if;
    perform batchwork_private.store_chunks(step.run_id, step.step_no, false, listed + 1, given, chunk_size);
    update batchwork_private.batches set total = listed + cardinality(given)
    where run_id = step.run_id and step_no = step.step_no and is_last;
    return listed + cardinality(given);
end $$;

-- The columns of a query, as a list for CREATE TYPE that means the same on any search_path.
create or replace function batchwork_private.describe_columns(relation regclass) returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(
        format('%I %s', attname, format_type(atttypid, atttypmod))
            || case when attcollation <> 0 then ' collate ' || attcollation::regcollation else '' end,
        ', ' order by attnum)
    from pg_attribute where attrelid = relation and attnum > 0
$$;

create or replace function batchwork_private.item_columns(query text, task batchwork_private.task)
returns text
language plpgsql as $$
declare
    columns text;
begin
    perform batchwork_private.execute_locally(pg_catalog.format(
        'create temp view batchwork_items as select batchwork_row.* '
        'from pg_catalog.jsonb_to_record(null) param (%s), lateral (%s) batchwork_row',
        batchwork_private.param_columns(task.params, task.param_types), query));
    columns := batchwork_private.describe_columns(pg_catalog.to_regclass('pg_temp.batchwork_items'));
    perform batchwork_private.execute_locally('drop view pg_temp.batchwork_items');
    return coalesce(columns, '');
end $$;

-- The settings make every value's text form exact.
create or replace function batchwork_private.list_records(task batchwork_private.task) returns jsonb
language plpgsql set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 3 as $$
declare
    query text := batchwork_private.single_query((task.process).items, 'items');
    columns text := batchwork_private.item_columns(query, task);
begin
    perform batchwork_private.run_code(pg_catalog.format($code$
        for batchwork_record in %s loop
            batchwork_records := pg_catalog.array_append(batchwork_records, batchwork_record);
            continue when pg_catalog.octet_length(batchwork_record) < 250
                and pg_catalog.cardinality(batchwork_records) < 8000;
            batchwork_bytes := batchwork_bytes + pg_catalog.octet_length(batchwork_record);
            if batchwork_bytes > 2000000 or pg_catalog.cardinality(batchwork_records) >= 8000 then
                batchwork_listed :=
                    batchwork_private.add_records(batchwork_listed, batchwork_records, batchwork_size, false);
                batchwork_records := '{}';
                batchwork_bytes := 0;
            end if;
        end loop;
        perform pg_catalog.set_config('batchwork.value',
            batchwork_private.add_records(batchwork_listed, batchwork_records, batchwork_size, true)::text, true);
        $code$, batchwork_private.compile_rows(pg_catalog.format(
            'select row(batchwork_row.*)::text from (%s) batchwork_row', batchwork_private.keeping_order(query)))),
        task.params, task.param_types,
        pg_catalog.format($code$
            batchwork_record text; batchwork_records text[] := '{}'; batchwork_bytes bigint := 0;
            batchwork_listed bigint := 0; batchwork_size integer := %s;
        $code$, batchwork_private.begin_listing(columns)));
    return pg_catalog.jsonb_build_object(
        'columns', columns, 'total', pg_catalog.current_setting('batchwork.value')::bigint);
end $$;

call batchwork_private.expose('describe_columns', 'item_columns', 'list_records', 'begin_listing',
    'add_records');
