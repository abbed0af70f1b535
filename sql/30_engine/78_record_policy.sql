-- The one policy for a batch's records: how many to run next, when to commit, and who is to blame for an
-- error. The loop for SQL bodies and the worker's loop for handlers both carry out its moves, in real runs
-- and in tests. Nothing here reads a message, so it holds in any language.
--
-- A span is the records under one savepoint. A chunked body gets a span in one call.

-- What a worker has learned during its claim, and how far it is with the chunk in hand.
--   move  run: the next `count` records     commit: the `processed` ones     next: take another chunk
--         rollback, and take a chunk again     fail: the step, with `failure`     leave: nothing is left
create type batchwork_private.batch_state as (
    claim bigint,
    is_atomic boolean,  -- one transaction for the whole batch, and so no savepoints
    is_chunked boolean,
    is_shared boolean,  -- other workers may have chunks of it
    reject_limit integer,
    most_records integer,
    former_rejects integer,  -- that are being tried again, and may well fail in a row
    timeout_at timestamptz,  -- of a test run's step, which has no deadline

    most integer,  -- records in a transaction
    span integer,
    passed bigint,  -- records since the last reject; null before the first
    runs_singly boolean,  -- records leave something behind, so each is a span
    checks_spans boolean,  -- for deferred constraints, until the next commit
    guard_after bigint,  -- an atomic batch uses savepoints for the chunk after this position
    conflicts integer,
    most_after_conflict integer,  -- a lower `most`, which grows back
    restarts integer,
    makes_way boolean,  -- its records collide with other workers', so only one should go on
    record_seconds float8,
    locks_counted_for integer,
    count_locks_at timestamptz,

    after bigint,
    done bigint,  -- in an atomic batch's earlier chunks
    first bigint,
    size integer,
    reject_room integer,
    suspects integer,
    confirms boolean,  -- that they are to blame, since a record has passed after them
    processed integer,
    rejected jsonb,
    savepoints integer,
    failing integer,  -- the records up to this one of the chunk hold a failure
    failure jsonb,  -- set once that record is known to be the one
    until timestamptz,
    span_began timestamptz,
    move text,
    count integer
);

create or replace function batchwork_private.is_guarded(state batchwork_private.batch_state) returns boolean
language sql immutable
return not state.is_atomic or state.after is not distinct from state.guard_after;

-- Under 64 in all, with room for those that a record opens itself.
create or replace function batchwork_private.savepoints_left(state batchwork_private.batch_state) returns integer
language sql immutable
return 56 - state.savepoints;

create or replace function batchwork_private.judge_failure(state batchwork_private.batch_state, failure jsonb)
returns text
language sql volatile
return case
    when clock_timestamp() > state.timeout_at then 'step'
    -- No record can be tried alone, and what has run out may have gone to those before it.
    when state.is_atomic and failure ->> 'sqlstate' = '53200' then 'step'
    -- NOWAIT or a short lock_timeout may have met another worker's lock, and trying alone costs little.
    when state.is_shared and failure ->> 'sqlstate' = '55P03'
        and clock_timestamp() < state.span_began + interval '500 ms' then 'passing'
    else batchwork_private.judge_error(failure ->> 'sqlstate')
end;

-- How many records in a row may fail with an unclear error before it counts as the step's. Few, where it
-- names a missing object or right, or where each try is costly.
create or replace function batchwork_private.most_suspects(code text) returns integer
language sql immutable
return case when code ~ '^(42(?!60)|3F|5[357]|BW)' then 10 else 1000 end;

-- For the record after the processed ones, which has failed with `failure`. An unclear error counts
-- against it only if it was alone in its transaction, and only as a suspect until a later record passes.
create or replace function batchwork_private.reject_record(inout state batchwork_private.batch_state)
language plpgsql as $$
declare
    is_unclear boolean := batchwork_private.judge_error(state.failure ->> 'sqlstate') = 'unclear';
    position bigint := state.first + state.processed;
