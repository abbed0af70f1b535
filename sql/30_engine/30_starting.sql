-- Starting steps.

-- Consecutive steps of a claim that a worker does in the same way. The ids are of the first.
create type batchwork_private.segment as (
    first_index integer, run_id bigint, step_no integer, parent_no integer, action text, process batchwork.processes,
    compiled batchwork_private.compiled, outside_transaction boolean, time_zone text, param_types jsonb,
    param_columns text
);

create type batchwork_private.start as (
    row_id tid, action text, kind text, last_no integer, outside_transaction boolean, timeout interval,
    param_defaults jsonb
);

-- What starting a step comes to. It holds for every step of the same `shape`.
--   course    lock: it must first get its locks. skip. fail: for `problem`. worker, children, sleep: its action
--   is_alone  it shares no claim. SQL and Python steps do, if one transaction does each
create type batchwork_private.start_plan as (
    course text, problem text, action text, is_alone boolean, outside_transaction boolean, timeout interval,
    param_types jsonb, param_columns text, reads_any_param boolean
);

-- Null for a step that is like no other.
create or replace function batchwork_private.shape_of(step batchwork_private.steps) returns text
language sql stable
return case when step.step_no = 0 and step.request_type = any('{manual,scheduled}') and step.conflicts = 0 then
    step.process_id::text || concat(step.status, step.last_action, step.condition_met, step.on_overlap,
        step.holds_locks, step.computed_params is null, step.time_zone) end;

create or replace function batchwork_private.plan_start(
    step batchwork_private.steps, process batchwork.processes, compiled batchwork_private.compiled, problem text
) returns batchwork_private.start_plan
language plpgsql stable as $$
declare
    action text := batchwork_private.next_action(step, process, compiled);
    is_outside boolean := action = any('{execute,records,undo}') and process.kind is not distinct from 'sql'
        and batchwork_private.runs_outside_transaction(step, compiled);
    sees_all boolean := batchwork_private.sees_all_params(process.kind, compiled);
    types jsonb := coalesce(case when sees_all then step.param_types end, '{}') || coalesce(compiled.param_types, '{}');
begin
    if step.step_no > 0 and process.kind = any('{group,call}') and (step.kind = any('{group,call}')) is not true then
        problem := coalesce(problem, format(
            '"%s" became a %s after this run''s steps were fixed: submit the run again', step.path, process.kind));
    elsif action = 'records' and process.items is null and process.id is not null then
        problem := coalesce(problem, format('records of "%s" are left to do, but it has no items any more: '
            'put them back and resume, or submit it anew', step.path));
    elsif is_outside and batchwork_private.is_chunked(process) then
        problem := coalesce(problem, 'a chunked body must run in a transaction: take out the option "chunked"');
    end if;
    return (
        case
            when step.status = 'pending' and (step.done or compiled.disabled_by is not null
                -- Unless an edit that the owner does not trust may be what disabled it.
                and (problem is null or process.editors = '{}' and compiled.inherits_from = '{}')) then 'skip'
            when step.status = 'pending' and not step.holds_locks and batchwork_private.first_lock(step.request_type,
                    step.step_no, step.on_overlap, step.job_id, process.lock_name, coalesce(compiled.needs, '*')
                ) is not null
                then 'lock'
            when problem is not null then 'fail'
            when action = any('{children,sleep}') then action
            else 'worker'
        end,
        problem, action,
        is_outside or action = any('{list,records,undo}') or step.request_type = 'test'
            or (process.kind = any('{sql,python}')) is not true or compiled.prelude is not null,
        is_outside,
        case when action <> all('{undo,test}') and (step.request_type <> 'test' or step.step_no = 0)
            then process.timeout end,
        types,
        case when types = compiled.param_types then compiled.param_columns
            else batchwork_private.param_columns('{}', types) end,
        sees_all and batchwork_private.reads_param(
            case action when 'only_if' then compiled.condition when 'execute' then compiled.code end)
    )::batchwork_private.start_plan;
end $$;

-- What an owner's session keeps of the step that it works on.
create or replace function batchwork_private.step_entry(
    claim bigint, run_id bigint, step_no integer, due_at timestamptz
) returns text
language sql stable
return concat_ws(',', claim, run_id, step_no, btrim(to_json(due_at)::text, '"'));

