-- What an owner's session is told about the step in hand.
create type batchwork_private.task as (
    run_id bigint,
    step_no integer,
    action text,
    process batchwork.processes,
    code text,
    outside_transaction boolean,
    params jsonb,
    param_types jsonb
);