begin
    state.failing := null;
    state.move := null;
    if is_unclear and not state.is_atomic and state.processed > 0 then
        state.failure := null;
        state.span := 1;
        state.move := 'commit';
        return;
    elsif is_unclear
        and state.suspects + 1 - state.former_rejects >= batchwork_private.most_suspects(state.failure ->> 'sqlstate')
    then
        state.failure := state.failure || pg_catalog.jsonb_build_object('message', pg_catalog.format(
            '%s (at record %s and the %s before it)', state.failure ->> 'message', position, state.suspects));
        state.move := 'fail';
        return;
    end if;
    -- Only the first reject's details are kept.
    state.rejected := state.rejected || (
        case when state.rejected = '[]' then state.failure else state.failure - '{context,traceback}'::text[] end
        || pg_catalog.jsonb_build_object(
            'position', position, 'is_suspect', is_unclear and not (state.is_atomic and position > 1)));
    state.failure := null;
    state.processed := state.processed + 1;
    state.reject_room := state.reject_room - 1;
    state.passed := 0;
    state.span := case when is_unclear then 1 else 32 end;
    if is_unclear then
        state.most := state.most_records;
        state.locks_counted_for := 0;
    end if;
    if state.is_atomic then
        state.move := 'rollback';
    elsif is_unclear or state.reject_room < 0 or pg_catalog.jsonb_array_length(state.rejected) >= 100 then
        state.move := 'commit';
    end if;
end $$;

create or replace function batchwork_private.plan_move(inout state batchwork_private.batch_state)
language plpgsql as $$
declare
    rest integer;
begin
    if state.failure is not null and state.failing = state.processed + 1 then
        state := batchwork_private.reject_record(state);
        if state.move is not null then
            return;
        end if;
    end if;
    state.span_began := pg_catalog.clock_timestamp();
    rest := case when state.is_atomic then state.size
        else least(state.size, state.most, state.most_after_conflict) end
        - state.processed;
    if rest <= 0 or not state.is_atomic and state.processed > 0
        and (batchwork_private.savepoints_left(state) <= 0 or state.span_began > state.until)
    then
        state.move := case when state.is_atomic then 'next' else 'commit' end;
        return;
    end if;
    state.move := 'run';
    state.count := least(rest, state.most, case when state.runs_singly then 1 end, case
        when state.failure is not null then state.failing - 1 - state.processed
        when state.failing > state.processed then greatest(1, (state.failing - state.processed) / 2)
        else state.span
    end);
end $$;

-- `chunk` is as from take_chunk.
create or replace function batchwork_private.begin_chunk(
    inout state batchwork_private.batch_state, chunk batchwork_private.chunk_head
)
language plpgsql as $$
begin
    if state.is_atomic and state.move = 'rollback' and state.rejected <> '[]' then
        state.done := 0;
        state.processed := 0;
        state.move := 'commit';
        return;
    end if;
    state.done := case when state.move = 'next' then state.done + state.processed else 0 end;
    if state.move = 'commit' then
        state.conflicts := 0;
        state.checks_spans := false;
        state.most_after_conflict := nullif(least(state.most_after_conflict * 9 / 8 + 1, 1000), 1000);
    end if;
    state.after := batchwork_private.next_chunk_after(state);
    state.first := chunk.first;
    state.size := chunk.size;
    state.reject_room := state.reject_limit - chunk.rejects;
    state.suspects := chunk.suspects;
    state.confirms := false;
    state.processed := 0;
    state.rejected := '[]';
    state.savepoints := 0;
    state.failing := null;
    state.failure := null;
    if chunk.crash is not null then
        state.failing := 1;
        state.failure := pg_catalog.jsonb_build_object('sqlstate', 'BW009', 'message', chunk.crash);
    end if;
    -- The first spans are short, to learn what a record takes and leaves behind.
    state.span := coalesce(state.span, case when state.is_chunked then 32 else 1 end);
    state.until := batchwork_private.end_of_slice();
    if chunk.first is null then
        state.move := case when state.done > 0 then 'commit' else 'leave' end;
    else
        state := batchwork_private.plan_move(state);
    end if;
end $$;

-- A call for a SQL body is one statement, so it must end well within a statement_timeout.
create or replace function batchwork_private.end_of_slice() returns timestamptz
language sql volatile
return clock_timestamp()
    + least(interval '200 ms', nullif(current_setting('statement_timeout')::interval, '0') / 10);

create or replace function batchwork_private.next_chunk_after(state batchwork_private.batch_state) returns bigint
language sql immutable
return case when state.move in ('commit', 'next') and state.first is not null
    then state.first + state.processed - 1 else state.after end;

-- Keeps a transaction's records from filling the server's lock table. Counting is costly, so it is done
-- only for more records than before, and now and then.
create or replace function batchwork_private.limit_locks(inout state batchwork_private.batch_state)
language plpgsql as $$
begin
    state.most := least(state.most, (
        select greatest(1, state.processed * 4::bigint
            * pg_catalog.current_setting('max_locks_per_transaction')::integer / pg_catalog.count(*))
        from pg_catalog.pg_lock_status()
        where pid = pg_catalog.pg_backend_pid() and (locktype = 'advisory' or mode = 'AccessExclusiveLock')
        having pg_catalog.count(*) > 0));
    state.locks_counted_for := greatest(state.locks_counted_for, 2 * state.processed);
    state.count_locks_at := pg_catalog.clock_timestamp() + interval '200 ms';