-- The one transition to `claimed`. A step that was pending begins an attempt. Returns what a
-- handler is called with, as [run_id, step_no, entry, params] for each of its steps.
create or replace function batchwork_private.mark_started(
    starts batchwork_private.start[], claim bigint, runner_name text, pid integer
) returns json
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    inputs json;
begin
    with started as (
        update batchwork_private.steps
        set state = 'claimed', status = 'running', action = start.action, kind = coalesce(start.kind, steps.kind),
            last_action = case when start.action = any('{records,undo}') then 'list' else last_action end,
            claim_id = case when start.action <> all('{records,undo}') then claim end,
            attempts = attempts + (status = 'pending')::integer, wake_at = null,
            started_at = coalesce(started_at, moment),
            retried_at = case when status = 'pending' and attempts > 0 then moment else retried_at end,
            deadline = coalesce(deadline,
                case when start.timeout is not null then moment + coalesce(time_left, start.timeout) end),
            last_no = start.last_no, outside_transaction = start.outside_transaction and request_type <> 'test',
            params = coalesce(start.param_defaults || params, params),
            message = case when stopping is not null then message end,
            runner = case when start.action <> 'children' then runner_name end,
            backend_pid = case when start.action <> all('{children,sleep}') then pid end
        from unnest(starts) start where steps.ctid = start.row_id
        returning run_id, step_no, due_at, params, steps.kind
    )
    select json_agg(case when kind = 'python' then json_build_array(
        run_id, step_no, batchwork_private.step_entry(claim, run_id, step_no, due_at), params::text) end)
    into inputs from started;
    return inputs;
end $$;

-- Starts a locked step that needs no worker, and moves it on.
create or replace function batchwork_private.start_without_worker(
    step batchwork_private.steps, start batchwork_private.start, plan batchwork_private.start_plan,
    process batchwork.processes, runner_name text
) returns void
language plpgsql as $$
begin
    perform batchwork_private.mark_started(array[start], null, runner_name, null);
    if plan.course = 'children' then
        perform batchwork_private.open_group(batchwork_private.step_at(step.run_id, step.step_no));
    elsif plan.course = 'sleep' and step.last_action is distinct from 'sleep' then
        perform batchwork_private.block_steps(array[(step.run_id, step.step_no, 'time',
            batchwork_private.clock() + (process.options ->> 'for')::interval, 'sleep',
            'waiting for ' || (process.options ->> 'for'))::batchwork_private.block]);
    elsif step.last_action = 'list' then
        -- Other workers may have the batch, and it ends when they have let go.
        perform batchwork_private.mark_failed(array[
            (step.run_id, step.step_no, jsonb_build_object('message', plan.problem))::batchwork_private.step_notes]);
        perform batchwork_private.revoke_subtree(step);
        perform batchwork_private.continue_batch(step.run_id, step.step_no);
    else
        perform batchwork_private.end_steps(array[batchwork_private.ending_of(step.run_id, step.step_no, 'finished',
            case when plan.course = 'fail' then 'error' else 'success' end, plan.problem)]);
    end if;
    if plan.timeout is not null then
        perform batchwork_private.wake('batchwork_tick');
    end if;
end $$;

create or replace function batchwork_private.skip_ending(step batchwork_private.steps, disabled_by text)
returns batchwork_private.ending
language sql stable
return case
    when step.done and step.step_no = 0 then
        batchwork_private.ending_of(step.run_id, 0, 'finished', 'success', 'nothing was left to do')
    else batchwork_private.ending_of(step.run_id, step.step_no, 'skipped', null, case
        when step.done then 'already done'
        when disabled_by = step.path then 'disabled'
        else format('disabled, with "%s"', disabled_by) end)
end;

-- Starts ready steps of one owner, which the caller has locked. Those that need a worker become
-- `claim`, which the caller must save if its size is not 0. A step that shares no claim stays ready
-- unless it comes first.
create or replace function batchwork_private.start_steps(
    locked tid[], runner_name text, inout claim batchwork_private.claims, out segments batchwork_private.segment[],
    out inputs json
)
language plpgsql as $$
declare
    most_param_bytes constant integer := 1000000;
    step batchwork_private.steps;
    shape text;
    definition record;
    process batchwork.processes;
    compiled batchwork_private.compiled;
    is_edited boolean := false;
    granted text[];
    excluded text[];
    problem text;
    plan batchwork_private.start_plan;
    start batchwork_private.start;
    columns text;
    index integer := 0;
    size integer := 0;
    param_bytes integer := 0;
    run_ids bigint[];
    step_nos integer[];
    starts batchwork_private.start[];
    skipped batchwork_private.ending[];
    unlocked batchwork_private.step_id[];
