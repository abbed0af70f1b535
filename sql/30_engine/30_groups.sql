-- How a group, or a call, runs its children and judges them.

-- Makes children ready, handing down the parent's parameters and their types.
create or replace function batchwork_private.activate_children(
    parent batchwork_private.steps, process batchwork.processes, first_no integer, final_no integer
) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    passed jsonb := parent.params || coalesce(nullif(process.options -> 'params', 'null'), '{}');
    computed jsonb := (
        select computed_params from batchwork_private.steps where run_id = parent.run_id and step_no = 0);
    types jsonb := coalesce(parent.param_types, '{}')
        || (select param_types from batchwork_private.compiled where process_id = process.id);
begin
    update batchwork_private.steps
    set ready_at = moment,
        needs = case when done then '*' else batchwork_private.need_of(process_id) end,
        -- A resumed step already holds the values that it had before.
        params = coalesce(computed -> process_id::text, '{}') || passed || params,
        param_types = nullif(types, '{}')
    where run_id = parent.run_id and step_no between first_no and final_no
        and parent_no = parent.step_no and status = 'pending' and attempts = 0
        and ready_at is null and wake_at is null;
    if found then
        perform batchwork_private.wake('batchwork_work');
    end if;
end $$;

create or replace function batchwork_private.start_children(
    parent batchwork_private.steps, process batchwork.processes
) returns void
language plpgsql as $$
begin
    if parent.last_no = parent.step_no then
        perform batchwork_private.end_step(parent, 'finished', 'success', 'it has no steps');
        return;
    end if;
    update batchwork_private.steps set action = case when process.parallel then 'parallel' else 'serial' end
    where run_id = parent.run_id and step_no = parent.step_no;
    perform batchwork_private.activate_children(parent, process, parent.step_no + 1,
        case when process.parallel then parent.last_no else parent.step_no + 1 end);
end $$;

-- The result is the worst of the children's, each mapped by the group's settings.
create or replace function batchwork_private.end_group(
    parent batchwork_private.steps, process batchwork.processes
) returns void
language plpgsql as $$
declare
    worst record;
begin
    select mapped.result,
        case when child.last_no > child.step_no and child.message like '"%' then child.message
            else format('"%s": %s', child.path, coalesce(child.message, child.result)) end as message
    into worst
    from batchwork_private.steps child,
    lateral (values (case child.result
        when 'error' then coalesce(process.result_on_error, 'error')
        else coalesce(process.result_on_warning, 'warning')
    end)) mapped (result)
    where child.run_id = parent.run_id and child.step_no > parent.step_no
        and child.step_no <= parent.last_no and child.parent_no = parent.step_no
        and child.result <> 'success'
    order by array_position('{error,warning,success}', mapped.result), child.step_no
    limit 1;
    perform batchwork_private.end_step(
        parent, 'finished', coalesce(worst.result, 'success'), worst.message);
end $$;

create or replace function batchwork_private.has_open_steps(parent batchwork_private.steps)
returns boolean
language plpgsql stable as $$
begin
    -- Backwards, because steps end roughly in order.
    return (
        select true from batchwork_private.steps
        where run_id = parent.run_id and step_no > parent.step_no and step_no <= parent.last_no
            and finished_at is null
        order by step_no desc limit 1
    ) is not null;
end $$;

create or replace function batchwork_private.advance_group(child batchwork_private.steps)
returns void
language plpgsql as $$
declare
    parent batchwork_private.steps;
    process batchwork.processes;
begin
    select * into parent from batchwork_private.steps
    where run_id = child.run_id and step_no = child.parent_no and finished_at is null;
    if not found then
        return;
    elsif parent.stopping is not null then
        perform batchwork_private.conclude(parent.run_id, parent.step_no);
        return;
    end if;
    select * into process from batchwork.processes where id = parent.process_id;
    if parent.action = 'parallel' then
        if not batchwork_private.has_open_steps(parent) then
            perform batchwork_private.end_group(parent, process);
        end if;
    -- A test run takes parallel children one by one.
    elsif child.last_no < parent.last_no and (process.parallel and parent.request_type = 'test' or case child.result
        when 'error' then process.continue_on_error
        when 'warning' then process.continue_on_warning
        else true
    end) then
        perform batchwork_private.activate_children(parent, process, child.last_no + 1, child.last_no + 1);
    else
        perform batchwork_private.end_group(parent, process);
    end if;
end $$;

-- The group whose lock settings judge a step. A call stands for what it calls.
create or replace function batchwork_private.judging_group(step batchwork_private.steps)
returns batchwork.processes
language plpgsql stable as $$
begin
    loop
        select * into step from batchwork_private.steps
        where run_id = step.run_id and step_no = step.parent_no;
        exit when step.kind is distinct from 'call';
    end loop;
    return (select process from batchwork.processes process where id = step.process_id);
end $$;
