-- The actions that are all SQL. They run as the owner, and return an outcome for finish_action.

-- The default_sql to evaluate for this session's run. A step that the owner may not run is left
-- out: it fails when its turn comes.
create or replace function batchwork_private.defaults_to_compute()
returns table (process_id integer, name text, type text, default_sql text, param_defaults jsonb, param_types jsonb)
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select compiled.process_id, open.name, open.type, open.default_sql, compiled.param_defaults, compiled.param_types
    from batchwork_private.current_step() run,
        batchwork_private.open_defaults(run) with ordinality open
    join batchwork.processes process using (path)
    join batchwork_private.compiled on compiled.process_id = process.id
    where batchwork_private.refusal(batchwork_private.role_oid(session_user), open.path, open.editors) is null
    order by open.ordinality
$$;

-- Returns the values by process id. One default may use those that come before it by name.
create or replace function batchwork_private.compute_defaults(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    computed jsonb := '{}'::jsonb;
    parameter record;
    own jsonb;
    inherited jsonb;
begin
    for parameter in select * from batchwork_private.defaults_to_compute() loop
        own := coalesce(computed -> parameter.process_id::text, '{}');
        inherited := task.params || coalesce(computed -> (task.process).id::text, '{}');
        continue when inherited ? parameter.name;
        computed := computed || pg_catalog.jsonb_build_object(parameter.process_id,
            own || pg_catalog.jsonb_build_object(parameter.name, batchwork_private.evaluate(
                parameter.default_sql, 'default_sql', parameter.type,
                parameter.param_defaults || own || inherited, task.param_types || parameter.param_types)));
    end loop;
    return pg_catalog.jsonb_build_object('computed', computed);
end $$;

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
