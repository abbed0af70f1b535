-- One path for errors, timeouts, cancels and lost workers. A step is first marked as `stopping`.
-- Once no worker has it, resolve_stopped retries it, undoes its records or ends it.

-- Whose fault an error is, by its SQLSTATE. A handler's own exception has none.
--   passing  nobody's: a conflict between transactions, which another try can get past
--   step     a lock, or trouble with a server
--   record   that of the record in hand, if there is one: bad data, or an error that the body raised
--   unclear  a broken body or a lack of resources, unless other records pass
create or replace function batchwork_private.judge_error(code text) returns text
language sql immutable
return case
    when code in ('40001', '40P01') then 'passing'
    when code in ('55P03', '53100', '53300', '2D000', 'BW007') or left(code, 2) in ('08', '58') or code like '57P%'
        then 'step'
    when code = '2200H' or left(code, 2) in (
        '0A', '10', '24', '25', '26', '28', '2B', '2F', '34', '38', '39', '3B', '3D', '3F', '42', '53', '54', '55',
        '57', 'BW', 'F0', 'HV', 'XX') then 'unclear'
    else 'record'
end;

-- Adds to the log of each step's current attempt. The first failure is the one that is kept.
create or replace function batchwork_private.note_attempts(entries batchwork_private.step_notes[]) returns void
language plpgsql as $$
begin
    insert into batchwork_private.attempts as kept
    select step.run_id, step.step_no, step.attempts, step.runner, step.backend_pid,
        coalesce(step.retried_at, step.started_at),
        case when note.message is not null then batchwork_private.clock() end,
        left(note.sqlstate, 5), left(note.message, 10000), left(note.detail, 10000),
        left(note.hint, 10000), left(note.context, 10000), note.notices[:100],
        right(note.traceback, 20000), right(note.output, 100000), note.retry_after, note.is_final
    from unnest(entries) entry, batchwork_private.step_at(entry.run_id, entry.step_no) step,
        jsonb_populate_record(null::batchwork_private.attempts, entry.notes) note
    where step.attempts > 0
    on conflict (run_id, step_no, attempt) do update
    set failed_at = coalesce(kept.failed_at, excluded.failed_at),
        sqlstate = coalesce(kept.sqlstate, excluded.sqlstate),
        message = coalesce(kept.message, excluded.message),
        detail = coalesce(kept.detail, excluded.detail),
        hint = coalesce(kept.hint, excluded.hint),
        context = coalesce(kept.context, excluded.context),
        notices = (kept.notices || excluded.notices)[:100],
        traceback = coalesce(kept.traceback, excluded.traceback),
        output = coalesce(kept.output, excluded.output),
        retry_after = coalesce(kept.retry_after, excluded.retry_after),
        is_final = coalesce(kept.is_final, excluded.is_final);
end $$;

-- A step that is being undone has failed already, so its undo is given up instead.
create or replace function batchwork_private.mark_failed(errors batchwork_private.step_notes[]) returns void
language plpgsql as $$
begin
    perform batchwork_private.note_attempts(errors);
    with abandoned as (
        update batchwork_private.batches batch set undo_abandoned = true
        from unnest(errors) failure
        where batch.run_id = failure.run_id and batch.step_no = failure.step_no and not undo_abandoned
            and (batchwork_private.step_at(failure.run_id, failure.step_no)).action = 'undo'
        returning batch.run_id, batch.step_no
    )
    update batchwork_private.steps step
    set stopping = 'failed', deadline = null, message = left(case when action = 'undo'
        then message || '; undo did not finish: ' else '' end || (failure.notes ->> 'message'), 10000)
    from unnest(errors) failure
    where step.run_id = failure.run_id and step.step_no = failure.step_no and step.finished_at is null
        and (stopping is null or (step.run_id, step.step_no) in (table abandoned));
end $$;

create type batchwork_private.retry as (run_id bigint, step_no integer, counts_as text, pause interval);

-- Whether a failed step gets another attempt, which allowance that uses, and how soon. Else null.
create or replace function batchwork_private.plan_retry(step batchwork_private.steps)
returns batchwork_private.retry
language plpgsql as $$
declare
    most_conflicts constant integer := 100;
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
    parent batchwork.processes;
    failure batchwork_private.attempts;
begin
    if step.request_type = 'test' then
        return null;
    end if;
    select * into failure from batchwork_private.attempts
    where run_id = step.run_id and step_no = step.step_no and attempt = step.attempts;
    if failure.sqlstate in ('55P03', '40P01') then
        parent := batchwork_private.parent_group(step.run_id, step.parent_no);
        if step.lock_failures < parent.lock_retries then
            return (step.run_id, step.step_no, 'lock'::text, parent.lock_retry_wait);
        end if;
    -- A deadlock is left to the settings above, since each one costs the server a second.
    elsif batchwork_private.judge_error(failure.sqlstate) = 'passing'
        and step.conflicts < most_conflicts and batchwork_private.is_repeatable(step)
    then
        return (step.run_id, step.step_no, 'conflict'::text, random() * step.conflicts ^ 2 * interval '1 ms');
    elsif failure.sqlstate = '2D000' and step.kind = 'sql' and not step.outside_transaction
        and step.conflicts < most_conflicts and (
            select batchwork_private.runs_outside_transaction(step, compiled) from batchwork_private.compiled
            where process_id = step.process_id)
    then
        return (step.run_id, step.step_no, 'conflict'::text, interval '0');
    end if;
    if step.failures < process.retries and failure.is_final is not true then
        return (step.run_id, step.step_no, 'failure'::text, least(
            greatest(process.retry_wait * (2 ^ least(step.failures, 16) * (1 + random() / 4)), failure.retry_after),
            greatest(process.retry_wait, '1 day')));
    end if;
    return null;
