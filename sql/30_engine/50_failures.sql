-- One path for errors, timeouts, cancels and lost workers. A step is first marked as `stopping`,
-- and concluded once no worker has it in hand.

-- Adds to the log of a step's current attempt. The first failure is the one that is kept.
create or replace function batchwork_private.note_attempt(step batchwork_private.steps, notes jsonb)
returns void
language sql as $$
    insert into batchwork_private.attempts as kept
    select step.run_id, step.step_no, step.attempts, step.runner, step.backend_pid,
        coalesce(step.retried_at, step.started_at),
        case when told.message is not null then batchwork_private.clock() end,
        left(told.sqlstate, 5), left(told.message, 10000), left(told.detail, 10000),
        left(told.hint, 10000), left(told.context, 10000), told.notices[:100],
        right(told.traceback, 20000), right(told.output, 100000)
    from jsonb_populate_record(null::batchwork_private.attempts, notes) told
    on conflict (run_id, step_no, attempt) do update
    set failed_at = coalesce(kept.failed_at, excluded.failed_at),
        sqlstate = coalesce(kept.sqlstate, excluded.sqlstate),
        message = coalesce(kept.message, excluded.message),
        detail = coalesce(kept.detail, excluded.detail),
        hint = coalesce(kept.hint, excluded.hint),
        context = coalesce(kept.context, excluded.context),
        notices = (kept.notices || excluded.notices)[:100],
        traceback = coalesce(kept.traceback, excluded.traceback),
        output = coalesce(kept.output, excluded.output)
$$;

create or replace function batchwork_private.mark_failed(step batchwork_private.steps, notes jsonb)
returns void
language plpgsql as $$
begin
    perform batchwork_private.note_attempt(step, notes);
    update batchwork_private.steps
    set stopping = 'failed', message = left(notes ->> 'message', 10000), ready_at = null
    where run_id = step.run_id and step_no = step.step_no and finished_at is null and stopping is null;
end $$;

-- Makes a failed step wait for its next attempt, if it has one left.
create or replace function batchwork_private.retry(step batchwork_private.steps) returns boolean
language plpgsql as $$
declare
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
    judge batchwork.processes := batchwork_private.judging_group(step);
    on_lock boolean := step.lock_failures < judge.lock_retries and exists (
        select from batchwork_private.attempts
        where run_id = step.run_id and step_no = step.step_no and attempt = step.attempts
            and sqlstate in ('55P03', '40P01'));
    pause interval;
begin
    if step.request_type = 'test' then
        return false;
    elsif on_lock then
        pause := judge.lock_retry_wait;
        step.lock_failures := step.lock_failures + 1;
    elsif step.failures < process.retries then
        pause := least(
            process.retry_wait * (2 ^ least(step.failures, 16) * (1 + random() / 4)),
            greatest(process.retry_wait, '1 day'));
        step.failures := step.failures + 1;
    else
        return false;
    end if;
    update batchwork_private.steps set failures = step.failures, lock_failures = step.lock_failures
    where run_id = step.run_id and step_no = step.step_no;
    -- What a file kind rejected may belong to a file that the next attempt does not read again.
    if step.kind in ('sql', 'python', 'check') then
        perform batchwork_private.requeue_rejects(step.run_id, step.step_no, step.run_id);
        delete from batchwork_private.rejects where run_id = step.run_id and step_no = step.step_no;
    end if;
    perform batchwork_private.start_again(step, pause, format('waiting to retry at %s, after: %s',
        date_trunc('second', batchwork_private.clock() + pause), step.message));
    return true;
end $$;

create or replace function batchwork_private.conclude(of_run bigint, number integer) returns void
language plpgsql as $$
declare
    step batchwork_private.steps := batchwork_private.lock_step(of_run, number);
    is_group boolean := step.last_no > step.step_no and step.action in ('serial', 'parallel');
begin
    if step.finished_at is not null or is_group and batchwork_private.has_open_steps(step) then
        return;
    end if;
    -- A stop that comes after the last record has committed changes nothing.
    if step.action is not distinct from 'records' and batchwork_private.end_batch_if_complete(step) then
        return;
    elsif step.stopping is not distinct from 'failed' and step.action is distinct from 'undo'
        and batchwork_private.retry(step)
    then
        return;
    elsif step.action is distinct from 'undo' and batchwork_private.start_undo(step) then
        return;
    elsif step.stopping = 'canceled' then
        perform batchwork_private.end_step(step, 'canceled', null, step.message);
    else
        perform batchwork_private.end_step(step, 'finished', 'error', step.message);
    end if;
end $$;

