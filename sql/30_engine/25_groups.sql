-- How a group, or a call, runs its children and gets its result.

-- Fixes a run's steps: the tree below its process as it is now, depth first, so that step_no..last_no
-- is a subtree. Returns the last number, or null if the tree is past a limit.
create or replace function batchwork_private.expand_run(run batchwork_private.steps)
returns integer
language plpgsql set enable_hashjoin = on as $$
declare
    most constant integer := 100000;
    total integer;
begin
    with recursive tree as (
        select id, path, kind, case when kind = 'call' then body end as callee,
            '{}'::integer[] as sort_key
        from batchwork.processes where id = run.process_id
        union all
        select child.id, coalesce(child.path, tree.callee collate "C"), child.kind,
            case when child.kind = 'call' then child.body end,
            tree.sort_key || array[coalesce(child.position, 0), coalesce(child.id, 0)]
        from tree left join lateral batchwork_private.children(tree.id, tree.kind, tree.callee) child on true
        where (child.id is not null or tree.kind = 'call') and tree.kind in ('group', 'call')
            and cardinality(tree.sort_key) <= 400
    ), numbered as (
        select *, row_number() over (order by sort_key) - 1 as step_no, count(*) over () as steps,
            max(cardinality(sort_key)) over () as deepest
        from (select * from tree limit most + 1) limited
    ), spans as (
        select sort_key[:depth] as sort_key, min(step_no) as first_no, max(step_no) as last_no
        from numbered, generate_series(0, cardinality(sort_key), 2) depth
        group by 1
    ), inserted as (
        insert into batchwork_private.steps (
            run_id, step_no, parent_no, last_no, process_id, path, kind, owner_id, job_id, due_at,
            priority, request_type, time_zone, state, waits_for)
        select run.run_id, node.step_no, parent.first_no, own.last_no, node.id, node.path, node.kind,
            run.owner_id, run.job_id, run.due_at, run.priority, run.request_type, run.time_zone, 'blocked', 'turn'
        from numbered node
        join spans own using (sort_key)
        join spans parent on parent.sort_key = node.sort_key[:cardinality(node.sort_key) - 2]
        where node.step_no > 0 and node.steps <= most and node.deepest <= 400
    )
    select case when steps <= most and deepest <= 400 then steps - 1 end into total from numbered limit 1;
    return total;
end $$;

-- A step's share of its run's computed_params. They are kept by process, and by step only where a second
-- call of a process passes other values.
create or replace function batchwork_private.computed_for(computed jsonb, process_id text, step_no text) returns jsonb
language sql immutable
return coalesce(computed -> (process_id || '/' || step_no), computed -> process_id, '{}');

-- Gives the children from `first_no` to `final_no` their turn, with the parent's parameters and types.
create or replace function batchwork_private.release_children(
    parent batchwork_private.steps, process batchwork.processes, first_no integer, final_no integer
) returns void
language plpgsql as $$
declare
    passed jsonb := parent.params || coalesce(nullif(process.options -> 'params', 'null'), '{}');
    computed jsonb := (batchwork_private.step_at(parent.run_id, 0)).computed_params;
    types jsonb := coalesce(parent.param_types, '{}')
        || (select param_types from batchwork_private.compiled where process_id = process.id);
    children batchwork_private.step_id[];
begin
    with handed as (
        update batchwork_private.steps
        -- A resumed step already holds the values that it had before.
        set params = batchwork_private.computed_for(computed, process_id::text, step_no::text) || passed || params,
            param_types = nullif(types, '{}')
        where run_id = parent.run_id and step_no between first_no and final_no
            and parent_no = parent.step_no and waits_for = 'turn'
        returning run_id, step_no
    )
    select array_agg((run_id, step_no)::batchwork_private.step_id) into children from handed;
    perform batchwork_private.enqueue_steps(children);
end $$;

create or replace function batchwork_private.open_group(parent batchwork_private.steps) returns void
language plpgsql as $$
declare
    process batchwork.processes := (select p from batchwork.processes p where id = parent.process_id);
    -- A test run takes parallel children one by one.
    is_parallel boolean := process.parallel and parent.request_type <> 'test';
