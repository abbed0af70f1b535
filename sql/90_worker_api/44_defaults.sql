-- Evaluates a run's default_sql, once, as the owner.

-- The names that a default needs, directly or through the other defaults of its process.
create or replace function batchwork_private.default_needs(of_path text, expression text, given jsonb)
returns text[]
language sql stable as $$
    with recursive needed (name) as (
        select batchwork_private.params_in(expression)
        union
        select batchwork_private.params_in(default_sql)
        from needed join batchwork.process_parameters using (name)
        where path = of_path and not given ? name
    )
    select array(select name from needed)
$$;

-- What a step's groups and calls hand down, outermost first.
create or replace function batchwork_private.levels_above(of_run bigint, number integer) returns jsonb
language sql stable as $$
    with recursive above as (
        select step_no, parent_no, process_id from batchwork_private.steps where run_id = of_run and step_no = number
        union all
        select parent.step_no, parent.parent_no, parent.process_id
        from above join batchwork_private.steps parent on parent.run_id = of_run and parent.step_no = above.parent_no
    )
    select jsonb_agg(jsonb_build_object('id', process.id, 'defaults', param_defaults, 'types', param_types,
        'passes', case when kind = 'call' then options -> 'params' end) order by step_no)
    from above join batchwork_private.compiled using (process_id)
    join batchwork.processes process on process.id = above.process_id
    where step_no < number
$$;

-- The defaults of this session's run, each after those that it needs. A step that the owner may not
-- run is left out: it fails when its turn comes.
create or replace function batchwork_private.defaults_to_compute()
returns table (
    process_id integer, name text, type text, default_sql text, param_defaults jsonb, param_types jsonb,
    levels jsonb, circular boolean)
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select compiled.process_id, open.name, open.type, open.default_sql, compiled.param_defaults, compiled.param_types,
        batchwork_private.levels_above(run.run_id, open.step_no), open.name = any(used)
    from batchwork_private.current_step() run,
        batchwork_private.open_defaults(run) open
    join batchwork.processes process using (path)
    join batchwork_private.compiled on compiled.process_id = process.id,
        batchwork_private.default_needs(open.path, open.default_sql, run.params) used
    where batchwork_private.refusal(batchwork_private.role_oid(session_user), open.path, open.editors) is null
    order by open.step_no, cardinality(used), open.name
$$;

-- Returns the values by process id.
create or replace function batchwork_private.compute_defaults(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    computed jsonb := '{}'::jsonb;
    parameter record;
    level jsonb;
    own jsonb;
    inherited jsonb;
    types jsonb;
begin
    for parameter in select * from batchwork_private.defaults_to_compute() loop
        continue when (task.params || coalesce(computed -> (task.process).id::text, '{}')) ? parameter.name;
        if parameter.circular then
            perform batchwork_private.fail('BW003',
                pg_catalog.format('the default_sql of parameter "%s" depends on itself', parameter.name));
        end if;
        inherited := task.params;
        types := task.param_types;
        for level in select pg_catalog.jsonb_array_elements(parameter.levels) loop
            inherited := (level -> 'defaults') || coalesce(computed -> (level ->> 'id'), '{}') || inherited
                || coalesce(nullif(level -> 'passes', 'null'), '{}');
            types := types || (level -> 'types');
        end loop;
        own := coalesce(computed -> parameter.process_id::text, '{}');
        computed := computed || pg_catalog.jsonb_build_object(parameter.process_id,
            own || pg_catalog.jsonb_build_object(parameter.name, batchwork_private.evaluate(
                parameter.default_sql, 'default_sql', parameter.type,
                parameter.param_defaults || own || inherited, types || parameter.param_types)));
    end loop;
    return pg_catalog.jsonb_build_object('computed', computed);
end $$;

call batchwork_private.expose('compute_defaults', 'defaults_to_compute');