-- Takes a step from a worker that died or was told to stop. `blamed` is false for a graceful stop.
create or replace function batchwork_private.lose_attempt(
    step batchwork_private.steps, reason text, blamed boolean
) returns void
language plpgsql as $$
declare
    most_restarts constant integer := 3;
begin
    if step.outside_transaction or step.action = 'execute'
        and not (select repeatable from batchwork_private.kinds where name = step.kind)
    then
        reason := 'the outcome is unknown: ' || reason;
    elsif blamed and step.losses >= most_restarts then
        reason := format('lost %s times in a row without progress: %s', step.losses + 1, reason);
    else
        perform batchwork_private.note_attempt(step, jsonb_build_object('message', reason));
        update batchwork_private.steps set losses = losses + blamed::integer
        where run_id = step.run_id and step_no = step.step_no;
        if step.action in ('records', 'undo') then
            -- Its other lanes go on, as part of the next attempt.
            update batchwork_private.steps set attempts = attempts + 1, retried_at = batchwork_private.clock()
            where run_id = step.run_id and step_no = step.step_no;
        else
            perform batchwork_private.start_again(step, '0', null);
        end if;
        return;
    end if;
    perform batchwork_private.fail_step(step, jsonb_build_object('message', reason));
    if step.action not in ('records', 'undo') then
        perform batchwork_private.conclude(step.run_id, step.step_no);
    end if;
end $$;

-- Like mark_failed, except that a step which is being undone has failed already: its undo is
-- given up, and the log says so.
create or replace function batchwork_private.fail_step(step batchwork_private.steps, notes jsonb)
returns void
language plpgsql as $$
begin
    perform batchwork_private.mark_failed(step, notes);
    if step.action = 'undo' then
        update batchwork_private.steps
        set stopping = 'failed', action = 'undo', outcome = '{"abandoned": true}', ready_at = null,
            message = format('%s; undo did not finish: %s', message, notes ->> 'message')
        where run_id = step.run_id and step_no = step.step_no and outcome is null;
    end if;
end $$;

-- Tells the workers that have any of these steps in hand to stop. One that shares its claim with
-- other steps is left alone: its runner narrows that claim within moments, and stops it then.
create or replace function batchwork_private.revoke_workers(step batchwork_private.steps)
returns boolean
language plpgsql as $$
begin
    update batchwork_private.workers set revoked = coalesce(revoked, 'stopped')
    where run_ids = array[step.run_id] and cardinality(step_nos) = 1 and action <> 'undo'
        and step_nos[1] between step.step_no and step.last_no;
    if found then
        perform pg_notify('batchwork_tick', 'revoked');
        return true;
    end if;
    return false;
end $$;

-- Stops a step and everything below it, at once unless finished records must be undone.
create or replace function batchwork_private.stop_subtree(
    top batchwork_private.steps, how text, reason text
) returns void
language plpgsql as $$
declare
    number integer;
begin
    update batchwork_private.steps
    set status = 'skipped', finished_at = batchwork_private.clock(), message = null,
        ready_at = null, wake_at = null, awaited_lock = null
    where run_id = top.run_id and step_no > top.step_no and step_no <= top.last_no
        and finished_at is null and attempts = 0;
    update batchwork_private.steps
    set stopping = case when step_no = top.step_no then how else 'canceled' end, message = reason,
        ready_at = null, wake_at = null, awaited_lock = null, deadline = null
    where run_id = top.run_id and step_no between top.step_no and top.last_no
        and finished_at is null and action is distinct from 'undo';
    perform batchwork_private.revoke_workers(top);
    for number in
        select step_no from batchwork_private.steps
        where run_id = top.run_id and step_no between top.step_no and top.last_no
            and finished_at is null and action is distinct from 'undo'
        order by step_no desc
    loop
        perform batchwork_private.conclude(top.run_id, number);
    end loop;
end $$;

create or replace function batchwork_private.time_out(step batchwork_private.steps) returns void
language plpgsql as $$
declare
    reason text := format('timed out after %s (its timeout)',
        (select timeout from batchwork.processes where id = step.process_id));
begin
    update batchwork_private.steps set deadline = null, wake_at = null
    where run_id = step.run_id and step_no = step.step_no;
    if step.last_no > step.step_no then
        perform batchwork_private.stop_subtree(step, 'failed', reason);
        return;
    end if;
    perform batchwork_private.mark_failed(step, jsonb_build_object('message', reason, 'sqlstate', '57014'));
    if not batchwork_private.revoke_workers(step) then
        perform batchwork_private.conclude(step.run_id, step.step_no);
    end if;
end $$;
