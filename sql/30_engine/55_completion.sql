-- Taking steps back from workers, whatever became of them.

-- Locks a claim's steps, and step 0 of their runs.
create or replace function batchwork_private.lock_claimed_steps(claim batchwork_private.claims) returns void
language plpgsql as $$
begin
    perform from batchwork_private.steps where run_id = any(claim.run_ids) and step_no = 0
    order by run_id for no key update;
    if 0 < any(claim.step_nos) then
        perform from unnest(claim.run_ids, claim.step_nos) id (run_id, step_no), lateral (
            select from batchwork_private.steps
            where run_id = id.run_id and step_no = id.step_no for no key update) step
        where id.step_no > 0;
    end if;
end $$;

-- Steps that a worker never began go back to their place, as if they had not been claimed.
create or replace function batchwork_private.give_back(ids batchwork_private.step_id[]) returns void
language plpgsql as $$
begin
    update batchwork_private.steps step
    set state = 'blocked', waits_for = 'turn', status = 'pending', attempts = attempts - 1, deadline = null,
        started_at = case when attempts > 1 then started_at end, action = null, outside_transaction = false,
        runner = null, backend_pid = null
    from unnest(ids) id where step.run_id = id.run_id and step.step_no = id.step_no and last_action is null;
    perform batchwork_private.enqueue_steps(ids);
end $$;

-- Keeps what a preliminary action found, and enqueues the steps for their next.
create or replace function batchwork_private.continue_steps(findings batchwork_private.step_notes[]) returns void
language plpgsql as $$
begin
    update batchwork_private.steps step
    set last_action = action, condition_met = condition_met or action = 'only_if',
        computed_params = coalesce(finding.notes -> 'computed', computed_params),
        params = coalesce(finding.notes -> 'computed' -> process_id::text, '{}') || params
    from unnest(findings) finding where step.run_id = finding.run_id and step.step_no = finding.step_no;
    perform batchwork_private.enqueue_steps(array(
        select (run_id, step_no)::batchwork_private.step_id from unnest(findings)));
end $$;

-- Moves on the locked steps of a claim, apart from those after `reported` and up to `kept`, which
-- stay with the worker. Returns how many it ended.
--
-- The worker vouches for the steps up to `reported`: it has sent their notes, and a handler without
-- a result has succeeded without a transaction. Any later step without a result never began.
create or replace function batchwork_private.apply_results(
    claim batchwork_private.claims, reported integer, kept integer
) returns integer
language plpgsql as $$
declare
    lost_warning constant text :=
        'it has committed, but its worker was lost just then: any warning that it raised was lost';
    sorted record;
