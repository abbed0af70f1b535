-- A batch is one step that several workers can have at once, each under a claim of its own. The step
-- stays ready while it has room for another.

create or replace function batchwork_private.most_test_rejects() returns integer
language sql immutable
return 100000;

-- How a process wants its records handled.
--   atomic  one transaction for all of them       reject_limit  null for no limit
create or replace function batchwork_private.batch_rules(
    step batchwork_private.steps,
    out atomic boolean, out spreads boolean, out keeps_finished boolean, out reject_limit integer,
    out most_records integer, out most_workers integer
)
language plpgsql stable as $$
declare
    process batchwork.processes :=
        batchwork_private.batch_process(step, (select p from batchwork.processes p where id = step.process_id));
    is_test boolean := step.request_type = 'test';
    batch batchwork_private.batches;
begin
    select * into batch from batchwork_private.batches where run_id = step.run_id and step_no = step.step_no;
    keeps_finished := process.transaction_mode = 'rollback' and process.undo is not null and not is_test
        and (process.transaction_type = 'async' or step.outside_transaction);
    atomic := process.transaction_mode = 'rollback' and not keeps_finished and step.action <> 'undo';
    -- A body that commits by itself cannot keep its chunk locked against other workers.
    spreads := process.transaction_type = 'async' and not atomic and not step.outside_transaction and not is_test;
    reject_limit := case
        when step.action = 'undo' then null
        when process.transaction_mode = 'continue'
            then least(process.max_rejects, case when is_test then batchwork_private.most_test_rejects() end)
        else 0
    end;
    most_records := least(1000, batch.chunk_size, case when step.outside_transaction then 1
        when process.transaction_type = 'async' then process.pool end);
    most_workers := case when not spreads or batch.narrowed_until > batchwork_private.clock() then 1
        else coalesce(process.pool / most_records, 10000) end;
end $$;

create or replace function batchwork_private.count_batch_workers(step batchwork_private.steps) returns integer
language plpgsql stable as $$
begin
    return (
        select count(*) from batchwork_private.claims
        where action in ('records', 'undo') and run_ids[1] = step.run_id and step_nos[1] = step.step_no
            and action = step.action and not recovered);
end $$;

-- False if the step has no finished records to undo.
create or replace function batchwork_private.start_undo(step batchwork_private.steps) returns boolean
language plpgsql as $$
begin
    update batchwork_private.steps set status = 'running', action = 'undo', last_action = 'list', losses = 0
    where run_id = step.run_id and step_no = step.step_no and exists (
        select from batchwork_private.chunks where run_id = step.run_id and step_no = step.step_no and finished);
    if not found then
        return false;
    end if;
    perform batchwork_private.enqueue_steps(array[(step.run_id, step.step_no)::batchwork_private.step_id]);
    return true;
end $$;

-- Keeps a batch in the queue for as long as it has work for one more worker, and says whether it has.
-- It joins at the back, so that it makes way for other work. If that leaves it no worker, wake_steps soon
-- gives it its place again.
create or replace function batchwork_private.offer_batch(step batchwork_private.steps) returns boolean
language plpgsql as $$
declare
    workers integer := batchwork_private.count_batch_workers(step);
    wants_more boolean := workers < (batchwork_private.batch_rules(step)).most_workers
        and (step.stopping is null or step.action = 'undo' and not (
            select undo_abandoned from batchwork_private.batches where run_id = step.run_id and step_no = step.step_no))
        and exists (
            select from batchwork_private.chunks
            where run_id = step.run_id and step_no = step.step_no and finished = (step.action = 'undo')
            offset workers);
begin
    if wants_more and (step.state <> 'ready' or workers = 0) then
        perform batchwork_private.enqueue_steps(
            array[(step.run_id, step.step_no)::batchwork_private.step_id], to_back => true);
        if workers = 0 then
            update batchwork_private.steps set wake_at = batchwork_private.clock() + interval '500 ms'
            where run_id = step.run_id and step_no = step.step_no;
            perform batchwork_private.wake('batchwork_tick');
        end if;
    elsif not wants_more and step.state = 'ready' then
        update batchwork_private.steps set state = 'claimed', wake_at = null
        where run_id = step.run_id and step_no = step.step_no;
    end if;
    return wants_more;
end $$;

-- Stops a locked batch that is past its limit, offers it to another worker, or ends its action once
-- the last worker has left.
create or replace function batchwork_private.continue_batch(of_run bigint, number integer) returns void
language plpgsql as $$
declare
    step batchwork_private.steps := batchwork_private.step_at(of_run, number);
    failure jsonb := case when step.stopping is null then batchwork_private.batch_failure(step) end;
begin
    if failure is not null then
        perform batchwork_private.resolve_suspects(step, not failure ? 'is_unproven');
        perform batchwork_private.mark_failed(array[(of_run, number, failure)::batchwork_private.step_notes]);
        step.stopping := 'failed';
    end if;

    if batchwork_private.offer_batch(step) or batchwork_private.count_batch_workers(step) > 0 then
        return;
    elsif step.stopping is null then
        perform batchwork_private.end_steps(array[batchwork_private.batch_ending(step)]);
        return;
    end if;
    perform batchwork_private.resolve_suspects(step, step.action = 'undo' and not undo_abandoned)
    from batchwork_private.batches where run_id = of_run and step_no = number;
    update batchwork_private.steps
    set message = message || (
        select case when count(*) > 0 then format('; undo failed for %s of the finished records', count(*))
            else '; the finished records were undone' end
        from batchwork_private.rejects where run_id = of_run and step_no = number and record is null)
    where run_id = of_run and step_no = number and action = 'undo' and not (
        select undo_abandoned from batchwork_private.batches where run_id = of_run and step_no = number);
    perform batchwork_private.resolve_stopped(array[(of_run, number)::batchwork_private.step_id]);