begin
    if parent.last_no = parent.step_no then
        perform batchwork_private.end_steps(array[
            batchwork_private.ending_of(parent.run_id, parent.step_no, 'finished', 'success', 'it has no steps')]);
        return;
    end if;
    perform batchwork_private.block_steps(array[(parent.run_id, parent.step_no, 'children', null,
        case when is_parallel then 'parallel' else 'serial' end, null)::batchwork_private.block]);
    perform batchwork_private.release_children(parent, process, parent.step_no + 1,
        case when is_parallel then parent.last_no else parent.step_no + 1 end);
end $$;

-- The result is the worst of the children's, each mapped by the group's settings.
create or replace function batchwork_private.group_ending(parent batchwork_private.steps, process batchwork.processes)
returns batchwork_private.ending
language plpgsql stable as $$
declare
    worst record;
begin
    select mapped.result, case when child.cause = 'child' then child.message
        else format('"%s": %s', child.path, coalesce(child.message, child.result)) end as message
    into worst
    from batchwork_private.steps child,
    lateral (values (case child.result
        when 'error' then coalesce(process.result_on_error, 'error')
        else coalesce(process.result_on_warning, 'warning')
    end)) mapped (result)
    where child.run_id = parent.run_id and child.step_no > parent.step_no
        and child.step_no <= parent.last_no and child.parent_no = parent.step_no and child.result <> 'success'
    order by array_position('{error,warning,success}', mapped.result), child.step_no
    limit 1;
    return batchwork_private.ending_of(parent.run_id, parent.step_no, 'finished', coalesce(worst.result, 'success'),
        worst.message, case when found then 'child' end);
end $$;

create or replace function batchwork_private.has_open_steps(parent batchwork_private.steps) returns boolean
language plpgsql stable as $$
begin
    -- Backwards, because steps end roughly in order.
    return (
        select true from batchwork_private.steps
        where run_id = parent.run_id and step_no > parent.step_no and step_no <= parent.last_no and state <> 'ended'
        order by step_no desc limit 1
    ) is not null;
end $$;

-- After these steps have ended: starts their next siblings, or ends their groups.
create or replace function batchwork_private.advance_groups(children batchwork_private.step_id[]) returns void
language plpgsql as $$
declare
    child record;
    parent batchwork_private.steps;
    process batchwork.processes;
    endings batchwork_private.ending[];
    stopped batchwork_private.step_id[];
begin
    for child in
        select distinct on (run_id, parent_no) run_id, parent_no, last_no, result
        from batchwork_private.steps_in(children) order by run_id, parent_no, step_no desc
    loop
        parent := batchwork_private.step_at(child.run_id, child.parent_no);
        continue when parent.waits_for is distinct from 'children'
            or (parent.action = 'parallel' or parent.stopping is not null) and batchwork_private.has_open_steps(parent);
        select * into process from batchwork.processes where id = parent.process_id;
        if parent.stopping is not null then
            stopped := stopped || (parent.run_id, parent.step_no)::batchwork_private.step_id;
        elsif parent.action = 'serial' and child.last_no < parent.last_no and (process.parallel or case child.result
            when 'error' then process.continue_on_error
            when 'warning' then process.continue_on_warning
            else true
        end) then
            perform batchwork_private.release_children(parent, process, child.last_no + 1, child.last_no + 1);
        else
            endings := endings || batchwork_private.group_ending(parent, process);
        end if;
    end loop;
    perform batchwork_private.end_steps(endings), batchwork_private.resolve_stopped(stopped);
end $$;

-- The group whose lock settings apply to a step. A call stands for what it calls.
create or replace function batchwork_private.parent_group(of_run bigint, parent_no integer)
returns batchwork.processes
language plpgsql stable as $$
declare
    parent batchwork_private.steps := batchwork_private.step_at(of_run, parent_no);
begin
    while parent.kind = 'call' loop
        parent := batchwork_private.step_at(of_run, parent.parent_no);
    end loop;
    return (select process from batchwork.processes process where id = parent.process_id);
end $$;

call batchwork_private.expose('computed_for');