end $$;

-- For a failure that has spoilt the whole transaction. `failed_at` is the record's position, if known.
create or replace function batchwork_private.after_rollback(
    inout state batchwork_private.batch_state, failed_at bigint, failure jsonb
)
language plpgsql as $$
declare
    most_conflicts constant integer := 100;
    verdict text := batchwork_private.judge_failure(state, failure);
    in_chunk boolean := state.move <> 'commit';
    this_chunk bigint := batchwork_private.next_chunk_after(state);
begin
    state.rejected := '[]';
    state.failure := failure;
    state.move := 'rollback';
    if verdict = 'passing' then
        state.conflicts := state.conflicts + 1;
        -- A commit for each slow record costs little. Quick ones go faster on one worker.
        state.makes_way := state.is_shared and (state.most > 1 and state.record_seconds > 0.002) is not true;
        state.most := case when state.is_shared and not state.makes_way then 1 else state.most end;
        if not state.is_shared then
            state.most_after_conflict := greatest(1, least(state.most_after_conflict, state.most) / 2);
        end if;
        if state.conflicts > most_conflicts then
            state.failure := pg_catalog.jsonb_build_object('message',
                pg_catalog.format('gave up after %s conflicts in a row: %s', most_conflicts, failure ->> 'message'));
            state.move := 'fail';
        end if;
    elsif verdict = 'step' or state.restarts > 4 then
        state.move := 'fail';
    elsif state.is_atomic and verdict = 'record' and failed_at is not null then
        state.first := failed_at;
        state.processed := 0;
        state := batchwork_private.reject_record(state);
    elsif state.is_atomic and in_chunk and this_chunk is distinct from state.guard_after then
        state.guard_after := this_chunk;
        state.restarts := state.restarts + 1;
    elsif not state.checks_spans then
        state.checks_spans := true;
    else
        state.move := 'fail';
    end if;
    state.after := case when state.is_atomic then 0 else state.after end;
end $$;

-- After a span, of which `kept` records stand under `savepoints` savepoints. If it failed, the transaction
-- has been rolled back to just after those.
create or replace function batchwork_private.after_span(
    inout state batchwork_private.batch_state, kept integer, savepoints integer, failed_at bigint, failure jsonb
)
language plpgsql as $$
declare
    verdict text := case when failure is not null then batchwork_private.judge_failure(state, failure) end;
    moment timestamptz := pg_catalog.clock_timestamp();
begin
    if verdict in ('passing', 'step') then
        state := batchwork_private.after_rollback(state, null, failure);
        return;
    elsif moment > state.timeout_at then
        state.failure := '{"sqlstate": "57014", "message": "timed out (its timeout)"}';
        state.move := 'fail';
        return;
    end if;
    if kept > 0 then
        state.processed := state.processed + kept;
        state.savepoints := state.savepoints + savepoints;
        if state.suspects > 0 then
            state.suspects := 0;
            state.confirms := true;
        end if;
        state.passed := state.passed + kept;
        state.span := least(1000,
            case when state.passed is null then 8 * state.span else greatest(32, state.passed / 2) end);
        state.record_seconds :=
            least(state.record_seconds, pg_catalog.date_part('epoch', moment - state.span_began) / kept);
        if (batchwork_private.tables_made() is distinct from 0 or coalesce(failure, state.failure) is not null
            or state.runs_singly or state.is_chunked) and batchwork_private.drop_leftovers() and not state.is_chunked
        then
            state.runs_singly := true;
            -- They may be why the next record failed.
            state.failing := null;
            state.failure := null;
        end if;
        if not state.is_atomic and (state.processed > state.locks_counted_for or moment > state.count_locks_at) then
            state := batchwork_private.limit_locks(state);
        end if;
    end if;
    if failure is not null then
        state.failing := coalesce(failed_at - state.first + 1, state.processed + state.count);
        state.failure := case when failed_at is not null or state.count = 1 then failure end;
        -- The records may just be too many for one call.
        if verdict = 'unclear' and state.failure is null then
            state.most := least(state.most, state.count / 2);
        end if;
    end if;
    state := batchwork_private.plan_move(state);
end $$;

call batchwork_private.expose('is_guarded', 'savepoints_left', 'judge_failure', 'most_suspects',
    'reject_record', 'plan_move', 'begin_chunk', 'end_of_slice', 'next_chunk_after', 'limit_locks',
    'after_rollback', 'after_span');