begin
    with claimed as (
        select step.run_id, step.step_no, step.process_id, step.action, step.stopping, step.last_action,
            step.attempts, step.outside_transaction, step.claim_id = claim.id as is_claimed,
            result.finished_at, result.row_count, result.details, result.notes,
            lag(result.finished_at) over () as previous_end,
            coalesce(result.outcome, case
                when entry.index <= reported and step.kind = 'python' and step.action = 'execute' then 'succeeded'
                else 'returned' end) as outcome,
            coalesce(result.details ->> 'warning', result.notes ->> 'warning',
                case when entry.index > reported and not result.warnings_known then lost_warning end) as warning
        from unnest(claim.run_ids, claim.step_nos) with ordinality entry (run_id, step_no, index)
        left join lateral (
            select * from batchwork_private.steps where run_id = entry.run_id and step_no = entry.step_no offset 0
        ) step on true
        left join lateral (
            select * from batchwork_private.results where claim_id = claim.id and index = entry.index offset 0
        ) result on true
        where entry.index <= reported
            or entry.index > kept and (kept = reported or result.warnings_known is not false)
    ), classified as (
        select *, case
            when is_claimed is not true then 'gone'
            when outcome = 'succeeded' and action = 'execute' and (details ?| '{error,again}') is not true then 'done'
            when stopping is not null then 'stopped'
            when outcome = 'failed' or details ? 'error' then 'failed'
            when outcome in ('lost', 'noted') then 'lost'
            when outcome <> 'succeeded' then 'returned'
            when details ? 'again' then 'again'
            when details @> '{"met": false}' then 'skipped'
            else 'continues'
        end as verdict
        from claimed offset 0
    )
    select
        array_agg((run_id, step_no, 'finished', case when warning is null then 'success' else 'warning' end,
            case when outside_transaction or details is not null or warning is not null then nullif(concat_ws('; ',
                case when warning is null or claim.is_test then details ->> 'message' end, warning,
                case when outside_transaction then 'ran outside a transaction' end), '') end,
            details ->> 'cause', case when attempts = 1 and last_action is null then previous_end end, finished_at,
            row_count)::batchwork_private.ending) filter (where verdict = 'done')
        || array_agg(batchwork_private.ending_of(run_id, step_no, 'skipped', null, 'only_if was not true', 'only_if'))
            filter (where verdict = 'skipped') as endings,
        array_agg((run_id, step_no, jsonb_build_object('notices', notes -> 'notices', 'output', notes -> 'output'))
            ::batchwork_private.step_notes) filter (
                where notes ?| '{notices,output}' and verdict <> 'failed'
                    and (is_claimed or outcome = 'revoked')) as notes,
        array_agg((run_id, step_no, coalesce(notes, '{}') || jsonb_strip_nulls(
            jsonb_build_object('message', details -> 'error', 'sqlstate', details -> 'sqlstate')))
            ::batchwork_private.step_notes) filter (where verdict = 'failed') as failures,
        array_agg((run_id, step_no)::batchwork_private.step_id)
            filter (where verdict in ('stopped', 'failed')) as stopped,
        array_agg((run_id, step_no)::batchwork_private.step_id) filter (where verdict = 'returned') as returned,
        array_agg((run_id, step_no)::batchwork_private.step_id) filter (where verdict = 'lost') as lost,
        array_agg((run_id, step_no)::batchwork_private.step_id) filter (where verdict = 'again') as polling,
        array_agg((run_id, step_no, details)::batchwork_private.step_notes)
            filter (where verdict = 'continues') as continuing
    into sorted from classified;

    if sorted.notes is not null then
        perform batchwork_private.note_attempts(sorted.notes);
    end if;
    if sorted.failures is not null then
        perform batchwork_private.mark_failed(sorted.failures);
    end if;
    if sorted.returned is not null then
        perform batchwork_private.give_back(sorted.returned);
    end if;
    if sorted.continuing is not null then
        perform batchwork_private.continue_steps(sorted.continuing);
    end if;
    if sorted.polling is not null then
        perform batchwork_private.block_steps(array(
            select (run_id, step_no, 'time', batchwork_private.clock()
                    + greatest((batchwork_private.options_with_defaults(process) ->> 'every')::interval, '10 ms'),
                'execute', 'waiting for its query to be true')::batchwork_private.block
            from batchwork_private.steps_in(sorted.polling) step
            left join batchwork.processes process on process.id = step.process_id));
    end if;
    if sorted.lost is not null then
        perform batchwork_private.lose_attempt(step, worker.lost_because, worker.revoked <> 'shutdown')
        from batchwork_private.steps_in(sorted.lost) step, batchwork_private.workers worker
        where worker.id = claim.worker_id;
    end if;
    perform batchwork_private.end_steps(sorted.endings);
    if sorted.stopped is not null then
        perform batchwork_private.resolve_stopped(sorted.stopped);
    end if;
    return coalesce(cardinality(sorted.endings), 0) + coalesce(cardinality(sorted.stopped), 0);
end $$;

-- Removes a claim once nothing can commit under it any more.
create or replace function batchwork_private.delete_claim(claim batchwork_private.claims) returns void
language plpgsql as $$
declare
    had_stops boolean;
begin
    with claims as (
        delete from batchwork_private.claims where id = claim.id
    ), results as (
        delete from batchwork_private.results where claim_id = claim.id returning outcome
    )
    select bool_or(outcome = 'revoked') into had_stops from results;
    if had_stops or claim.revoked then
        perform batchwork_private.release_locks(claim.run_ids);
    end if;
end $$;

