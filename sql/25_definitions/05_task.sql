-- What an owner's session is told about the step in hand.
create type batchwork_private.task as (
    run_id bigint,
    step_no integer,
    process batchwork.processes,
    source text,  -- its body, or its undo
    code text,  -- that as PL/pgSQL, if it is SQL and runs in a transaction
    params jsonb,
    param_types jsonb
);
