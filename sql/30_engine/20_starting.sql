-- Starting an attempt, and choosing its next action:
--   defaults, only_if, validate   a worker evaluates these first, as the owner
--   children, sleep               need no worker
--   list, records, undo           a record batch
--   test                          a whole test run
--   execute                       everything else

-- Fixes a run's steps: the tree below its process as it is now, depth first.
create or replace function batchwork_private.expand_run(run batchwork_private.steps)
returns integer
language plpgsql set enable_hashjoin = on as $$
declare
    most constant integer := 100000;
    total integer;
begin
    with recursive tree as (
        select id, path, kind, case when kind = 'call' then body end as callee,
            '{}'::integer[] as place
        from batchwork.processes where id = run.process_id
        union all
        select child.id, coalesce(child.path, tree.callee collate "C"), child.kind,
            case when child.kind = 'call' then child.body end,
            tree.place || array[coalesce(child.position, 0), coalesce(child.id, 0)]
        from tree left join lateral batchwork_private.children(tree.id, tree.kind, tree.callee) child on true
        where (child.id is not null or tree.kind = 'call') and tree.kind in ('group', 'call')
            and cardinality(tree.place) <= 400
    ), numbered as (
        select *, row_number() over (order by place) - 1 as step_no, count(*) over () as steps,
            max(cardinality(place)) over () as deepest
        from (select * from tree limit most + 1) limited
    ), spans as (
        select place[:depth] as place, min(step_no) as first_no, max(step_no) as last_no
        from numbered, generate_series(0, cardinality(place), 2) depth
        group by 1
    ), inserted as (
        insert into batchwork_private.steps (
            run_id, step_no, parent_no, last_no, process_id, path, kind, owner_id, job_id, due_at,
            priority, request_type, time_zone)
        select run.run_id, node.step_no, parent.first_no, own.last_no, node.id, node.path, node.kind,
            run.owner_id, run.job_id, run.due_at, run.priority, run.request_type, run.time_zone
        from numbered node
        join spans own using (place)
        join spans parent on parent.place = node.place[:cardinality(node.place) - 2]
        where node.step_no > 0 and node.steps <= most and node.deepest <= 400
    )
    select case when steps <= most and deepest <= 400 then steps - 1 end into total from numbered limit 1;
    return total;
end $$;

create or replace function batchwork_private.start_problem(
    step batchwork_private.steps, process batchwork.processes, owner oid
) returns text
language plpgsql stable as $$
begin
    if owner is null then
        return (
            select format('its owner no longer exists: role "%s"', name)
            from batchwork_private.roles where id = step.owner_id);
    elsif process.id is null then
        return format('process "%s" does not exist', step.path);
    elsif process.kind = 'category' then
        return format('"%s" is a category, which cannot run', step.path);
    elsif process.body is null then
        return coalesce(batchwork_private.refusal(owner, process.path, process.editors), (
            select format('its body is empty, and should be %s', body)
            from batchwork_private.kinds where name = process.kind and body is not null));
    end if;
    return batchwork_private.refusal(owner, process.path, process.editors);
end $$;

create or replace function batchwork_private.start_step(step batchwork_private.steps, owner oid)
returns void
language plpgsql as $$
declare
    process batchwork.processes;
    problem text;
    moment timestamptz := batchwork_private.clock();
begin
    select * into process from batchwork.processes where id = step.process_id;
    if step.step_no < 0 then
        perform batchwork_private.start_report(step);
        return;
    elsif step.done and step.step_no = 0 then
        perform batchwork_private.end_step(step, 'finished', 'success', 'nothing was left to do');
        return;
    elsif step.done or not process.enabled then
        perform batchwork_private.end_step(
            step, 'skipped', null, case when step.done then 'already done' else 'disabled' end);
        return;
    end if;
    problem := batchwork_private.start_problem(step, process, owner);
    if problem is null and not batchwork_private.take_locks(step, process) then
        return;
    end if;
    if problem is null and step.step_no = 0 and step.last_no = 0 and process.kind in ('group', 'call') then
        step.last_no := batchwork_private.expand_run(step);
        if step.last_no is null then
            problem := 'it has more than 100,000 steps, or more than 200 levels of groups and calls';
        end if;
    end if;

    update batchwork_private.steps
    set status = 'running', attempts = attempts + 1, last_no = coalesce(step.last_no, step_no),
        started_at = coalesce(started_at, moment), retried_at = case when attempts > 0 then moment end,
        deadline = moment + process.timeout, kind = coalesce(process.kind, kind), ready_at = null,
        runner = null, backend_pid = null, message = null,
        params = coalesce(
            (select param_defaults from batchwork_private.compiled where process_id = process.id),
            '{}') || params
    where run_id = step.run_id and step_no = step.step_no
    returning * into step;
    if problem is not null then
        perform batchwork_private.end_step(step, 'finished', 'error', problem);
        return;
    end if;
    if process.timeout is not null then
        perform batchwork_private.wake('batchwork_tick');
    end if;
    perform batchwork_private.proceed(step, null);
