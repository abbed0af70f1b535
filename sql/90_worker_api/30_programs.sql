-- What a worker is told to do for a segment of its claim.

-- The PL/pgSQL of an action that is all SQL. It may read batchwork_params, and set batchwork_outcome
-- and batchwork_row_count.
create or replace function batchwork_private.action_code(
    segment batchwork_private.segment, claim batchwork_private.claims
) returns text
language plpgsql stable as $$
declare
    task_call constant text := 'batchwork_outcome := batchwork_private.%I(batchwork_private.current_task());';
    kind text := (segment.process).kind;
begin
    if segment.action = 'defaults' then
        return format('batchwork_outcome := batchwork_private.compute_defaults(%L, %s, batchwork_params);',
            batchwork_private.defaults_of(segment.run_id, claim.owner_role), (segment.process).id);
    elsif segment.action = 'only_if' then
        return (segment.compiled).condition || $code$
            batchwork_outcome := pg_catalog.jsonb_build_object('met',
                pg_catalog.current_setting('batchwork.value') = '[true]');
        $code$;
    elsif segment.action <> 'execute' then
        return format(task_call, case segment.action when 'list' then 'list_records' else 'validate_task' end);
    elsif not claim.is_test then
        return case when kind = 'sql' then (segment.compiled).code else format(task_call, 'execute_' || kind) end;
    elsif kind = 'check' then
        return format(task_call, 'test_check');
    elsif kind <> 'sql' or segment.outside_transaction then
        return format(task_call, 'only_validate');
    end if;
    return case when (segment.process).items is not null then format(task_call, 'list_records')
        else (segment.compiled).code || ' call batchwork_private.check_deferred();' end;
end $$;

-- A DO block for the step that the session has entered. The worker commits it, with record_outcome.
create or replace function batchwork_private.step_program(code text, columns text) returns text
language sql stable
return format($program$#variable_conflict error
declare batchwork_outcome pg_catalog.jsonb; batchwork_row_count bigint;
    batchwork_params pg_catalog.jsonb := pg_catalog.current_setting('batchwork.params');
begin
%s
    batchwork_outcome := pg_catalog.set_config('batchwork.outcome',
        pg_catalog.jsonb_build_array(batchwork_row_count, batchwork_outcome)::text, true);
end$program$, batchwork_private.with_params(code, columns, 'batchwork_params'));

-- A DO block for several steps, so that their code is compiled once and they cost no round trips. Each
-- has a transaction of its own and a clean session. The INFO message tells the worker whose notices
-- follow. The whole block is one statement, so it uses up no more than a hundredth of a statement_timeout.
create or replace function batchwork_private.loop_program(code text, columns text) returns text
language sql stable
return format($program$#variable_conflict error
declare
    batchwork_segment bigint[] := pg_catalog.current_setting('batchwork.segment');
    batchwork_settings text[] := pg_catalog.current_setting('batchwork.settings');
    batchwork_until timestamptz := pg_catalog.clock_timestamp() + least(batchwork_segment[4] * interval '1 ms',
        nullif(pg_catalog.current_setting('statement_timeout')::interval, '0') / 100);
    batchwork_claim bigint := batchwork_segment[1];
    batchwork_index integer;
    batchwork_entry text;
    batchwork_params pg_catalog.jsonb;
    batchwork_outcome pg_catalog.jsonb;
    batchwork_row_count bigint;
    batchwork_done boolean;
begin
    foreach batchwork_index, batchwork_entry, batchwork_params in array batchwork_private.claimed_steps(
        batchwork_claim, batchwork_segment[2]::integer, batchwork_segment[3]::integer)
    loop
        batchwork_done := batchwork_private.enter_step(batchwork_entry, batchwork_settings);
        raise info sqlstate 'BW103' using message = batchwork_index;
        commit;
%s
        set constraints all immediate;
        batchwork_done := batchwork_private.record_result(
            batchwork_claim, batchwork_index, batchwork_row_count, batchwork_outcome, null, false);
        commit;
        batchwork_done := batchwork_private.reset_session();
        exit when pg_catalog.clock_timestamp() > batchwork_until;
    end loop;
end$program$, batchwork_private.with_params(code, columns, 'batchwork_params'));

-- Names and values in turn.
create or replace function batchwork_private.session_settings(segment batchwork_private.segment, is_test boolean)
returns text[]
language plpgsql stable as $$
declare
    settings text[] := array['TimeZone', segment.time_zone];
    timeout interval := (segment.process).timeout;
    statement_timeout text := coalesce(
        case when segment.action in ('execute', 'records') then (segment.compiled).statement_timeout end,
        case
            -- A test run is one claim, which a timeout of one of its steps must not end.
            when is_test and segment.step_no > 0 and timeout is not null
                then least(ceil(extract(epoch from timeout) * 1000), 2147483647)::text
            when timeout is not null then '0'
        end);
    parent batchwork.processes;
begin
    if statement_timeout is not null then
        settings := settings || array['statement_timeout', statement_timeout];
    end if;
    if (segment.compiled).isolation is not null then
        settings := settings || array['default_transaction_isolation', (segment.compiled).isolation];
    end if;
    if segment.parent_no is not null then
        parent := batchwork_private.parent_group(segment.run_id, segment.parent_no);
        if parent.lock_retries > 0 then
            settings := settings || array['lock_timeout', ceil(extract(epoch from parent.lock_timeout) * 1000)::text];
        end if;
    end if;
    return settings;
