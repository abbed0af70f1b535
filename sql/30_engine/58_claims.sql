-- Making claims.

-- Starts up to `claim.most` steps from the head of one queue on, and saves those that need a worker
-- as the claim. `segments` is null if none does. Starting at the head spares a second walk over the
-- dead rows before it.
create or replace function batchwork_private.claim_steps(
    head batchwork_private.queue_heads, runner_name text, inout claim batchwork_private.claims,
    out segments batchwork_private.segment[], out inputs json, out has_moved boolean
)
language plpgsql as $$
declare
    last_rank bigint;
    locked tid[];
    started record;
begin
    -- Of one rank if possible, so that an urgent or started step's result does not wait for a whole claim.
    foreach last_rank in array array[head.queue_rank, 2::bigint << 32] loop
        locked := array(
            select ctid from batchwork_private.steps
            where state = 'ready' and needs = head.needs and owner_id = head.owner_id and queue_rank <= last_rank
                and (queue_rank, queued_at, run_id) >= (head.queue_rank, head.queued_at, head.run_id)
            order by queue_rank, queued_at, run_id, step_no limit claim.most
            for no key update skip locked);
        has_moved := locked <> '{}';
        exit when has_moved;
    end loop;
    if not has_moved then
        return;
    end if;
    started := batchwork_private.start_steps(locked, runner_name, claim);
    claim := started.claim;
    if claim.size = 0 then
        -- Unless a step's run is locked, and it had to stay where it was.
        has_moved := exists (select from unnest(locked) row_id where not exists (
            select from batchwork_private.steps where ctid = row_id offset 0));
        return;
    end if;
    segments := started.segments;
    inputs := started.inputs;
    if claim.action in ('records', 'undo') then
        update batchwork_private.batches set definition = batchwork_private.batch_definition(segments[1].process)
        where run_id = claim.run_ids[1] and step_no = claim.step_nos[1] and definition is null;
        select rules.spreads, rules.keeps_finished into claim.spreads, claim.keeps_finished
        from batchwork_private.batch_rules(batchwork_private.step_at(claim.run_ids[1], claim.step_nos[1])) rules;
    end if;
    claim.only_index := case when claim.size = 1 then 1 end;
    claim.items_done := 0;
    claim.revoked := false;
    claim.recovered := false;
    insert into batchwork_private.claims select claim.*;
    if claim.action in ('records', 'undo') then
        perform batchwork_private.offer_batch(batchwork_private.step_at(claim.run_ids[1], claim.step_nos[1]));
    end if;
end $$;

create or replace function batchwork_private.add_backend(of_worker integer, owner integer, pid integer) returns void
language sql as $$
    update batchwork_private.claims set backend_pids = backend_pids || pid
    where worker_id = of_worker and owner_id = owner
$$;

create or replace function batchwork_private.remove_backend(of_worker integer, pid integer) returns void
language sql as $$
    update batchwork_private.claims set backend_pids = array_remove(backend_pids, pid)
    where worker_id = of_worker and pid = any(backend_pids[2:])
$$;
