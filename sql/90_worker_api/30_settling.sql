-- Taking steps back from workers, whatever became of them.

create or replace function batchwork_private.give_back(
    claim bigint, of_runs bigint[], numbers integer[]
) returns void
language plpgsql as $$
begin
    update batchwork_private.steps
    set status = 'pending', action = null, attempts = 0, started_at = null, claim_id = null,
        runner = null, backend_pid = null,
        ready_at = case when step_no = 0 then due_at else started_at end
    where run_id = any(of_runs) and step_no = any(numbers) and claim_id = claim
        and step_no between numbers[1] and numbers[cardinality(numbers)]
        and stopping is null and outcome is null;
    if found then
        perform batchwork_private.wake('batchwork_work');
    end if;
end $$;

create or replace function batchwork_private.settle_step(
    worker batchwork_private.workers, step batchwork_private.steps
) returns void
language plpgsql as $$
begin
    if worker.action in ('records', 'undo') then
        perform batchwork_private.settle_lane(worker, step);
    elsif step.finished_at is not null then
        perform batchwork_private.after_end(step);
    elsif step.claim_id is distinct from worker.claim_id then
        return;
    elsif step.stopping is not null then
        perform batchwork_private.conclude(step.run_id, step.step_no);
    elsif step.outcome is not null then
        perform batchwork_private.apply_outcome(step);
    elsif worker.lost_because is not null then
        perform batchwork_private.lose_attempt(
            step, worker.lost_because, worker.revoked is distinct from 'shutdown');
    elsif worker.action = 'plain' then
        perform batchwork_private.give_back(worker.claim_id, array[step.run_id], array[step.step_no]);
    else
        perform batchwork_private.make_ready(step, step.action);
    end if;
end $$;

-- Locks the runs of those claimed steps that leave something to do. A plain run that has simply
-- ended leaves nothing.
create or replace function batchwork_private.lock_unsettled(worker batchwork_private.workers)
returns setof batchwork_private.steps
language plpgsql as $$
begin
    return query
    select locked.* from (
        select run_id, step_no from batchwork_private.steps
        where run_id = any(worker.run_ids) and step_no = any(worker.step_nos)
            and step_no between worker.step_nos[1] and worker.step_nos[cardinality(worker.step_nos)]
            and (finished_at is null or step_no <> 0 or on_overlap is not null or worker.action <> 'plain')
        order by run_id, step_no
    ) open, batchwork_private.lock_step(open.run_id, open.step_no) locked;
end $$;

-- Clears a worker's claim and acts on what became of its steps. Returns the cleared row.
create or replace function batchwork_private.settle_claim(worker batchwork_private.workers, succeeded integer)
returns batchwork_private.workers
language plpgsql as $$
declare
    unsettled batchwork_private.steps[] := array[]::batchwork_private.steps[];
    step batchwork_private.steps;
    cleared batchwork_private.workers;
    was_revoked boolean := worker.revoked is not null;
begin
    if (worker.self_contained and succeeded = cardinality(worker.run_ids)) is not true then
        unsettled := array(select batchwork_private.lock_unsettled(worker));
    end if;
    -- Read again: its runner may have narrowed the claim, or another may have settled it.
    select * into worker from batchwork_private.workers where id = worker.id for no key update;
    if worker.revoked is not null and not was_revoked then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    update batchwork_private.workers
    set claim_id = null, owner_id = null, run_ids = null, step_nos = null, action = null, attempt = null,
        self_contained = null, reject_limit = null, spreads = null, keeps_finished = null,
        items_done = 0, warning = null
    where id = worker.id
    returning * into cleared;
    foreach step in array unsettled loop
        if step.run_id = any(worker.run_ids) and step.step_no = any(worker.step_nos) then
            perform batchwork_private.settle_step(worker, step);
        end if;
    end loop;
    return cleared;
end $$;

