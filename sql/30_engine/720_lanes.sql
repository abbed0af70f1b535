-- A lane is one worker's turn at a batch. The step stays ready while it has room for another.

-- How a process wants its records handled.
--   atomic  one transaction for all of them       reject_limit  null for no limit
create or replace function batchwork_private.batch_rules(
    step batchwork_private.steps,
    out atomic boolean, out spreads boolean, out keeps_finished boolean, out reject_limit integer,
    out most_records integer, out most_lanes integer
)
language plpgsql stable as $$
declare
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
begin
    keeps_finished := process.transaction_mode = 'rollback' and process.transaction_type = 'async'
        and process.undo is not null;
    atomic := process.transaction_mode = 'rollback' and not keeps_finished and step.action <> 'undo';
    spreads := process.transaction_type = 'async' and not atomic;
    reject_limit := case
        when step.action = 'undo' then null
        when process.transaction_mode = 'continue' then process.max_rejects
        else 0
    end;
    select least(chunk_size, case when process.transaction_type = 'async' then process.pool end)
    into most_records
    from batchwork_private.batches where run_id = step.run_id and step_no = step.step_no;
    most_lanes := case when spreads then coalesce(process.pool / most_records, 10000) else 1 end;
end $$;

create or replace function batchwork_private.count_lanes(step batchwork_private.steps) returns integer
language plpgsql stable as $$
begin
    return (
        select count(*) from batchwork_private.workers
        where run_ids[1] = step.run_id and step_nos[1] = step.step_no and action = step.action);
end $$;

create or replace function batchwork_private.wants_lane(step batchwork_private.steps, lanes integer)
returns boolean
language plpgsql stable as $$
begin
    return (step.stopping is null or step.action = 'undo' and step.outcome is null)
        and lanes < (batchwork_private.batch_rules(step)).most_lanes
        and exists (
            select from batchwork_private.chunks
            where run_id = step.run_id and step_no = step.step_no and finished = (step.action = 'undo')
            offset lanes);
end $$;

create or replace function batchwork_private.is_past_reject_limit(
    of_run bigint, number integer, reject_limit integer
) returns boolean
language plpgsql stable as $$
begin
    if reject_limit is null then
        return false;
    end if;
    return exists (
        select from batchwork_private.rejects where run_id = of_run and step_no = number
        offset reject_limit);
end $$;

-- The rejects of a step in one sentence, as the notes of an attempt. Null if it has none.
create or replace function batchwork_private.describe_rejects(step batchwork_private.steps)
returns jsonb
language sql stable as $$
    select jsonb_build_object('sqlstate', sqlstate, 'message', case
        when count(*) over () = 1 then format('record %s was rejected: %s', position, message)
        else format('%s records were rejected; the first is record %s: %s', count(*) over (), position, message)
    end)
    from batchwork_private.rejects where run_id = step.run_id and step_no = step.step_no
    order by position limit 1
$$;

create or replace function batchwork_private.end_batch_if_complete(step batchwork_private.steps)
returns boolean
language plpgsql as $$
declare
    warning text;
begin
    if exists (
        select from batchwork_private.chunks
        where run_id = step.run_id and step_no = step.step_no and not finished
    ) or batchwork_private.is_past_reject_limit(
        step.run_id, step.step_no, (batchwork_private.batch_rules(step)).reject_limit
    ) then
        return false;
    end if;
    warning := coalesce(batchwork_private.describe_rejects(step) ->> 'message', (
        select batch.warning from batchwork_private.batches batch
        where run_id = step.run_id and step_no = step.step_no));
    perform batchwork_private.end_step(
        step, 'finished', case when warning is null then 'success' else 'warning' end, warning);
    return true;
end $$;

create or replace function batchwork_private.start_undo(step batchwork_private.steps) returns boolean
language plpgsql as $$
begin
    if not exists (
        select from batchwork_private.chunks where run_id = step.run_id and step_no = step.step_no and finished
    ) then
        return false;
    end if;
    update batchwork_private.steps set status = 'running', deadline = null, losses = 0
    where run_id = step.run_id and step_no = step.step_no;
    perform batchwork_private.make_ready(step, 'undo');
    return true;
end $$;

-- Offers another lane, or ends the action once the last lane has left.
create or replace function batchwork_private.continue_batch(step batchwork_private.steps) returns void
language plpgsql as $$
declare
    lanes integer := batchwork_private.count_lanes(step);
    reject_limit integer := (batchwork_private.batch_rules(step)).reject_limit;
    failure jsonb;
begin
    if step.stopping is null
        and batchwork_private.is_past_reject_limit(step.run_id, step.step_no, reject_limit)
    then
        failure := batchwork_private.describe_rejects(step);
        if reject_limit > 0 then
            failure := failure || jsonb_build_object(
                'message', format('past max_rejects (%s): %s', reject_limit, failure ->> 'message'));
        end if;
        perform batchwork_private.mark_failed(step, failure);
        step.stopping := 'failed';
    end if;

    if batchwork_private.wants_lane(step, lanes) then
        if step.ready_at is null then
            perform batchwork_private.make_ready(step, step.action);
        end if;
    elsif lanes > 0 then
        update batchwork_private.steps set ready_at = null
        where run_id = step.run_id and step_no = step.step_no and ready_at is not null;
    elsif step.stopping is null then
        perform batchwork_private.end_batch_if_complete(step);
    else
        update batchwork_private.steps
        set message = message || (
            select case when count(*) > 0 then format('; undo failed for %s of the finished records', count(*))
                else '; the finished records were undone' end
            from batchwork_private.rejects
            where run_id = step.run_id and step_no = step.step_no and record is null)
        where run_id = step.run_id and step_no = step.step_no and action = 'undo' and outcome is null;
        perform batchwork_private.conclude(step.run_id, step.step_no);
    end if;
end $$;

-- `worker` is the lane's row as it was before its claim was cleared.
create or replace function batchwork_private.settle_lane(
    worker batchwork_private.workers, step batchwork_private.steps
) returns void
language plpgsql as $$
begin
    update batchwork_private.batches
    set done = done + worker.items_done, uncommitted = 0, warning = coalesce(warning, worker.warning)
    where run_id = step.run_id and step_no = step.step_no;
    if step.finished_at is not null then
        perform batchwork_private.after_end(step);
        return;
    elsif step.action is distinct from worker.action then
        return;
    end if;
    if worker.items_done <> 0 and step.losses > 0 then
        update batchwork_private.steps set losses = 0
        where run_id = step.run_id and step_no = step.step_no returning * into step;
    end if;
    -- Lanes that are lost together count as one loss: the first moves the attempt on.
    if worker.lost_because is not null and worker.attempt = step.attempts
        and (step.stopping is null or step.action = 'undo')
    then
        perform batchwork_private.lose_attempt(
            step, worker.lost_because, worker.revoked is distinct from 'shutdown');
        step := batchwork_private.lock_step(step.run_id, step.step_no);
    end if;
    perform batchwork_private.continue_batch(step);
end $$;
