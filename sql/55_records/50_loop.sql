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
    if (task.process).kind <> 'sql' then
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
    execute pg_catalog.format(
        'create function pg_temp.batchwork_loop(batchwork_records text[], batchwork_until timestamptz) '
        'returns void language plpgsql as %L',
        batchwork_private.compile_program(pg_catalog.format($code$
            foreach batchwork_record in array batchwork_records loop
                batchwork_position := pg_catalog.nextval('pg_temp.batchwork_position');
                item := batchwork_record::pg_temp.batchwork_item;
                %s
                exit when pg_catalog.clock_timestamp() > batchwork_until;
            end loop;$code$, code), task.params, task.param_types,
            'item pg_temp.batchwork_item; batchwork_record text; batchwork_position bigint;'));
end $$;

-- The position of the record that the loop began last.
create or replace function batchwork_private.loop_position() returns bigint
language sql volatile
return currval(to_regclass('pg_temp.batchwork_position'));

-- Runs records from a position on, and returns the position of the last that it ran.
create or replace function batchwork_private.run_span(
    records text[], first_position bigint, until timestamptz
) returns bigint
language plpgsql as $$
declare
    reached bigint := pg_catalog.setval(
        pg_catalog.to_regclass('pg_temp.batchwork_position'), first_position, false);
begin
    execute pg_catalog.format('select %s($1, $2)', pg_catalog.to_regproc('pg_temp.batchwork_loop')) using records, until;
    reached := batchwork_private.loop_position();
    return reached;
end $$;

-- False for what is no record's fault: a conflict between workers, trouble on the server, and a
-- body that is broken whatever the record.
create or replace function batchwork_private.blames_record(code text, message text, context text)
returns boolean
language sql immutable
return case
    when code in ('40001', '40P01', 'BW007') then false
    when context ~ '^[^\n]* at (RAISE|EXECUTE|ASSERT)(\n|$)' or context ~ ' at EXECUTE\n.*batchwork_(loop|body)' then true
    when code ~ '^(08|53|57|58|XX)' or code in ('25001', '2D000') then false
    when code like '42%' then message like '%row-level security%'
    else true
end;

-- One transaction's work: the next chunk, or as much of it as fits into a fifth of a second and
-- the budget of savepoints. There is one savepoint for the whole chunk. After a failure the records
-- before the bad one are done again, and shorter spans follow.
-- Without `guarded` there are no savepoints, and a failure reaches the caller.
-- The two INFO messages tell the client which notices belong to work that was kept.
create or replace function batchwork_private.run_chunk(
    claim bigint, after_position bigint, most_records integer, span integer, guarded boolean,
    out first_position bigint, out processed integer, out rejected jsonb
)
language plpgsql as $$
declare
    most_savepoints constant integer := 60;
    short_span constant integer := 32;
    until timestamptz := pg_catalog.clock_timestamp() + interval '200 ms';
    records text[];
    reject_room integer;
    savepoints integer := 0;
    span_end integer;
    failed_at integer;
    failure jsonb;
    context text;
    detail text;
    hint text;
begin
    select * into first_position, records, reject_room
    from batchwork_private.take_chunk(claim, after_position);
    most_records := least(most_records, pg_catalog.cardinality(records));
    processed := 0;
    rejected := '[]';
    if records is null then
        return;
    elsif not guarded then
        processed := batchwork_private.run_span(records, first_position, 'infinity') - first_position + 1;
        return;
    end if;

    loop
        if failed_at = processed + 1 then
            rejected := rejected || failure;
            processed := failed_at;
            failed_at := null;
            reject_room := reject_room - 1;
        end if;
        exit when processed >= most_records or reject_room < 0 or savepoints >= most_savepoints
            or processed > 0 and failed_at is null and pg_catalog.clock_timestamp() > until;
        span_end := coalesce(failed_at - 1, least(processed + span, most_records));
        savepoints := savepoints + 1;
        begin
            processed := batchwork_private.run_span(
                records[processed + 1 : span_end], first_position + processed,
                case when failed_at is null then until else 'infinity' end) - first_position + 1;
            if processed < most_records then
                raise info using errcode = 'BW100', message = 'kept';
            end if;
        exception when others or assert_failure then
            get stacked diagnostics
                context = pg_exception_context, detail = pg_exception_detail, hint = pg_exception_hint;
            if not batchwork_private.blames_record(sqlstate, sqlerrm, context) then
                raise;
            end if;
            raise info using errcode = 'BW101', message = 'rolled back';
            failed_at := batchwork_private.loop_position() - first_position + 1;
            failure := pg_catalog.jsonb_build_object(
                'position', first_position + failed_at - 1, 'sqlstate', sqlstate, 'message', sqlerrm,
                'detail', nullif(detail, ''), 'hint', nullif(hint, ''),
                'context', case when rejected = '[]' then context end);
            span := short_span;
        end;
    end loop;
end $$;
