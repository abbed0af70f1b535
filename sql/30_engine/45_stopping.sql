-- Stopping steps from outside: cancels and timeouts.

-- Nothing more commits under these claims, and their runners interrupt their workers.
create or replace function batchwork_private.revoke_claims(ids bigint[], why text) returns void
language plpgsql as $$
begin
    with revoked as (
        update batchwork_private.claims set revoked = true where id = any(ids) and not revoked returning worker_id
    )
    update batchwork_private.workers set revoked = coalesce(workers.revoked, why)
    where id = any(array(table revoked));
    if found then
        perform pg_notify('batchwork_tick', 'revoked');
    end if;
end $$;

-- Takes the locked steps of a subtree from their workers. Returns the numbers of those that are too
-- late to stop, because their work has committed. A worker that has other steps of its claim still
-- to do is left alone: if it gets stuck in this one, split_claim stops it within moments.
create or replace function batchwork_private.revoke_subtree(top batchwork_private.steps) returns integer[]
language plpgsql as $$
declare
    claimed record;
    committed integer[] := array[]::integer[];
    to_revoke bigint[] := array(
        select id from batchwork_private.claims
        where action in ('records', 'undo') and action <> 'undo'
            and run_ids[1] = top.run_id and step_nos[1] between top.step_no and top.last_no);
begin
    for claimed in
        select step.step_no, claim.id, entry.index::integer, entry.index = claim.only_index as is_last
        from batchwork_private.steps step join batchwork_private.claims claim on claim.id = step.claim_id,
            unnest(claim.run_ids, claim.step_nos) with ordinality entry (run_id, step_no, index)
        where step.run_id = top.run_id and step.step_no between top.step_no and top.last_no
            and (entry.run_id, entry.step_no) = (step.run_id, step.step_no)
    loop
        if batchwork_private.close_fence(claimed.id, claimed.index, 'revoked') = 'succeeded' then
            committed := committed || claimed.step_no;
        elsif claimed.is_last then
            to_revoke := to_revoke || claimed.id;
        end if;
    end loop;
    perform batchwork_private.revoke_claims(to_revoke, 'stopped') where to_revoke <> '{}';
    return committed;
end $$;

-- Stops a step and everything below it, at once unless finished records must be undone. The caller
-- holds step 0.
create or replace function batchwork_private.stop_subtree(top batchwork_private.steps, how text, reason text)
returns void
language plpgsql as $$
declare
    committed integer[];
begin
    update batchwork_private.steps
    set stopping = case when step_no = top.step_no then how else 'canceled' end, message = reason, deadline = null
    where run_id = top.run_id and step_no between top.step_no and top.last_no
        and finished_at is null and action is distinct from 'undo';
    committed := batchwork_private.revoke_subtree(top);
    -- Groups end when their last step does, and steps that still await their turn end with their group.
    perform batchwork_private.resolve_stopped(array(
        select (run_id, step_no)::batchwork_private.step_id from batchwork_private.steps step
        where run_id = top.run_id and step_no between top.step_no and top.last_no and finished_at is null
            and action is distinct from 'undo' and waits_for is distinct from 'children' and step_no <> all(committed)
            and (step_no = top.step_no or (batchwork_private.step_at(run_id, parent_no)).waits_for = 'children')));
end $$;

create or replace function batchwork_private.cancel_run(wanted bigint, reason text) returns void
language plpgsql as $$
declare
    run batchwork_private.steps := batchwork_private.lock_step(wanted, 0);
begin
    if run.finished_at is null then
        perform batchwork_private.stop_subtree(run, 'canceled', reason);
    end if;
end $$;

-- What is left of a group's timeout, which counts only while one of its steps is under way. Not less than
-- a tenth while none is, so that it is not looked at all the time.
create or replace function batchwork_private.group_time_left(parent batchwork_private.steps, timeout interval)
returns interval
language sql as $$
    with began as (
        select range_agg(tstzrange(started_at, greatest(started_at, coalesce(finished_at, batchwork_private.clock()))))
                * tstzmultirange(tstzrange(parent.retried_at, null)) as spans,
            bool_or(finished_at is null) as is_under_way
        from batchwork_private.steps
        where run_id = parent.run_id and step_no > parent.step_no and step_no <= parent.last_no
            and last_no = step_no and started_at is not null
    )
    select case when rest > '0' then greatest(rest, case when is_under_way is not true then timeout / 10 end) end
    from began,
        lateral (select timeout - coalesce(sum(upper(span) - lower(span)), '0') from unnest(spans) span) own (rest)
