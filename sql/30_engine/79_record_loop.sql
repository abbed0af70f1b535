-- Running records in the owner's session.

-- Creates the item's type and, for a SQL body, a function that runs a span and returns how many records it
-- ran. That counts in a temporary sequence, which no rollback undoes: so a failure names its record without a
-- savepoint for each. Returns the session's own_settings, and the statements that `end` each record: unless all
-- are one transaction, each has its deferred constraints checked.
create or replace function batchwork_private.prepare_records(
    item_columns text, step_settings text[], is_atomic boolean
) returns json
language plpgsql as $$
declare
    task batchwork_private.task := batchwork_private.current_task();
    settings text[] := batchwork_private.own_settings(step_settings);
    ending text := case when is_atomic then '' else 'set constraints all immediate;' end
        || batchwork_private.constraint_defaults();
    code text;
begin
    perform batchwork_private.execute_locally(
        pg_catalog.format('create type pg_temp.batchwork_item as (%s)', item_columns));
    if task.code is null then
        null;
    elsif batchwork_private.is_chunked(task.process) then
        code := pg_catalog.format($code$
            declare items pg_temp.batchwork_item[] := batchwork_records::pg_temp.batchwork_item[];
            begin %s
            end;
            return pg_catalog.cardinality(batchwork_records);$code$, task.code);
    else
        code := pg_catalog.format($code$
            declare
                item pg_temp.batchwork_item;
                batchwork_record text;
                batchwork_role name := current_user;
                batchwork_tables bigint := batchwork_private.tables_made();
                batchwork_position bigint := pg_catalog.setval('pg_temp.batchwork_position', batchwork_first, false);
            begin
                foreach batchwork_record in array batchwork_records loop
                    item := case when pg_catalog.nextval('pg_temp.batchwork_position') > 0
                        then batchwork_record::pg_temp.batchwork_item end;
                    %s
                    %s
                end loop;
                reset role;
                return pg_catalog.currval('pg_temp.batchwork_position') - batchwork_first + 1;
            end;$code$, task.code, pg_catalog.concat(ending, batchwork_private.reset_in_loop(settings)));
    end if;
    if code is not null then
        perform batchwork_private.execute_locally(pg_catalog.format(
            'create function pg_temp.batchwork_span(batchwork_records text[], batchwork_first bigint, '
            'batchwork_until timestamptz) returns integer language plpgsql as %L',
            batchwork_private.compile_program(code, task.params, task.param_types,
                params_from => pg_catalog.format('%L::pg_catalog.jsonb', task.params))));
    end if;
    execute 'create temp sequence batchwork_position minvalue 0 cache 1000';
    perform pg_catalog.setval(pg_catalog.to_regclass('pg_temp.batchwork_position'), 0),
        pg_catalog.pg_stat_force_next_flush();  -- so that tables_made starts from 0
    return pg_catalog.json_build_object('settings', settings::text, 'end', ending);
end $$;

-- The position of the record that a failed span of a SQL body had come to. Null if that says nothing.
create or replace function batchwork_private.failed_position(state batchwork_private.batch_state) returns bigint
language sql volatile
return case when not state.is_chunked and not state.checks_spans and state.move <> 'commit'
    then nullif(currval(to_regclass('pg_temp.batchwork_position')), 0) end;

create or replace function batchwork_private.take_next_chunk(
    inout state batchwork_private.batch_state, out records text[]
)
language plpgsql as $$
declare
    chunk record := batchwork_private.take_chunk(
        state.claim, batchwork_private.next_chunk_after(state), state.reject_limit);
begin
    records := chunk.records;
    state := batchwork_private.begin_chunk(state, chunk.head);
end $$;

-- For a worker that runs the records itself, and reads them with read_records.
create or replace function batchwork_private.take_for_worker(inout state batchwork_private.batch_state)
language plpgsql as $$
begin
    state := (batchwork_private.take_next_chunk(state)).state;
end $$;

-- Carries out a SQL body's `run` moves, taking a chunk first unless it has one. It returns in mid-chunk when
-- its statement_timeout is spent, or to show an atomic batch's progress. The two INFO messages tell the client
-- which notices belong to work that was kept.
create or replace function batchwork_private.run_spans(inout state batchwork_private.batch_state, settings text[])
language plpgsql as $$
declare
    chunk record;
    records text[];
    span text[];
    kept integer;
    failure jsonb;
    context text;
    detail text;
    hint text;
    ignored boolean;