-- Cuts a shared claim down to the step in hand, the `place`th, so that a slow one holds up no
-- others. `quiet` are the places before it that have succeeded without a report yet. The rest of
-- them have either reported or not happened.
create or replace function batchwork_private.narrow_claim(
    who batchwork_private.caller, of_runner integer, claim bigint, place integer, quiet integer[]
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
    worker batchwork_private.workers;
    others batchwork_private.workers;
    step batchwork_private.steps;
begin
    select * into worker from batchwork_private.workers where runner_id = runner.id and claim_id = claim;
    if (cardinality(worker.run_ids) > 1) is not true then
        return;
    end if;
    others := worker;
    others.lost_because := null;
    others.run_ids := worker.run_ids[:place - 1];
    others.step_nos := worker.step_nos[:place - 1];
    perform from batchwork_private.steps
    where run_id = any(worker.run_ids) and step_no = 0 order by run_id for no key update;
    update batchwork_private.workers
    set run_ids = run_ids[place:place], step_nos = step_nos[place:place],
        self_contained = false,  -- the worker's count of successes is for the whole claim
        revoked = coalesce(revoked, (
            select 'stopped' from batchwork_private.steps
            where run_id = worker.run_ids[place] and step_no = worker.step_nos[place] and status = 'canceled'))
    where id = worker.id and claim_id = claim;
    if not found then
        return;
    end if;
    perform batchwork_private.give_back(claim, worker.run_ids[place + 1:], worker.step_nos[place + 1:]);
    perform batchwork_private.complete_steps(
        claim, array_agg(worker.run_ids[earlier]), array_agg(worker.step_nos[earlier]), '{}')
    from unnest(quiet) earlier;
    for step in select * from batchwork_private.lock_unsettled(others) loop
        perform batchwork_private.settle_step(others, step);
    end loop;
end $$;

-- What a worker tells about a step on its own connection, where no rollback takes it back.
--   notes     for the attempt's log; with `failed`, the failure
create or replace function batchwork_private.report_notes(
    of_worker integer, of_run bigint, number integer, notes jsonb, failed boolean
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
    step batchwork_private.steps := batchwork_private.lock_step(of_run, number);
begin
    if step.run_id is null then
        return;
    elsif failed and worker.revoked is null and step.finished_at is null
        and (step.claim_id = worker.claim_id or step.action = worker.action and step.claim_id is null)
    then
        perform batchwork_private.fail_step(step, notes);
    elsif failed then
        -- The error of a worker that was told to stop is only the echo of that.
        perform batchwork_private.note_attempt(step,
            jsonb_build_object('notices', notes -> 'notices', 'output', notes -> 'output'));
    else
        perform batchwork_private.note_attempt(step, notes);
    end if;
end $$;

-- Progress of work that has not committed yet.
create or replace function batchwork_private.report_progress(
    of_worker integer, new_done bigint, new_total bigint, new_uncommitted bigint
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
begin
    if worker.revoked is not null or worker.claim_id is null then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    insert into batchwork_private.batches as batch (run_id, step_no, done, total, uncommitted)
    values (worker.run_ids[1], worker.step_nos[1], coalesce(new_done, 0), new_total, coalesce(new_uncommitted, 0))
    on conflict (run_id, step_no) do update
    set done = coalesce(new_done, batch.done), total = coalesce(new_total, batch.total),
        uncommitted = coalesce(new_uncommitted, batch.uncommitted);
end $$;

-- Records that a body is about to run outside a transaction, and returns its statements.
create or replace function batchwork_private.leave_transaction(of_worker integer, of_run bigint, number integer)
returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
    step batchwork_private.steps := batchwork_private.lock_step(of_run, number);
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
    body record := batchwork_private.compile_body(process.body);
begin
    if process.kind <> 'sql' then
        return null;
    elsif body.words ~ '\mparam \.' then
        perform batchwork_private.fail('BW002', 'the body cannot run in a transaction, so it takes no param');
    end if;
    perform batchwork_private.require_approved(step, process);
    update batchwork_private.steps set outside_transaction = true
    where run_id = of_run and step_no = number and claim_id = worker.claim_id and stopping is null
        and worker.revoked is null;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return body.statements;
end $$;

-- Asked by a lane every few tenths of a second: whether to go on, or make way for other work.
create or replace function batchwork_private.keep_lane(of_worker integer) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
    step batchwork_private.steps := batchwork_private.lock_step(worker.run_ids[1], worker.step_nos[1]);
begin
    if step.action is distinct from worker.action or step.stopping is not null and step.action <> 'undo' then
        return false;
    end if;
    perform batchwork_private.continue_batch(step);
    if worker.spreads and not (select paused from batchwork.settings) and exists (
        select from batchwork_private.queue_heads head, lateral (
            select * from batchwork_private.steps
            where needs = head.needs and owner_id = head.owner_id and ready_at is not null
            order by needs, owner_id, priority desc, ready_at, run_id, step_no limit 2
        ) waiting
        where batchwork_private.can_serve(worker.serves, head.needs) and waiting.priority >= step.priority
            and (waiting.run_id, waiting.step_no) <> (step.run_id, step.step_no)
            -- A free worker would have taken it by now.
            and waiting.ready_at < batchwork_private.clock() - interval '50 ms'
            and not exists (
                select from batchwork_private.login_failures
                where runner_id = worker.runner_id and owner_id = head.owner_id)
    ) then
        -- Settling the lane puts the batch at the back of the queue.
        update batchwork_private.steps set ready_at = null
        where run_id = step.run_id and step_no = step.step_no;
        return false;
    end if;
    return true;
end $$;

call batchwork_private.expose('narrow_claim', 'report_notes', 'report_progress', 'leave_transaction',
    'keep_lane');
