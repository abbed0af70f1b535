-- Creating runs, and moving steps into and out of the queue.

-- Higher priority goes first. Within one, work that has started goes before work that has not.
create or replace function batchwork_private.queue_rank(priority integer, has_started boolean) returns bigint
language sql immutable
return -2 * priority::bigint - has_started::integer;

-- A test run calls no handler and needs no outside resource, so any worker of its queue will do.
create or replace function batchwork_private.step_need(request_type text, process_need text) returns text
language sql immutable
return case
    when request_type = 'test' and process_need <> '*'
        then batchwork_private.need(split_part(process_need, '/', 1), 'sql')
    else coalesce(process_need, '*')
end;

-- The lock at which a step joins the line, or null if it wants none. It is only a place to wait:
-- grant_locks works out all that the step wants, and moves it on to the next.
create or replace function batchwork_private.first_lock(
    request_type text, step_no integer, on_overlap text, job_id bigint, lock_name text, need text
) returns text
language sql immutable
return case
    when need = '*' then null
    when request_type = 'test' then case when step_no = 0 then 'test ' || job_id::text end
    when on_overlap <> 'allow' then 'job ' || job_id::text
    when step_no = 0 then 'lock ' || lock_name
    when lock_name is not null then 'step ' || job_id::text || '/' || step_no::text
end;

create or replace function batchwork_private.wake_workers(lock_keys text[]) returns void
language plpgsql as $$
begin
    if lock_keys <> '{}' then
        insert into batchwork_private.lock_wakeups (key) select distinct unnest(lock_keys);
    end if;
    perform batchwork_private.wake('batchwork_work');
end $$;

create type batchwork_private.new_run as (
    job_id bigint, path text, owner text, due_at timestamptz, priority integer, time_zone text, params jsonb,
    on_overlap text, alert_after interval
);

-- Returns the runs' ids, in order. This takes no lock that a worker could wait for, since it may
-- be part of an application's long transaction.
create or replace function batchwork_private.create_runs(wanted batchwork_private.new_run[], requested text)
returns bigint[]
language plpgsql as $$
declare
    run_ids bigint[];
    lock_keys text[];
begin
    with created as (
        insert into batchwork_private.steps (
            run_id, owner_id, job_id, due_at, process_id, path, root, kind, needs, request_type, priority, time_zone,
            params, on_overlap, alert_at, queue_rank, queued_at, state, waits_for, lock_key)
        select nextval('batchwork_private.run_ids'), role.id, job_id, due_at, process.id, run.path, compiled.root,
            process.kind, need, requested, priority, time_zone, params, on_overlap, due_at + alert_after,
            batchwork_private.queue_rank(priority, false), due_at,
            case when lock_key is null then 'ready' else 'blocked' end, case when lock_key is not null then 'lock' end,
            lock_key
        from unnest(wanted) run
        join batchwork_private.roles role on role.name = run.owner collate "C"
        left join batchwork.processes process on process.path = run.path collate "C"
        left join batchwork_private.compiled on compiled.process_id = process.id,
        lateral (select batchwork_private.step_need(requested, compiled.needs)) queue (need),
        lateral (select batchwork_private.first_lock(requested, 0, on_overlap, job_id, lock_name, need)) line (lock_key)
        returning run_id, lock_key
    )
    select array_agg(run_id), array_agg(lock_key) filter (where lock_key is not null) into run_ids, lock_keys
    from created;
    perform batchwork_private.wake_workers(lock_keys);
    return run_ids;
end $$;