begin
    for step in
        select steps.* from unnest(locked) wanted, lateral (
            select * from batchwork_private.steps where ctid = wanted offset 0) steps
    loop
        index := index + 1;
        if (batchwork_private.shape_of(step) = shape) is not true then
            if (step.process_id = process.id) is not true or is_edited then
                is_edited := false;
                select own as process, derived as compiled into definition
                from batchwork.processes own join batchwork_private.compiled derived on derived.process_id = own.id
                where own.id = step.process_id;
                process := definition.process;
                compiled := definition.compiled;
                -- A role's branches cost as much as checking one process, so they pay from the second on.
                if index > 1 and granted is null and claim.owner_role is not null then
                    granted := batchwork_private.role_branches(claim.owner_role, 'run', false);
                    excluded := batchwork_private.role_branches(claim.owner_role, 'run', true);
                end if;
                problem := case
                    when process.editors = '{}' and compiled.inherits_from = '{}' and process.body is not null
                        and process.lock_name is null and step.request_type <> 'test'
                        and process.kind <> 'category' and batchwork_private.covers(process.path, granted, excluded)
                    then null else batchwork_private.start_problem(step, process, claim.owner_role) end;
            end if;
            if step.last_action = 'list' and batchwork_private.batch_process(step, process) <> process then
                exit when size > 0;
                process := batchwork_private.batch_process(step, process);
                compiled := batchwork_private.compile_definition(process);
                is_edited := true;
            end if;
            -- The workers of a batch that is under way check its rights themselves.
            plan := batchwork_private.plan_start(step, process, compiled, case
                when step.last_action is distinct from 'list' or claim.owner_role is null or process.id is null
                    then problem end);
            exit when size > 0 and plan.is_alone;
            if step.step_no = 0 and step.last_no = 0 and process.kind in ('group', 'call')
                and plan.course <> all('{lock,skip,fail}')
            then
                step.last_no := batchwork_private.expand_run(step);
                plan := batchwork_private.plan_start(step, process, compiled, case when step.last_no is null
                    then 'it has more than 100,000 steps, or more than 200 levels of groups and calls' end);
            end if;
            shape := case when not plan.is_alone then batchwork_private.shape_of(step) end;
            columns := null;
        end if;
        if (compiled.required_params <> '{}' or compiled.default_queries <> '[]') is true
            and plan.course <> all('{lock,skip,fail}') and step.last_action is distinct from 'list'
            and batchwork_private.missing_param(step.params, compiled, plan.action) is not null
        then
            plan.course := 'fail';
            plan.problem := format('process "%s" needs a value for parameter "%s"', process.path,
                batchwork_private.missing_param(step.params, compiled, plan.action));
            shape := null;
        end if;
        -- The later steps of a claim get their deadline if one is slow: see split_claim.
        start := (locked[index], plan.action, case when plan.course <> 'fail' then process.kind end,
            coalesce(step.last_no, 0), plan.outside_transaction and plan.course <> 'fail',
            case when size = 0 or plan.course <> 'worker' then plan.timeout end, nullif(compiled.param_defaults, '{}'));

        if plan.course = 'worker' then
            size := size + 1;
            run_ids[size] := step.run_id;
            step_nos[size] := step.step_no;
            starts[size] := start;
            param_bytes := param_bytes + pg_column_size(step.params);
            if columns is null or plan.reads_any_param then
                if plan.reads_any_param then
                    plan.param_columns :=
                        batchwork_private.param_columns(compiled.param_defaults || step.params, plan.param_types);
                end if;
                if columns is distinct from plan.param_columns then
                    columns := plan.param_columns;
                    segments := array_append(segments, (size, step.run_id, step.step_no, step.parent_no, plan.action,
                        process, compiled, plan.outside_transaction, step.time_zone, plan.param_types, columns
                    )::batchwork_private.segment);
                end if;
                if size = 1 then
                    claim.action := plan.action;
                    claim.attempt := step.attempts + (step.status = 'pending')::integer;
                    claim.is_test := step.request_type = 'test';
                end if;
            end if;
            exit when plan.is_alone or param_bytes > most_param_bytes;
        elsif plan.course = 'lock' then
            unlocked := unlocked || (step.run_id, step.step_no)::batchwork_private.step_id;
        else
            -- Ending it may end its group. This is against the lock order, so it must not wait.
            perform from batchwork_private.steps
            where run_id = step.run_id and step_no = 0 for no key update skip locked;
            if found and plan.course = 'skip' then
                skipped := skipped || batchwork_private.skip_ending(step, compiled.disabled_by);
            elsif found then
                perform batchwork_private.start_without_worker(step, start, plan, process, runner_name);
            end if;
        end if;
    end loop;

    claim.size := size;
    claim.run_ids := run_ids;
    claim.step_nos := step_nos;
    if size > 0 then
        inputs := batchwork_private.mark_started(starts, claim.id, runner_name, claim.backend_pids[1]);
    end if;
    if unlocked is not null or skipped is not null then
        perform batchwork_private.enqueue_steps(unlocked), batchwork_private.end_steps(skipped);
    end if;
end $$;