end $$;

-- Whether work that stopped midway left nothing behind, and so may simply be done again.
create or replace function batchwork_private.is_repeatable(step batchwork_private.steps) returns boolean
language sql stable as $$
    select not step.outside_transaction
        and (step.action <> 'execute' or (select repeatable from batchwork_private.kinds where name = step.kind))
$$;

-- Back to pending for another attempt. A step keeps its locks and its committed records.
create or replace function batchwork_private.restart_steps(retries batchwork_private.retry[]) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    later batchwork_private.block[];
    at_once batchwork_private.step_id[];
begin
    with restarted as (
        update batchwork_private.steps step
        set state = 'blocked', waits_for = 'time', status = 'pending', stopping = null, deadline = null,
            time_left = null, action = null, last_action = null, outside_transaction = false,
            condition_met = condition_met and batchwork_private.may_have_committed(step),
            failures = failures + (counts_as = 'failure')::integer,
            lock_failures = lock_failures + (counts_as = 'lock')::integer,
            conflicts = conflicts + (counts_as = 'conflict')::integer,
            losses = losses + (counts_as = 'loss')::integer
        from unnest(retries) retry where step.run_id = retry.run_id and step.step_no = retry.step_no
        returning step.run_id, step.step_no, pause, message
    )
    select array_agg((run_id, step_no, 'time', moment + pause, null, format('waiting to retry at %s, after: %s',
            date_trunc('second', moment + pause), message))::batchwork_private.block) filter (where pause > '0'),
        array_agg((run_id, step_no)::batchwork_private.step_id) filter (where pause <= '0')
    into later, at_once from restarted;
    perform batchwork_private.block_steps(later), batchwork_private.enqueue_steps(at_once);
end $$;

-- For stopping steps that no worker has, and groups whose steps have all ended.
create or replace function batchwork_private.resolve_stopped(ids batchwork_private.step_id[]) returns void
language plpgsql as $$
declare
    step batchwork_private.steps;
    ending batchwork_private.ending;
    retry batchwork_private.retry;
    endings batchwork_private.ending[];
    retries batchwork_private.retry[];
begin
    for step in select * from batchwork_private.steps_in(ids) where state <> 'ended' loop
        -- A stop that comes after the last record has committed changes nothing.
        ending := case when step.action = 'records' then batchwork_private.batch_ending(step) end;
        if ending.status is null and step.action is distinct from 'undo' then
            retry := case when step.stopping = 'failed' then batchwork_private.plan_retry(step) end;
            if retry.counts_as is not null then
                perform batchwork_private.retry_rejects(step);
                retries := retries || retry;
                continue;
            end if;
            continue when batchwork_private.start_undo(step);
        end if;
        if step.outside_transaction then
            step.message := step.message || '; it ran outside a transaction, so part of it may have committed';
        end if;
        endings := endings || case
            when ending.status is not null then ending
            when step.stopping = 'failed' then
                batchwork_private.ending_of(step.run_id, step.step_no, 'finished', 'error', step.message)
            when step.attempts = 0 and step.step_no > 0 then
                batchwork_private.ending_of(step.run_id, step.step_no, 'skipped', null, null)
            else batchwork_private.ending_of(step.run_id, step.step_no, 'canceled', null, step.message)
        end;
    end loop;
    if retries is not null then
        perform batchwork_private.restart_steps(retries);
    end if;
    perform batchwork_private.end_steps(endings);
end $$;

-- Takes a step from a worker that died or was told to stop. `blamed` is false for a graceful stop.
create or replace function batchwork_private.lose_attempt(step batchwork_private.steps, reason text, blamed boolean)
returns void
language plpgsql as $$
declare
    most_restarts constant integer := 3;
    is_batch boolean := step.action in ('records', 'undo');
    failure text := case
        when not batchwork_private.is_repeatable(step) then 'the outcome is unknown: '
        when blamed and step.losses >= most_restarts
            then format('lost %s times in a row without progress: ', step.losses + 1)
    end || reason;
    notes batchwork_private.step_notes[] := array[
        (step.run_id, step.step_no,
            jsonb_build_object('message', coalesce(failure, reason)))::batchwork_private.step_notes];
begin
    if failure is not null then
        perform batchwork_private.mark_failed(notes);
        perform batchwork_private.resolve_stopped(array[(step.run_id, step.step_no)::batchwork_private.step_id])
        where not is_batch;
        return;
    end if;
    perform batchwork_private.note_attempts(notes);
    if is_batch then
        -- Its other workers go on, as part of the next attempt.
        update batchwork_private.steps
        set losses = losses + blamed::integer, attempts = attempts + 1, retried_at = batchwork_private.clock()
        where run_id = step.run_id and step_no = step.step_no;
    else
        perform batchwork_private.restart_steps(array[(step.run_id, step.step_no,
            case when blamed then 'loss' else 'nothing' end, '0')::batchwork_private.retry]);
    end if;
end $$;

call batchwork_private.expose('judge_error');