end $$;

-- A worker's turn at a locked batch is over: it has completed its claim, or is gone.
create or replace function batchwork_private.leave_batch(claim batchwork_private.claims) returns void
language plpgsql as $$
declare
    step batchwork_private.steps := batchwork_private.step_at(claim.run_ids[1], claim.step_nos[1]);
    is_current boolean := step.action is not distinct from claim.action;
    report batchwork_private.results;
    worker batchwork_private.workers;
    is_narrower boolean;
begin
    update batchwork_private.batches
    set done = done + claim.items_done, uncommitted = 0, warning = coalesce(warning, claim.warning)
    where run_id = step.run_id and step_no = step.step_no;
    update batchwork_private.claims set items_done = 0, recovered = true where id = claim.id;
    select * into report from batchwork_private.results where claim_id = claim.id;
    if report.outcome = 'failed' and is_current then
        perform batchwork_private.mark_failed(
            array[(step.run_id, step.step_no, report.notes)::batchwork_private.step_notes]);
    elsif report.notes is not null then
        perform batchwork_private.note_attempts(array[(step.run_id, step.step_no, case when claim.revoked
            then report.notes - '{sqlstate,message,detail,hint,context,traceback}'::text[] else report.notes
        end)::batchwork_private.step_notes]);
    end if;
    if not is_current then
        return;
    end if;
    update batchwork_private.steps set losses = 0
    where run_id = step.run_id and step_no = step.step_no and losses > 0 and claim.items_done <> 0;
    step := batchwork_private.step_at(step.run_id, step.step_no);
    -- Workers that are lost together count as one loss: the first moves the attempt on.
    select * into worker from batchwork_private.workers where id = claim.worker_id and claim.recovered;
    if found and (step.stopping is null or step.action = 'undo') then
        -- Narrowing down the record that ends its worker is progress.
        is_narrower := worker.revoked = 'lost' and worker.crashed_in is not null
            and batchwork_private.isolate_crash(step, worker.crashed_in, worker.lost_because);
        perform batchwork_private.lose_attempt(
            step, worker.lost_because, worker.revoked <> 'shutdown' and not is_narrower)
        where claim.attempt = step.attempts;
    end if;
    perform batchwork_private.continue_batch(step.run_id, step.step_no);
end $$;

-- Asked every few tenths of a second: whether a worker should `leave` to make way for other work, or go on,
-- `alone` or `shared`. After a collision the batch has one worker for a while, which doubles each time.
create or replace function batchwork_private.role_in_batch(
    claim batchwork_private.claims, worker batchwork_private.workers, has_collided boolean
) returns text
language plpgsql as $$
declare
    step batchwork_private.steps := batchwork_private.lock_step(claim.run_ids[1], claim.step_nos[1]);
    is_alone boolean;
begin
    if step.action is distinct from claim.action or step.stopping is not null and step.action <> 'undo' then
        return 'leave';
    end if;
    update batchwork_private.batches
    set narrowed_until = batchwork_private.clock() + interval '500 ms' * 2 ^ least(narrowings, 6),
        narrowings = narrowings + 1
    where run_id = step.run_id and step_no = step.step_no and has_collided
        and (narrowed_until > batchwork_private.clock()) is not true;
    perform batchwork_private.continue_batch(step.run_id, step.step_no);
    is_alone := (batchwork_private.batch_rules(step)).most_workers = 1;
    if is_alone and claim.id > (
        select min(id) from batchwork_private.claims
        where action in ('records', 'undo') and run_ids[1] = step.run_id and step_nos[1] = step.step_no and not revoked
    ) then
        return 'leave';
    end if;
    if claim.spreads and not (select paused from batchwork.settings) and exists (
        select from batchwork_private.queue_heads head, lateral (
            select * from batchwork_private.steps
            where needs = head.needs and owner_id = head.owner_id and state = 'ready'
            order by needs, owner_id, queue_rank, queued_at, run_id, step_no limit 2
        ) waiting
        where batchwork_private.can_serve(worker.serves, head.needs) and waiting.priority >= step.priority
            and (waiting.run_id, waiting.step_no) <> (step.run_id, step.step_no)
            -- A free worker would have taken it by now.
            and waiting.queued_at < batchwork_private.clock() - interval '50 ms'
            and not exists (
                select from batchwork_private.login_failures
                where runner_id = worker.runner_id and owner_id = head.owner_id)
    ) then
        perform batchwork_private.enqueue_steps(
            array[(step.run_id, step.step_no)::batchwork_private.step_id], to_back => true);
        return 'leave';
    end if;
    return case when is_alone and batchwork_private.count_batch_workers(step) = 1 then 'alone' else 'shared' end;
end $$;

call batchwork_private.expose('most_test_rejects');
