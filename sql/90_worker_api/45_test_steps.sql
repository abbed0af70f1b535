-- The work of a test run's steps, as its owner. Rejects come back in the outcome, because whatever
-- this session stores is rolled back.

-- The rejects that this session has stored for its step.
create or replace function batchwork_private.test_rejects() returns jsonb
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select to_jsonb(array(
        select to_jsonb(reject) - 'record'
        from batchwork_private.current_step() step join batchwork_private.rejects reject using (run_id, step_no)
        where step.request_type = 'test' order by position limit batchwork_private.most_test_rejects() + 1))
$$;

-- The outcome of a batch of `total` records, in the form in which step_program leaves one.
create or replace function batchwork_private.test_batch_outcome(total bigint) returns jsonb
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select jsonb_build_array(null, jsonb_build_object('rejects', batchwork_private.test_rejects(), 'items_total', total,
        'items_done', total
            - (select coalesce(sum(size), 0) from batchwork_private.chunks
                where run_id = step.run_id and step_no = step.step_no)
            - (select count(record) from batchwork_private.rejects
                where run_id = step.run_id and step_no = step.step_no)))
    from batchwork_private.current_step() step
$$;

create or replace function batchwork_private.test_check(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    outcome jsonb;
begin
    outcome := batchwork_private.execute_check(task);
    outcome := outcome || pg_catalog.jsonb_build_object(
        'rejects', batchwork_private.test_rejects() - batchwork_private.most_test_rejects());
    raise sqlstate 'BW102';
exception when sqlstate 'BW102' then
    return outcome;
end $$;

create or replace function batchwork_private.only_validate(task batchwork_private.task) returns jsonb
language sql as $$
    select batchwork_private.validate_task(task) || pg_catalog.jsonb_build_object(
        'cause', 'only validated', 'message', 'only validated: ' || case (task.process).kind
            when 'wait' then 'a test does not wait'
            when 'sql' then 'its body runs outside a transaction, and cannot be rolled back'
            else pg_catalog.format('a step of kind %s cannot be rolled back', (task.process).kind) end)
$$;

call batchwork_private.expose('test_rejects', 'test_batch_outcome', 'test_check', 'only_validate');