-- For steps whose obstacle has gone. A step keeps its run's place unless it goes `to_back`, and its
-- timeout stops counting while no worker has it.
create or replace function batchwork_private.enqueue_steps(
    ids batchwork_private.step_id[], to_back boolean default false, got_locks boolean default false
) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    lock_keys text[];
begin
    if (cardinality(ids) > 0) is not true then
        return;
    end if;
    with enqueued as (
        update batchwork_private.steps step
        set (needs, state, waits_for, lock_key) = (
                select need, case when key is null then 'ready' else 'blocked' end,
                    case when key is not null then 'lock' end, key
                from (select) always
                left join batchwork.processes process on process.id = step.process_id
                left join batchwork_private.compiled on compiled.process_id = process.id,
                lateral (select case
                    when about_no is not null or status = 'running' and disabled_by is not null then step.needs
                    when done then '*'
                    when last_action = 'list' and process.id is not null
                        then batchwork_private.needs_of(batchwork_private.batch_process(step, process))
                    else batchwork_private.step_need(request_type, compiled.needs) end) queue (need),
                lateral (select case when not (holds_locks or got_locks) and status = 'pending' then
                    batchwork_private.first_lock(request_type, step.step_no, on_overlap, job_id, lock_name, need)
                end) line (key)),
            (deadline, time_left) = (
                select case when is_timed then deadline end,
                    case when not is_timed then coalesce(deadline - moment, time_left) end
                from (select kind = 'wait' or case when action = 'records'
                    then batchwork_private.count_batch_workers(step) > 0 else false end) clock (is_timed)),
            queue_rank = batchwork_private.queue_rank(priority, not to_back and (attempts > 0 or step.step_no > 0)),
            queued_at = case when to_back then moment else coalesce(wake_at, due_at) end,
            holds_locks = holds_locks or got_locks,
            message = case when stopping is not null then message end,
            wake_at = null, claim_id = null
        from unnest(ids) id where step.run_id = id.run_id and step.step_no = id.step_no
        returning lock_key
    )
    select array_agg(lock_key) filter (where lock_key is not null) into lock_keys from enqueued;
    perform batchwork_private.wake_workers(lock_keys);
end $$;

create or replace function batchwork_private.block_steps(blocks batchwork_private.block[]) returns void
language plpgsql as $$
begin
    if (cardinality(blocks) > 0) is not true then
        return;
    end if;
    update batchwork_private.steps step
    set state = 'blocked', waits_for = block.waits_for, wake_at = block.wake_at, action = block.action,
        last_action = block.action, message = block.message, claim_id = null
    from unnest(blocks) block where step.run_id = block.run_id and step.step_no = block.step_no;
    if exists (select from unnest(blocks) where wake_at is not null) then
        perform batchwork_private.wake('batchwork_tick');
    end if;
end $$;

-- Enqueues a slice of the steps whose time has come. True if there may be more.
create or replace function batchwork_private.wake_steps(moment timestamptz) returns boolean
language plpgsql as $$
declare
    slice constant integer := 1000;
    due batchwork_private.step_id[] := array(
        select (run_id, step_no)::batchwork_private.step_id from batchwork_private.steps
        where wake_at <= moment order by wake_at limit slice
        for no key update skip locked);
begin
    perform batchwork_private.enqueue_steps(due);
    return cardinality(due) = slice;
end $$;

-- Steps that wait for a worker or a lock follow a change of their process's queue, handler or lock name.
create or replace function batchwork_private.requeue_process(of_process integer, old_need text) returns void
language sql as $$
    select batchwork_private.enqueue_steps(array(
        select (run_id, step_no)::batchwork_private.step_id from batchwork_private.steps
        where (run_id, step_no) in (
            select run_id, step_no from batchwork_private.steps
            where state = 'ready' and process_id = of_process
                and needs = any(array[old_need, batchwork_private.step_need('test', old_need)])
            union all
            select run_id, step_no from batchwork_private.steps where lock_key is not null and process_id = of_process)
            and (state = 'ready' or lock_key is not null)
        order by run_id, step_no for no key update))
$$;

create or replace function batchwork_private.follow_needs() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    perform batchwork_private.requeue_process(old.process_id, old.needs);
    return null;
end $$;

create or replace trigger requeue_on_update after update on batchwork_private.compiled
for each row when (old.needs <> new.needs) execute function batchwork_private.follow_needs();
create or replace trigger requeue_on_delete after delete on batchwork_private.compiled
for each row execute function batchwork_private.follow_needs();

create or replace function batchwork_private.follow_lock_name() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    perform batchwork_private.requeue_process(old.id, null);
    return null;
end $$;

create or replace trigger requeue_on_new_lock_name after update of lock_name on batchwork.processes
for each row when (old.lock_name is distinct from new.lock_name) execute function batchwork_private.follow_lock_name();
