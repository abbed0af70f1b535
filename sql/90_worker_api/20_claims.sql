-- Handing steps to workers.

-- The first ready step of each need and owner, by one index probe each: work that nobody serves
-- never slows down the rest.
create or replace view batchwork_private.queue_heads as
with recursive head as (
    (
        select needs, owner_id, priority, ready_at, run_id, step_no from batchwork_private.steps
        where ready_at is not null
        order by needs, owner_id, priority desc, ready_at, run_id, step_no limit 1
    )
    union all
    select next.* from head, lateral (
        select needs, owner_id, priority, ready_at, run_id, step_no from batchwork_private.steps
        where ready_at is not null and (needs, owner_id) > (head.needs, head.owner_id)
        order by needs, owner_id, priority desc, ready_at, run_id, step_no limit 1
    ) next
)
select * from head;

create or replace function batchwork_private.record_claim(worker batchwork_private.workers) returns void
language plpgsql as $$
begin
    update batchwork_private.workers
    set (claim_id, owner_id, owner_role, owner_pids, run_ids, step_nos, action, attempt, self_contained,
        reject_limit, spreads, keeps_finished) = (
        worker.claim_id, worker.owner_id, worker.owner_role, worker.owner_pids, worker.run_ids, worker.step_nos,
        worker.action, worker.attempt, worker.self_contained, worker.reject_limit, worker.spreads,
        worker.keeps_finished)
    where id = worker.id and revoked is null;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
end $$;

-- Claims one step whose next action needs a worker.
create or replace function batchwork_private.claim_action(
    worker batchwork_private.workers, runner_name text, step batchwork_private.steps
) returns json
language plpgsql as $$
declare
    is_lane boolean := step.action in ('records', 'undo');
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
    rules record;
    batch json;
begin
    worker.run_ids := array[step.run_id];
    worker.step_nos := array[step.step_no];
    worker.action := step.action;
    worker.attempt := step.attempts;
    if is_lane then
        rules := batchwork_private.batch_rules(step);
        worker.reject_limit := rules.reject_limit;
        worker.spreads := rules.spreads;
        worker.keeps_finished := rules.keeps_finished;
        select json_build_object('columns', columns, 'atomic', rules.atomic, 'most_records', least(
            rules.most_records,
            -- A body that catches errors takes a subtransaction of its own for each record.
            case when not rules.atomic and concat(process.body, process.undo) ~* '\mexception\s+when\M' then 20 end))
        into batch
        from batchwork_private.batches where run_id = step.run_id and step_no = step.step_no;
    end if;
    perform batchwork_private.record_claim(worker);
    update batchwork_private.steps
    set claim_id = case when not is_lane then worker.claim_id end, runner = runner_name,
        backend_pid = worker.owner_pids[1],
        ready_at = case
            when is_lane and batchwork_private.wants_lane(step, batchwork_private.count_lanes(step))
            then batchwork_private.clock()
        end
    where run_id = step.run_id and step_no = step.step_no
    returning ready_at into step.ready_at;
    if step.ready_at is not null then
        perform batchwork_private.wake('batchwork_work');
    end if;
    return json_build_object(
        'id', worker.claim_id, 'owner', worker.owner_id, 'action', step.action,
        'kind', (select case when executor = 'runner' then name else 'sql' end
                 from batchwork_private.kinds where name = coalesce(process.kind, step.kind)),
        'runs', worker.run_ids, 'steps', worker.step_nos,
        'handler', case when process.kind = 'python' then
            case when step.action = 'undo' then process.undo else process.body end end,
        'params', json_build_array(step.params), 'typed', true, 'batch', batch,
        'isolation', (select isolation from batchwork_private.compiled where process_id = process.id));
end $$;

-- Works on the head of one queue. Returns a claim, {"again": true} if it moved a step on without
-- making work for this worker, or null if others have locked all of it. Starting at the head's
-- priority and time spares a second walk over the dead rows that an old snapshot keeps.
create or replace function batchwork_private.claim_from(
    worker batchwork_private.workers, runner_name text, need text, most integer,
    head_priority integer, head_time timestamptz
) returns json
language plpgsql as $$
declare
    locked record;
    step batchwork_private.steps;
    claim json;
