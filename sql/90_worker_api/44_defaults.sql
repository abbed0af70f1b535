-- Evaluates a run's default_sql, once, as the owner.

-- What a step's groups and calls hand down, outermost first.
create or replace function batchwork_private.levels_above(of_run bigint, number integer) returns jsonb
language sql stable as $$
    with recursive above as (
        select step_no, parent_no, process_id from batchwork_private.steps where run_id = of_run and step_no = number
        union all
        select parent.step_no, parent.parent_no, parent.process_id
        from above join batchwork_private.steps parent on parent.run_id = of_run and parent.step_no = above.parent_no
    )
    select coalesce(jsonb_agg(jsonb_build_object(
        'id', process.id, 'step', step_no, 'defaults', param_defaults, 'types', param_types,
        'passes', case when kind = 'call' then nullif(options -> 'params', 'null') end) order by step_no), '[]')
    from above join batchwork_private.compiled using (process_id)
    join batchwork.processes process on process.id = above.process_id
    where step_no < number
$$;

-- The steps of a run that have defaults to compute, in order. An inherited default is computed
-- only where no group hands it down. A step that the owner may not run is left out: it fails when
-- its turn comes.
create or replace function batchwork_private.defaults_of(of_run bigint, owner oid) returns jsonb
language sql stable as $$
    select coalesce(jsonb_agg(jsonb_build_object(
        'id', process.id, 'step', step_no, 'queries', queries, 'defaults', param_defaults, 'types', step.param_types,
        'levels', case when step_no > 0 then batchwork_private.levels_above(of_run, step_no) else '[]' end
    ) order by step_no), '[]')
    from (
        select process_id, step_no, default_queries, param_defaults, compiled.param_types,
            (batchwork_private.step_at(run_id, parent_no)).kind is distinct from 'group' as runs_alone
        from batchwork_private.steps join batchwork_private.compiled using (process_id)
        where run_id = of_run and default_queries <> '[]' and disabled_by is null
    ) step
    join batchwork.processes process on process.id = step.process_id,
    lateral (
        select jsonb_agg(query) from jsonb_array_elements(default_queries) query
        where runs_alone or query -> 'is_inherited' = 'false') own (queries)
    where queries is not null and batchwork_private.run_refusal(owner, process) is null
$$;

-- Returns the values as computed_for reads them. `run_process` is the process of step 0.
create or replace function batchwork_private.compute_defaults(processes jsonb, run_process integer, given jsonb)
returns jsonb
language plpgsql as $$
declare
    computed jsonb := '{}'::jsonb;
    first_inputs jsonb := '{}'::jsonb;
    inputs jsonb;
    stored_as text;
    process jsonb;
    level jsonb;
    query jsonb;
    inherited jsonb;
    types jsonb;
    own jsonb;
    pending jsonb;
begin
    for process_no in 0 .. pg_catalog.jsonb_array_length(processes) - 1 loop
        process := processes -> process_no;
        inherited := given;
        types := '{}';
        for level_no in 0 .. pg_catalog.jsonb_array_length(process -> 'levels') - 1 loop
            level := process -> 'levels' -> level_no;
            inherited := (level -> 'defaults')
                || batchwork_private.computed_for(computed, level ->> 'id', level ->> 'step') || inherited
                || coalesce(nullif(level -> 'passes', 'null'), '{}');
            types := types || (level -> 'types');
        end loop;
        stored_as := process ->> 'id';
        inputs := pg_catalog.jsonb_build_array(inherited, pg_catalog.jsonb_array_length(process -> 'queries'));
        continue when first_inputs -> stored_as = inputs;
        if first_inputs ? stored_as then
            stored_as := stored_as || '/' || (process ->> 'step');
        else
            first_inputs := first_inputs || pg_catalog.jsonb_build_object(stored_as, inputs);
        end if;
        select pg_catalog.jsonb_object_agg(value ->> 'name', value) into pending
        from pg_catalog.jsonb_array_elements(process -> 'queries')
        where not (given || coalesce(computed -> run_process::text, '{}')) ? (value ->> 'name');
        own := '{}';
        while pending <> '{}' loop
            select value into query from pg_catalog.jsonb_each(pending)
            where not pending ?| array(select pg_catalog.jsonb_array_elements_text(value -> 'uses'))
            order by key limit 1;
            if not found then
                perform batchwork_private.fail('BW003', pg_catalog.format(
                    'the default_sql of parameter "%s" depends on itself', pg_catalog.min(name)))
                from pg_catalog.jsonb_object_keys(pending) name;
            end if;
            own := own || pg_catalog.jsonb_build_object(query ->> 'name', batchwork_private.evaluate(
                query ->> 'code', (process -> 'defaults') || own || inherited, types || (process -> 'types')));
            pending := pending - (query ->> 'name');
        end loop;
        if own <> '{}' then
            computed := computed || pg_catalog.jsonb_build_object(stored_as, own);
        end if;
    end loop;
    return pg_catalog.jsonb_build_object('computed', computed);
end $$;

call batchwork_private.expose('compute_defaults');