$$;

-- Fails a locked step that is under way. One that a worker has is resolved when the worker has let go,
-- so that no retry overlaps it.
create or replace function batchwork_private.fail_step(step batchwork_private.steps, code text, reason text)
returns void
language plpgsql as $$
begin
    if step.last_no > step.step_no then
        perform batchwork_private.stop_subtree(step, 'failed', reason);
        return;
    elsif batchwork_private.revoke_subtree(step) <> '{}' or step.stopping is not null then
        update batchwork_private.steps set deadline = null where run_id = step.run_id and step_no = step.step_no;
        return;
    end if;
    perform batchwork_private.mark_failed(array[(step.run_id, step.step_no,
        jsonb_build_object('message', reason, 'sqlstate', code))::batchwork_private.step_notes]);
    if step.action = 'records' then
        perform batchwork_private.continue_batch(step.run_id, step.step_no);
    elsif step.state <> 'claimed' then
        perform batchwork_private.resolve_stopped(array[(step.run_id, step.step_no)::batchwork_private.step_id]);
    end if;
end $$;

create or replace function batchwork_private.time_out(step batchwork_private.steps) returns void
language plpgsql as $$
declare
    timeout interval := (select timeout from batchwork.processes where id = step.process_id);
    rest interval := case when step.waits_for = 'children' then batchwork_private.group_time_left(step, timeout) end;
begin
    if rest is null then
        perform batchwork_private.fail_step(step, '57014', format('timed out after %s (its timeout)', timeout));
    else
        update batchwork_private.steps set deadline = batchwork_private.clock() + rest
        where run_id = step.run_id and step_no = step.step_no;
    end if;
end $$;

-- True if there may be more. A run that is locked, or a job that is slow to commit, is left for the
-- next call; the order is random so that it cannot keep the others out of the slice.
create or replace function batchwork_private.enforce_deadlines(moment timestamptz) returns boolean
language plpgsql set lock_timeout = '10ms' as $$
declare
    slice constant integer := 20;
    late record;
    step batchwork_private.steps;
begin
    for late in
        select run_id, step_no from (
            select * from batchwork_private.steps where deadline <= moment order by deadline limit 1000) overdue
        order by random() limit slice
    loop
        begin
            step := batchwork_private.lock_step(late.run_id, late.step_no);
            if step.deadline <= moment then
                perform batchwork_private.time_out(step);
            end if;
        exception when lock_not_available or deadlock_detected then
            null;
        end;
    end loop;
    return found;
end $$;

-- What the audit trail keeps of a run, which may be gone before it.
create or replace function batchwork_private.audited_run(run batchwork_private.steps) returns jsonb
language sql stable
return jsonb_build_object('started_by', (select name from batchwork_private.roles where id = run.owner_id),
    'due_at', run.due_at, 'status', run.status, 'result', run.result);

-- Locks and returns a run that the caller may cancel or resume. Another role's run does not exist.
create or replace function batchwork_private.own_run(who batchwork_private.caller, wanted bigint)
returns batchwork_private.steps
language plpgsql as $$
begin
    if not exists (
        select from batchwork_private.steps
        where run_id = wanted and step_no = 0 and owner_id = any(batchwork_private.own_role_ids(who))
    ) then
        perform batchwork_private.fail('BW001', format('run %s does not exist, or is not yours', wanted));
    end if;
    return batchwork_private.lock_step(wanted, 0);
end $$;

create or replace function batchwork_private.cancel_for(who batchwork_private.caller, wanted bigint)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    run batchwork_private.steps := batchwork_private.own_run(who, wanted);
begin
    if run.finished_at is not null then
        perform batchwork_private.fail('BW005',
            format('run %s has already ended (%s), so it cannot be canceled', wanted, run.status));
    elsif wanted = batchwork.run_id() then
        perform batchwork_private.fail('BW005', format('run %s cannot cancel itself', wanted),
            'Raise an error to stop it, or skip the step with only_if.');
    end if;
    perform batchwork_private.cancel_run(wanted, format('canceled by %s', who));
    perform batchwork_private.log_audit('cancel', run.path, wanted, batchwork_private.audited_run(run), null);
end $$;

create or replace function batchwork.cancel(run_id bigint) returns void
language sql as $$
    select batchwork_private.cancel_for(current_user, run_id)
$$;
comment on function batchwork.cancel is
    'Stops a pending or running run. Work in flight rolls back; finished steps and records stay.';

call batchwork_private.expose('cancel_for');