begin
    if state.move = 'run' then
        records := batchwork_private.read_records(state.claim, state.first, state.size);
        state.until := batchwork_private.end_of_slice();
    else
        chunk := batchwork_private.take_next_chunk(state);
        state := chunk.state;
        records := chunk.records;
    end if;
    while state.move = 'run' loop
        span := records[state.processed + 1 : state.processed + state.count];
        if batchwork_private.is_guarded(state) then
            begin
                kept := pg_temp.batchwork_span(span, state.first + state.processed, state.until);
                if state.checks_spans then
                    call batchwork_private.check_deferred();
                end if;
            exception when others or assert_failure or query_canceled then
                get stacked diagnostics
                    context = pg_exception_context, detail = pg_exception_detail, hint = pg_exception_hint;
                kept := 0;
                failure := pg_catalog.jsonb_build_object('sqlstate', sqlstate, 'message', sqlerrm,
                    'detail', nullif(detail, ''), 'hint', nullif(hint, ''), 'context', context);
            end;
        else
            kept := pg_temp.batchwork_span(span, state.first + state.processed, state.until);
            if state.checks_spans then
                call batchwork_private.check_deferred();
            end if;
        end if;
        ignored := kept > 0 and batchwork_private.reset_settings(settings);
        state := batchwork_private.after_span(state, kept, 1,
            case when failure is not null then batchwork_private.failed_position(state) end, failure);
        if failure is null then
            exit when state.move <> 'run';
            raise info sqlstate 'BW100' using message = 'kept';
        else
            raise info sqlstate 'BW101' using message = 'rolled back';
        end if;
        exit when failure ->> 'sqlstate' = '57014' or state.is_atomic and pg_catalog.clock_timestamp() > state.until;
        failure := null;
    end loop;
end $$;

-- What the worker needs to know of a state. It hands `state` back as it is.
create or replace function batchwork_private.describe_move(state batchwork_private.batch_state) returns json
language plpgsql stable as $$
begin
    return pg_catalog.json_build_object(
        'state', state::text, 'move', state.move, 'position', state.first + state.processed, 'count', state.count,
        'done', state.done + state.processed, 'is_guarded', batchwork_private.is_guarded(state),
        'savepoints', case when state.is_atomic then 2000 else batchwork_private.savepoints_left(state) end,
        'checks', state.checks_spans,
        'may_collide', least(state.most, state.most_after_conflict) > 1 and not state.is_atomic,
        'conflicts', state.conflicts, 'makes_way', state.makes_way, 'failure', case state.move
            when 'fail' then state.failure when 'commit' then state.rejected -> 0 end);
end $$;

-- With what only the worker knows, or has learned from keep_batch.
create or replace function batchwork_private.update_state(
    inout state batchwork_private.batch_state, is_chunked boolean, is_shared boolean
)
language plpgsql immutable as $$
begin
    state.is_chunked := coalesce(is_chunked, state.is_chunked);
    state.is_shared := coalesce(is_shared, state.is_shared);
    state.makes_way := false;
end $$;

-- A record as JSON, for its reject. This never fails: what JSON cannot hold is kept as text.
create or replace function batchwork_private.item_as_json(record text) returns jsonb
language plpgsql as $$
declare
    item text;
begin
    execute 'select batchwork_private.exact_json($1::pg_temp.batchwork_item)' into item using record;
    return item::jsonb -> 0;
exception when others then
    return pg_catalog.jsonb_build_object('record', record);
end $$;

-- Completes what a `commit` move covers. Reading a record as JSON uses the item's types, so that part runs
-- as the owner.
create or replace function batchwork_private.complete_records(state batchwork_private.batch_state, warning text)
returns void
language plpgsql as $$
declare
    first bigint;
    records text[];
begin
    if state.rejected <> '[]' then
        first := (state.rejected -> 0 ->> 'position')::bigint;
        records := batchwork_private.read_records(
            state.claim, first, ((state.rejected -> -1 ->> 'position')::bigint - first + 1)::integer);
        select pg_catalog.jsonb_agg(
            reject || pg_catalog.jsonb_build_object('record', record, 'item', batchwork_private.item_as_json(record)))
        into state.rejected
        from pg_catalog.jsonb_array_elements(state.rejected) reject,
            lateral (select records[(reject ->> 'position')::bigint - first + 1]) stored (record);
    end if;
    perform batchwork_private.complete_chunk(state.claim, case when state.done = 0 then coalesce(state.first, 0) end,
        state.done + state.processed, state.rejected, state.confirms, warning);
end $$;

call batchwork_private.expose('prepare_records', 'failed_position', 'take_next_chunk', 'take_for_worker', 'run_spans',
    'describe_move', 'update_state', 'item_as_json', 'complete_records');
