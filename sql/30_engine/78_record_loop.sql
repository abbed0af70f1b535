-- Runs a SQL body over chunks, in the owner's session.

-- Creates the item's type and, for a SQL body, the loop around it. The loop counts in a temporary
-- sequence, which no rollback undoes: so a failure names its record without a savepoint for each.
-- With `checking`, deferred constraints are checked after every record.
create or replace function batchwork_private.prepare_records(
    task batchwork_private.task, item_columns text, checking boolean
) returns void
language plpgsql as $$
declare
    code text := task.code;
begin
    execute pg_catalog.format('create type pg_temp.batchwork_item as (%s)', item_columns);
    if code is null then
        return;
    end if;
    perform pg_catalog.set_config('batchwork.params', task.params::text, false);
    execute 'create temp sequence batchwork_position minvalue 0 cache 1000';
    -- RETURN must leave one record, not the loop.
    if code ~* '\mreturn\M' then
        execute pg_catalog.format(
            'create function pg_temp.batchwork_body(item pg_temp.batchwork_item) returns void '
            'language plpgsql as %L', batchwork_private.compile_program(code, task.params, task.param_types));
        code := 'perform pg_temp.batchwork_body(item);';
    end if;
    if checking then
        code := code || ' set constraints all immediate; set constraints all deferred;';
    end if;
    -- Runs records from a position on, and returns the position of the last that it ran.
    execute pg_catalog.format(
        'create function pg_temp.batchwork_loop(batchwork_records text[], batchwork_position bigint, '
        'batchwork_until timestamptz) returns bigint language plpgsql as %L',
        batchwork_private.compile_program(pg_catalog.format($code$
            batchwork_position := pg_catalog.setval('pg_temp.batchwork_position', batchwork_position, false);
            foreach batchwork_record in array batchwork_records loop
                batchwork_position := pg_catalog.nextval('pg_temp.batchwork_position');
                item := batchwork_record::pg_temp.batchwork_item;
                %s
                exit when pg_catalog.clock_timestamp() > batchwork_until;
            end loop;
            return batchwork_position;$code$, code), task.params, task.param_types,
            'item pg_temp.batchwork_item; batchwork_record text;'));
end $$;

-- The position of the record that the loop began last.
create or replace function batchwork_private.loop_position() returns bigint
language sql volatile
return currval(to_regclass('pg_temp.batchwork_position'));

-- One transaction's work: the next chunk, or as much of it as fits into a fifth of a second and
-- the budget of savepoints. There is one savepoint for the whole chunk. After a failure the records
-- before the bad one are done again, and shorter spans follow.
-- Without `guarded` there are no savepoints, and a failure reaches the caller.
-- The two INFO messages tell the client which notices belong to work that was kept.
create or replace procedure batchwork_private.run_chunk(
    claim bigint, after_position bigint, most_records integer, span integer, guarded boolean,
    out first_position bigint, out processed integer, out rejected jsonb
)
language plpgsql as $$
declare
    until timestamptz := pg_catalog.clock_timestamp() + interval '200 ms';
    chunk record := batchwork_private.take_chunk(claim, after_position);
    savepoints integer := 0;
    failed_at integer;
    failure jsonb;
    context text;
    detail text;
    hint text;
begin
    first_position := chunk.first_position;
    processed := 0;
    rejected := '[]';
    if first_position is null then
        return;
    elsif not guarded then
        processed := pg_temp.batchwork_loop(chunk.records, first_position, 'infinity') - first_position + 1;
        return;
    end if;

    most_records := least(most_records, pg_catalog.cardinality(chunk.records));
    loop
        begin
            processed := pg_temp.batchwork_loop(
                chunk.records[processed + 1 : coalesce(failed_at - 1, least(processed + span, most_records))],
                first_position + processed,
                case when failed_at is null then until else 'infinity' end) - first_position + 1;
            exit when processed = most_records;
            raise info using errcode = 'BW100', message = 'kept';
        exception when others or assert_failure then
            get stacked diagnostics
                context = pg_exception_context, detail = pg_exception_detail, hint = pg_exception_hint;
            if batchwork_private.judge_error(sqlstate, sqlerrm, context) <> 'record' then
                raise;
            end if;
            raise info using errcode = 'BW101', message = 'rolled back';
            failed_at := batchwork_private.loop_position() - first_position + 1;
            failure := pg_catalog.jsonb_build_object(
                'position', first_position + failed_at - 1, 'sqlstate', sqlstate, 'message', sqlerrm,
                'detail', nullif(detail, ''), 'hint', nullif(hint, ''),
                'context', case when rejected = '[]' then context end);
            span := 32;
        end;
        if failed_at = processed + 1 then
            rejected := rejected || failure;
            processed := failed_at;
            failed_at := null;
            chunk.reject_room := chunk.reject_room - 1;
        end if;
        savepoints := savepoints + 1;
        exit when processed >= most_records or chunk.reject_room < 0 or savepoints >= 60
            or processed > 0 and failed_at is null and pg_catalog.clock_timestamp() > until;
    end loop;
end $$;

call batchwork_private.expose('prepare_records', 'loop_position', 'run_chunk');
