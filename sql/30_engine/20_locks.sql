-- Locks keep runs apart: one for each lock name, and one for each job whose runs may not overlap.
--
-- A waiter is blocked at a key and costs nothing. Whoever adds a waiter or frees a key leaves a row
-- in lock_wakeups, and the next claim hands that key to the first in line. So no wake-up is lost,
-- and neither side waits for the other.

-- A group with a lock name also reserves the names below it, all or none, so that two groups can
-- never each hold what the other waits for. Its steps then compete for keys inside its scope.
-- A test run's steps share one transaction, so it reserves all of their names.
create or replace function batchwork_private.wanted_locks(step batchwork_private.steps)
returns table (key text, name text)
language sql stable as $$
    select 'job ' || step.job_id, null where step.on_overlap <> 'allow'
    union all
    select coalesce((
        select format('scope %s/%s ', holder.run_id, holder.step_no)
        from batchwork_private.held_locks held join batchwork_private.steps holder using (run_id, step_no)
        where step.step_no > 0 and held.run_id = step.run_id and held.name = wanted.lock_name
            and step.step_no > holder.step_no and step.step_no <= holder.last_no
        order by holder.step_no desc limit 1), 'lock ') || wanted.lock_name, wanted.lock_name
    from batchwork.processes process, lateral (
        select process.lock_name
        union
        select lock_name from batchwork_private.reach(process.id)
        where process.kind in ('group', 'call') and (process.lock_name is not null or step.request_type = 'test')
    ) wanted
    where process.id = step.process_id and wanted.lock_name is not null
$$;

-- Whether no runner could start a step. A failed login expires, since only a ready step makes a
-- runner try again.
create or replace function batchwork_private.is_unserved(needs text, owner integer) returns boolean
language plpgsql stable as $$
begin
    return not exists (
        select from batchwork_private.workers worker
        where gone_at is null and batchwork_private.can_serve(serves, needs) and not exists (
            select from batchwork_private.login_failures
            where runner_id = worker.runner_id and owner_id = owner
                and failed_at > batchwork_private.clock() - interval '10 seconds'));
end $$;

-- Steps that no runner could start come last, so that they hold up no others. As in queue_heads, each
-- need and owner costs one index probe.
create or replace function batchwork_private.first_in_line(key text)
returns table (is_unserved boolean, queue_rank bigint, run_id bigint, step_no integer)
language sql stable as $$
    with recursive head as (
        (
            select needs, owner_id, queue_rank, run_id, step_no from batchwork_private.steps
            where lock_key = key collate "C" order by lock_key, needs, owner_id, queue_rank, run_id, step_no limit 1
        )
        union all
        select next.* from head, lateral (
            select needs, owner_id, queue_rank, run_id, step_no from batchwork_private.steps
            where lock_key = key collate "C" and (needs, owner_id) > (head.needs, head.owner_id)
            order by lock_key, needs, owner_id, queue_rank, run_id, step_no limit 1
        ) next
    )
    select batchwork_private.is_unserved(needs, owner_id), queue_rank, run_id, step_no from head
    order by 1, 2, 3, 4 limit 1
$$;

-- The holder of one of these keys goes back in line if it has not begun and another now comes first: one
-- of a higher priority, or one that a runner can start if none can start the holder.
create or replace function batchwork_private.reclaim_locks(keys text[]) returns void
language plpgsql as $$
declare
    overtaken batchwork_private.step_id[] := array(
        select distinct (step.run_id, step.step_no)::batchwork_private.step_id
        from batchwork_private.held_locks held, lateral (
            select run_id, step_no from batchwork_private.steps
            where run_id = held.run_id and step_no = held.step_no and state = 'ready' and attempts = 0 and exists (
                select from batchwork_private.first_in_line(held.key) first
                where (first.is_unserved, first.queue_rank)
                    < (batchwork_private.is_unserved(steps.needs, steps.owner_id), steps.queue_rank))
            for no key update skip locked) step
        where held.key = any(keys));
    freed text[];
begin
    if overtaken = '{}' then
        return;
    end if;
    with unmarked as (
        update batchwork_private.steps step set holds_locks = false
        from unnest(overtaken) id where step.run_id = id.run_id and step.step_no = id.step_no
    ), released as (
        delete from batchwork_private.held_locks held
        using unnest(overtaken) id where held.run_id = id.run_id and held.step_no = id.step_no
        returning key
    )
    select array_agg(key) into freed from released;
    perform batchwork_private.enqueue_steps(overtaken), batchwork_private.wake_workers(freed);
end $$;

