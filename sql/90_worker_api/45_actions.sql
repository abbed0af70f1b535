-- The actions that are all SQL. They run as the owner, and return an outcome for finish_action.

create or replace function batchwork_private.perform_task(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    outcome jsonb;
begin
    if task.action = 'execute' and (task.process).kind = 'sql' then
        return batchwork_private.execute_sql(task);
    elsif task.action = 'execute' then
        execute pg_catalog.format('select batchwork_private.%I($1)', 'execute_' || (task.process).kind)
        into outcome using task;
        return outcome;
    elsif task.action = 'list' then
        return batchwork_private.list_records(task);
    elsif task.action = 'defaults' then
        return batchwork_private.compute_defaults(task);
    elsif task.action = 'validate' then
        return batchwork_private.validate_task(task);
    end if;
    return pg_catalog.jsonb_build_object('met',
        batchwork_private.is_true((task.process).only_if, 'only_if', task.params, task.param_types));
end $$;

-- What a kind that the runner executes is told about this session's step.
create or replace function batchwork_private.describe_step() returns jsonb
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select jsonb_build_object(
        'path', (task.process).path, 'body', (task.process).body,
        'options', batchwork_private.options_with_defaults(task.process),
        'transaction_mode', (task.process).transaction_mode, 'max_rejects', (task.process).max_rejects,
        'params', task.params, 'param_types', task.param_types,
        'param_columns', case when task.param_types <> '{}' then
            batchwork_private.param_columns('{}', task.param_types) end)
    from batchwork_private.task_of(batchwork_private.current_step()) task
$$;

-- The same for every attempt at a step, and in the runs that resume it.
create or replace function batchwork_private.step_key(of_worker integer, of_run bigint, number integer)
returns text
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select md5(concat_ws('/', job_id, extract(epoch from due_at), step_no))
    from batchwork_private.own_worker(of_worker), batchwork_private.steps
    where steps.run_id = of_run and steps.step_no = number
$$;

call batchwork_private.expose('perform_task', 'step_key', 'describe_step');