begin
    with taken as materialized (
        select run_id, step_no, process_id,
            action is null and attempts = 0 and request_type in ('manual', 'scheduled') as is_fresh
        from batchwork_private.steps
        where needs = need and owner_id = worker.owner_id and priority = head_priority and ready_at >= head_time
        order by ready_at, run_id, step_no limit most
        for no key update skip locked
    ), head as (
        select * from taken limit 1
    )
    select head.run_id, head.step_no, head.is_fresh, others.runs, others.steps,
        head.process_id || others.processes as processes
    into locked
    from head, lateral (
        select array_agg(run_id) as runs, array_agg(step_no order by step_no) as steps,
            array_agg(process_id) filter (where process_id <> head.process_id) as processes
        from taken
        where is_fresh and case when head.step_no = 0 then step_no = 0 else run_id = head.run_id end
    ) others;
    if not found then
        return (
            select batchwork_private.claim_from(worker, runner_name, need, most, priority, ready_at)
            from (
                select priority, ready_at from batchwork_private.steps
                where needs = need and owner_id = worker.owner_id and priority < head_priority and ready_at is not null
                order by priority desc, ready_at limit 1
            ) next_head);
    end if;
    if locked.is_fresh and worker.owner_role is not null then
        claim := batchwork_private.claim_plain(
            worker, need, runner_name, locked.runs, locked.steps, locked.processes);
        if claim is not null then
            return claim;
        end if;
    end if;

    -- This is against the lock order, so it must not wait.
    perform from batchwork_private.steps
    where run_id = locked.run_id and step_no = 0 for no key update skip locked;
    if not found then
        return null;
    end if;
    step := batchwork_private.lock_step(locked.run_id, locked.step_no);
    if step.action is null then
        perform batchwork_private.start_step(step, worker.owner_role);
    elsif step.action = 'sleep' then
        perform batchwork_private.end_step(step, 'finished', 'success', null);
    elsif worker.owner_role is null then
        perform batchwork_private.end_step(
            step, 'finished', 'error', batchwork_private.start_problem(step, null, null));
    else
        return batchwork_private.claim_action(worker, runner_name, step);
    end if;
    return '{"again": true}'::json;
end $$;

-- A worker's one call: settles its last claim and takes the next. `pace` is how many steps of the
-- last claim would fit into a second, `succeeded` how many of them it has ended well, and `wanted`
-- is false when it is about to stop. Returns a
-- claim, {"login": role} when the worker must first open a session, or {"wait": seconds}.
create or replace function batchwork_private.claim(of_worker integer, pace float8, succeeded integer, wanted boolean)
returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
    -- About 15 ms of work, which a runner takes back if it turns out slow.
    most integer := greatest(1, least(pace * 0.015, 8 * coalesce(cardinality(worker.run_ids), 0), 1000));
    moment timestamptz := batchwork_private.clock();
    runner record;
    head record;
    claim json;
    contested boolean := false;
begin
    if worker.revoked is not null then
        perform batchwork_private.refuse_stale_attempt();
    elsif worker.claim_id is not null then
        worker := batchwork_private.settle_claim(worker, succeeded);
    end if;
    select name, paused, extract(epoch from coalesce(runners.poll_interval, settings.poll_interval)) as wait
    into runner
    from batchwork_private.runners, batchwork.settings where id = worker.runner_id;

    <<rounds>>
    for round in 1 .. case when wanted and not runner.paused then 100 else 0 end loop
        for head in
            select queue.needs, queue.owner_id, queue.run_id, queue.priority, queue.ready_at, role.oid, role.name, (
                select min(backend_pid) from batchwork_private.sessions
                where worker_id = of_worker and owner_id = queue.owner_id and role.can_login) as session_pid,
                exists (
                    select from batchwork_private.login_failures
                    where runner_id = worker.runner_id and owner_id = queue.owner_id
                        and failed_at > moment - interval '2 seconds') as is_refused
            from (
                select * from batchwork_private.queue_heads
                union all
                select compiled.needs, known.id, 0, job.next_at, null, null
                from (select * from batchwork_private.ordinary_due_jobs where next_at <= moment limit 1) job
                join batchwork_private.roles known on known.name = job.owner
                join batchwork.processes process on process.path = job.job_name
                join batchwork_private.compiled on compiled.process_id = process.id
            ) queue
            left join batchwork_private.live_roles role on role.id = queue.owner_id
            where batchwork_private.can_serve(worker.serves, queue.needs)
            order by queue.priority desc, queue.ready_at, queue.run_id, queue.step_no
        loop
            if head.oid is not null and head.session_pid is null then
                if not head.is_refused then
                    return json_build_object('login', head.name, 'owner', head.owner_id);
                end if;
                runner.wait := least(runner.wait, 2);
                continue;
            end if;
            worker.owner_id := head.owner_id;
            worker.owner_role := head.oid;
            worker.owner_pids := array[head.session_pid];
            worker.claim_id := worker.id::bigint << 32 | nextval('batchwork_private.claim_numbers');
            if head.run_id is null then
                claim := batchwork_private.claim_due_jobs(worker, runner.name, head.needs, most, head.ready_at);
            else
                claim := batchwork_private.claim_from(
                    worker, runner.name, head.needs, most, head.priority, head.ready_at);
            end if;
            if claim is null then
                contested := true;
            elsif not starts_with(claim::text, '{"again"') then
                return claim;
            else
                runner.wait := case when round < 100 then runner.wait else 0 end;
                continue rounds;
            end if;
        end loop;
        exit;
    end loop;
    return json_build_object('wait', case when contested then least(runner.wait, 0.01) else runner.wait end);
end $$;

call batchwork_private.expose('claim');