-- A runner that goes away or cannot log in leaves no wake-up, so this is called at intervals.
create or replace function batchwork_private.reclaim_unserved_locks() returns void
language plpgsql as $$
begin
    if exists (select from batchwork_private.queue_heads where batchwork_private.is_unserved(needs, owner_id)) then
        perform batchwork_private.reclaim_locks(array(select key from batchwork_private.held_locks));
    end if;
end $$;

-- Looks at a slice of the wake-ups. Each first in line gets all that it wants, or moves to the line
-- of a key that it cannot have. True if any are left.
create or replace function batchwork_private.grant_locks() returns boolean
language plpgsql as $$
declare
    keys text[];
    waiters batchwork_private.step_id[];
    granted batchwork_private.step_id[];
begin
    if not exists (select from batchwork_private.lock_wakeups) then
        return false;
    elsif not pg_try_advisory_xact_lock(hashtext('batchwork locks'), 0) then
        return true;
    end if;
    with taken as (
        delete from batchwork_private.lock_wakeups
        where id = any(array(select id from batchwork_private.lock_wakeups order by id limit 1000))
        returning key
    )
    select array_agg(distinct key), array_agg(distinct (step.run_id, step.step_no)::batchwork_private.step_id)
    into keys, waiters
    from taken left join lateral (
        select run_id, step_no from batchwork_private.steps
        where (run_id, step_no) = (select run_id, step_no from batchwork_private.first_in_line(taken.key))
            and lock_key = taken.key and not exists (select from batchwork_private.held_locks where key = taken.key)
        for no key update skip locked
    ) step on true;
    perform batchwork_private.reclaim_locks(keys);

    with wanted as (
        select step.run_id, step.step_no, lock.key, lock.name, lock.key is not null and (
            row_number() over (partition by lock.key order by unserved, step.queue_rank, step.run_id, step.step_no) > 1
            or exists (select from batchwork_private.held_locks where key = lock.key collate "C")
            or exists (
                select from batchwork_private.first_in_line(lock.key) first
                where (first.*) < (unserved, step.queue_rank, step.run_id, step.step_no))
        ) as is_taken
        from batchwork_private.steps_in(waiters) step
        cross join batchwork_private.is_unserved(step.needs, step.owner_id) unserved
        left join lateral batchwork_private.wanted_locks(step) lock on true
    ), classified as (
        select *, min(key) filter (where is_taken) over (partition by run_id, step_no) as obstacle from wanted
    ), held as (
        insert into batchwork_private.held_locks (key, name, run_id, step_no)
        select key, name, run_id, step_no from classified where obstacle is null and key is not null
    ), moved as (
        update batchwork_private.steps step set lock_key = obstacle
        from classified where key = obstacle and step.run_id = classified.run_id and step.step_no = classified.step_no
    )
    select array_agg(distinct (run_id, step_no)::batchwork_private.step_id) filter (where obstacle is null),
        keys || array_agg(obstacle) filter (where obstacle is not null)
    into granted, keys from classified;
    perform batchwork_private.enqueue_steps(granted, got_locks => true);

    insert into batchwork_private.lock_wakeups (key)
    select distinct free from unnest(keys) free
    where not exists (select from batchwork_private.held_locks where key = free collate "C" offset 0)
        and exists (select from batchwork_private.first_in_line(free));
    return found or exists (select from batchwork_private.lock_wakeups);
end $$;

-- Frees the locks of these runs' ended steps. A step that was stopped keeps them until its worker
-- has let go, and is looked at again then.
create or replace function batchwork_private.release_locks(run_ids bigint[]) returns void
language plpgsql as $$
declare
    freed text[];
begin
    with released as (
        delete from batchwork_private.held_locks held
        where held.run_id = any(release_locks.run_ids) and (
            select state = 'ended' and (stopping is null and last_no = step_no or not exists (
                select from batchwork_private.claims claim,
                    unnest(claim.run_ids, claim.step_nos) with ordinality entry (run_id, step_no, index)
                where not claim.recovered and holder.run_id = any(claim.run_ids)
                    and entry.run_id = holder.run_id and entry.step_no between holder.step_no and holder.last_no
                    and (claim.revoked or exists (
                        select from batchwork_private.results
                        where claim_id = claim.id and index = entry.index and outcome = 'revoked'))))
            from batchwork_private.steps holder where holder.run_id = held.run_id and holder.step_no = held.step_no)
        returning key
    )
    select array_agg(key) into freed from released;
    if freed is not null then
        perform batchwork_private.wake_workers(freed);
    end if;
end $$;