end $$;

-- A test run lists its records with the segment's program, and so has no `columns` yet.
create or replace function batchwork_private.describe_batch(
    segment batchwork_private.segment, claim batchwork_private.claims
) returns json
language plpgsql stable as $$
declare
    step batchwork_private.steps := batchwork_private.step_at(segment.run_id, segment.step_no);
    rules record := batchwork_private.batch_rules(step);
    batch batchwork_private.batches :=
        (select own from batchwork_private.batches own where run_id = step.run_id and step_no = step.step_no);
    state batchwork_private.batch_state := jsonb_populate_record(null::batchwork_private.batch_state, '{
        "after": 0, "done": 0, "processed": 0, "rejected": [], "conflicts": 0, "restarts": 0, "locks_counted_for": 0,
        "runs_singly": false, "checks_spans": false, "makes_way": false, "move": "next"}');
begin
    state.claim := claim.id;
    state.is_atomic := rules.atomic;
    state.is_chunked := batchwork_private.is_chunked(segment.process);
    state.is_shared := rules.most_workers > 1;
    state.former_rejects := coalesce(batch.former_rejects, 0);
    state.reject_limit := rules.reject_limit;
    state.timeout_at := case when claim.is_test and step.step_no > 0
        then clock_timestamp() + (segment.process).timeout end;
    state.most_records := least(rules.most_records,
        -- A body that catches errors takes a subtransaction of its own for each record.
        case when not rules.atomic and not state.is_chunked
            and concat((segment.process).body, (segment.process).undo) ~* '\mexception\s+when\M' then 20 end);
    state.most := state.most_records;
    return json_build_object('state', state::text, 'is_atomic', rules.atomic, 'columns', batch.columns);
end $$;

-- `executor` says what runs the steps:
--   program   `program`, a DO block            handler  the handler `name`
--   outside   statements, one by one           kind     the runner's module for kind `name`
--   test      the steps of a test run in turn  sql      the record loop of a batch
create type batchwork_private.instruction as (
    executor text, name text, program text, param_columns text, param_types jsonb, sees_all_params boolean,
    settings text[]
);

create or replace function batchwork_private.instruction_for(
    segment batchwork_private.segment, claim batchwork_private.claims
) returns batchwork_private.instruction
language plpgsql stable as $$
declare
    kind text := coalesce((segment.process).kind, 'report');
    instruction batchwork_private.instruction;
begin
    instruction.settings := batchwork_private.session_settings(segment, claim.is_test);
    instruction.executor := case
        when segment.action = 'test' then 'test'
        when claim.is_test or segment.action not in ('execute', 'records', 'undo') then 'program'
        when kind = 'python' then 'handler'
        when segment.outside_transaction then 'outside'
        when segment.action <> 'execute' then 'sql'
        when kind = 'sql' then 'program'
    end;
    if instruction.executor is null then
        instruction.executor := (
            select case executor when 'runner' then 'kind' else 'program' end
            from batchwork_private.kinds where name = kind);
    end if;
    if instruction.executor = 'program' then
        instruction.program := batchwork_private.action_code(segment, claim);
        instruction.param_columns := segment.param_columns;
    elsif instruction.executor = 'handler' then
        instruction.param_columns := segment.param_columns;
        instruction.param_types := segment.param_types;
        instruction.sees_all_params := batchwork_private.sees_all_params(kind, segment.compiled);
        instruction.name := case segment.action when 'undo' then (segment.process).undo else (segment.process).body end;
    else
        instruction.name := kind;
    end if;
    return instruction;
end $$;

-- Neighbours with the same instruction become one segment, whatever their processes.
create or replace function batchwork_private.describe_segments(
    segments batchwork_private.segment[], claim batchwork_private.claims
) returns json[]
language plpgsql stable as $$
declare
    first batchwork_private.segment := segments[1];
    current batchwork_private.instruction := batchwork_private.instruction_for(first, claim);
    next batchwork_private.instruction;
    last_index integer;
    described json[];
begin
    for number in 2 .. cardinality(segments) + 1 loop
        next := case when number <= cardinality(segments)
            then batchwork_private.instruction_for(segments[number], claim) end;
        continue when next is not distinct from current;
        last_index := coalesce((segments[number]).first_index - 1, claim.size);
        described := array_append(described, json_build_object(
            'first', first.first_index, 'last', last_index, 'run_id', first.run_id, 'step_no', first.step_no,
            'executor', current.executor, 'name', current.name, 'settings', current.settings,
            'time_zone', first.time_zone,
            'prelude', concat(case when first.action in ('execute', 'records') then (first.compiled).prelude end),
            'params', case when current.executor = 'handler' then json_build_object(
                'types', current.param_types, 'columns', current.param_columns, 'sees_all',
                    current.sees_all_params) end,
            'program', case
                when current.executor <> 'program' then null
                when last_index = first.first_index
                    then batchwork_private.step_program(current.program, current.param_columns)
                else batchwork_private.loop_program(current.program, current.param_columns)
            end,
            'batch', case when first.action in ('records', 'undo') or claim.is_test and first.action = 'execute'
                    and (first.process).kind = 'sql' and (first.process).items is not null
                    and not first.outside_transaction
                then batchwork_private.describe_batch(first, claim) end));
        first := segments[number];
        current := next;
    end loop;
    return described;
end $$;