end $$;

-- The default_sql parameters of a run that nobody has given a value, each with its first step.
create or replace function batchwork_private.open_defaults(run batchwork_private.steps)
returns table (path text, name text, type text, default_sql text, editors integer[], step_no integer)
language sql stable as $$
    select parameter.path, parameter.name, parameter.type, parameter.default_sql, process.editors, min(step.step_no)
    from batchwork_private.steps step
    join batchwork.processes process on process.id = step.process_id and process.enabled
    join batchwork.process_parameters parameter on parameter.path = process.path
    where step.run_id = run.run_id and parameter.default_sql is not null
        and not run.params ? parameter.name
    group by parameter.path, parameter.name, process.editors
$$;

create or replace function batchwork_private.proceed(step batchwork_private.steps, completed text)
returns void
language plpgsql as $$
declare
    process batchwork.processes;
    missing text;
begin
    select * into process from batchwork.processes where id = step.process_id;
    if step.request_type = 'test' then
        perform batchwork_private.make_ready(step, 'test');
        return;
    elsif step.step_no = 0 and step.computed_params is null
        and exists (select from batchwork_private.open_defaults(step))
    then
        perform batchwork_private.make_ready(step, 'defaults');
        return;
    end if;
    select name into missing from batchwork.process_parameters
    where path = process.path and required and coalesce(step.params -> name, 'null') = 'null';

    if missing is not null then
        perform batchwork_private.end_step(step, 'finished', 'error',
            format('process "%s" needs a value for parameter "%s"', process.path, missing));
    elsif process.only_if is not null and not step.condition_met then
        perform batchwork_private.make_ready(step, 'only_if');
    elsif process.validate_first and completed is distinct from 'validate' then
        perform batchwork_private.make_ready(step, 'validate');
    elsif step.kind in ('group', 'call') then
        perform batchwork_private.start_children(step, process);
    elsif step.kind = 'wait' and process.body is null then
        perform batchwork_private.put_to_sleep(step, 'sleep', (process.options ->> 'for')::interval,
            'waiting for ' || (process.options ->> 'for'));
    elsif exists (
        select from batchwork_private.batches
        where run_id = step.run_id and step_no = step.step_no and columns is not null
    ) then
        step.action := 'records';
        perform batchwork_private.continue_batch(step);
    else
        perform batchwork_private.make_ready(
            step, case when process.items is null then 'execute' else 'list' end);
    end if;
end $$;

-- Acts on what a worker committed for an action that does not end the step by itself.
create or replace function batchwork_private.apply_outcome(step batchwork_private.steps) returns void
language plpgsql as $$
begin
    if step.outcome ? 'error' then
        perform batchwork_private.mark_failed(step,
            jsonb_build_object('message', step.outcome -> 'error', 'sqlstate', step.outcome -> 'sqlstate'));
        perform batchwork_private.conclude(step.run_id, step.step_no);
    elsif step.outcome ? 'again' then
        perform batchwork_private.put_to_sleep(step, 'execute',
            greatest((batchwork_private.options_with_defaults(process) ->> 'every')::interval, '10 ms'),
            'waiting for its query to be true')
        from (select) always left join batchwork.processes process on process.id = step.process_id;
    elsif step.outcome @> '{"met": false}' then
        step.done := true;
        perform batchwork_private.end_step(step, 'skipped', null, 'only_if was not true');
    else
        update batchwork_private.steps
        set claim_id = null, outcome = null, condition_met = condition_met or action = 'only_if',
            computed_params = coalesce(step.outcome -> 'computed', computed_params),
            params = coalesce(step.outcome -> 'computed' -> process_id::text, '{}') || params
        where run_id = step.run_id and step_no = step.step_no
        returning * into step;
        perform batchwork_private.proceed(step, step.action);
    end if;
end $$;
