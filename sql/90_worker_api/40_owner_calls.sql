-- A worker's calls in an owner's session, beside those of the engine's fence and records.

-- Records the result that step_program has left.
create or replace function batchwork_private.record_outcome(claim bigint, step_index integer, notes jsonb)
returns boolean
language plpgsql as $$
declare
    outcome jsonb := pg_catalog.current_setting('batchwork.outcome')::jsonb;
begin
    return batchwork_private.record_result(
        claim, step_index, (outcome ->> 0)::bigint, nullif(outcome -> 1, 'null'), notes, true);
end $$;

-- What to send, one by one, for a body that runs outside a transaction, with or without a record.
create or replace function batchwork_private.statements_to_send(item_columns text, item text) returns text[]
language plpgsql as $$
declare
    task batchwork_private.task := batchwork_private.current_task();
begin
    if item is not null and (task.process).transaction_mode = 'rollback' and (task.process).undo is null then
        perform batchwork_private.fail('BW002',
            'the body runs outside a transaction, so its records cannot be rolled back',
            'Choose another transaction_mode, or give the process an undo.');
    end if;
    return batchwork_private.outside_statements(task.source, task.params, task.param_types, item_columns, item);
end $$;

-- Follows one handler's commit, in the transaction of the next.
create or replace procedure batchwork_private.enter_next_step(entry text, settings text[])
language plpgsql as $$
declare
    ignored boolean := batchwork_private.reset_session() and batchwork_private.enter_step(entry, settings);
begin
end $$;

-- A handler's transaction holds a cursor over this, which a COMMIT would have to run to its end.
create or replace function batchwork_private.refuse_commit() returns boolean
language plpgsql as $$
begin
    return batchwork_private.fail('2D000', 'Batchwork ends this transaction, together with the step''s outcome',
        'Return to commit, raise to roll back, or use a savepoint.');
end $$;

-- What a kind that the runner executes is told about this session's step.
create or replace function batchwork_private.describe_step() returns jsonb
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select jsonb_build_object(
        'path', (task.process).path, 'body', (task.process).body,
        'options', batchwork_private.options_with_defaults(task.process),
        'transaction_mode', (task.process).transaction_mode, 'max_rejects', (task.process).max_rejects,
        'params', task.params, 'param_types', task.param_types)
    from batchwork_private.current_task() task
$$;

call batchwork_private.expose(
    'record_outcome', 'statements_to_send', 'enter_next_step', 'refuse_commit', 'describe_step');