-- A worker is through with the first `done` steps of its claim, and begins no more. Returns how
-- many steps that ended.
create or replace function batchwork_private.complete_claim(claim batchwork_private.claims, done integer)
returns integer
language plpgsql as $$
declare
    ended integer := 1;
begin
    perform batchwork_private.lock_claimed_steps(claim);
    select * into claim from batchwork_private.claims where id = claim.id and not revoked;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    elsif claim.action in ('records', 'undo') then
        perform batchwork_private.leave_batch(claim);
    else
        ended := batchwork_private.apply_results(claim, done, done);
    end if;
    perform batchwork_private.delete_claim(claim);
    return ended;
end $$;

-- Cuts a slow claim down to the step in hand, so that it holds up no others, and starts that step's
-- timeout. `current` is where the worker was last seen. By now it begins no further step.
create or replace function batchwork_private.split_claim(claim batchwork_private.claims, current integer)
returns void
language plpgsql as $$
declare
    kept integer;
    remaining bigint[];
begin
    perform batchwork_private.lock_claimed_steps(claim);
    select * into claim from batchwork_private.claims where id = claim.id and not recovered;
    if not found then
        return;
    end if;
    -- The server's loop may be ahead of what the worker has read.
    kept := coalesce(claim.only_index, least(claim.size, greatest(current, (
        select max(index) + 1 from batchwork_private.results where claim_id = claim.id and outcome = 'succeeded'))));
    insert into batchwork_private.results (claim_id, index, outcome)
    select claim.id, index, 'returned' from generate_series(kept + 1, claim.size) index
    on conflict do nothing;
    perform batchwork_private.apply_results(claim, current - 1, kept);
    -- The claim stops naming the runs that have left it, which it would keep locked and uncleared.
    remaining := array(
        select case when index between current and kept
            or (batchwork_private.step_at(run_id, step_no)).claim_id = claim.id then run_id end
        from unnest(claim.run_ids, claim.step_nos) with ordinality entry (run_id, step_no, index));
    update batchwork_private.claims set only_index = kept, run_ids = remaining
    where id = claim.id and (only_index is null or run_ids <> remaining);
    perform batchwork_private.release_locks(claim.run_ids);

    update batchwork_private.steps step
    set deadline = coalesce(time_left, process.timeout) + coalesce(
        (select finished_at from batchwork_private.results where claim_id = claim.id and index = kept - 1),
        batchwork_private.clock())
    from batchwork.processes process
    where run_id = claim.run_ids[kept] and step_no = claim.step_nos[kept] and claim_id = claim.id
        and process.id = step.process_id and process.timeout is not null and deadline is null and stopping is null;
    perform batchwork_private.revoke_claims(array[claim.id], 'stopped') from batchwork_private.results
    where claim_id = claim.id and index = current and outcome in ('revoked', 'returned');
end $$;

-- Resolves the claim of a worker that is gone. Steps are done in order, so of those without a
-- result only the first can have begun. The claim's rows stay, as the fence against its backend.
create or replace function batchwork_private.recover_claim(claim batchwork_private.claims) returns void
language plpgsql as $$
begin
    perform batchwork_private.lock_claimed_steps(claim);
    update batchwork_private.claims set revoked = true, recovered = true where id = claim.id and not recovered
    returning * into claim;
    if not found then
        return;
    elsif claim.action in ('records', 'undo') then
        perform batchwork_private.leave_batch(claim);
    elsif not (claim.is_test and batchwork_private.restart_test(claim)) then
        insert into batchwork_private.results (claim_id, index, outcome)
        select claim.id, index, 'unfinished' from generate_series(1, claim.size) index
        on conflict do nothing;
        update batchwork_private.results set outcome = 'lost'
        where claim_id = claim.id and outcome = 'unfinished' and index = (
            select min(index) from batchwork_private.results
            where claim_id = claim.id and outcome in ('unfinished', 'noted') and claim.id = (
                batchwork_private.step_at(claim.run_ids[index], claim.step_nos[index])).claim_id);
        perform batchwork_private.apply_results(claim, 0, 0);
    end if;
    perform batchwork_private.release_locks(claim.run_ids);
end $$;
