-- The moves between a step's states.
--
-- Lock order: a run's step 0, then its other steps, then workers. Whoever changes a run's steps
-- from outside holds its step 0. Steps of other runs are only ever taken with SKIP LOCKED.

create or replace view batchwork_private.waiting_steps as
select * from batchwork_private.steps where ready_at is not null
union all
select * from batchwork_private.steps where wake_at is not null;

-- Found without reading the history: every unfinished run has a step waiting or in hand.
create or replace view batchwork_private.unfinished_runs as
select * from batchwork_private.steps
where step_no = 0 and finished_at is null and run_id = any(array(
    select run_id from batchwork_private.waiting_steps
    union
    select unnest(run_ids) from batchwork_private.workers
));

create or replace function batchwork_private.lock_step(of_run bigint, number integer)
returns batchwork_private.steps
language plpgsql as $$
declare
    step batchwork_private.steps;
begin
    select * into step from batchwork_private.steps
    where run_id = of_run and step_no = 0 for no key update;
    if number <> 0 then
        select * into step from batchwork_private.steps
        where run_id = of_run and step_no = number for no key update;
    end if;
    return step;
end $$;

create or replace function batchwork_private.need_of(step_process integer) returns text
language plpgsql stable as $$
begin
    return coalesce(
        (select needs from batchwork_private.compiled where process_id = step_process), '*');
end $$;

-- A test run calls no handler and needs no tool, so any worker of its queue will do.
create or replace function batchwork_private.need_of_test_run(step_process integer) returns text
language sql stable as $$
    select coalesce((select batchwork_private.need(queue, 'sql') from batchwork.processes where id = step_process), '*')
$$;

-- A null action means that a new attempt starts when the step is taken.
create or replace function batchwork_private.make_ready(step batchwork_private.steps, next_action text)
returns void
language plpgsql as $$
begin
    update batchwork_private.steps
    set ready_at = case when attempts = 0 and step_no = 0 then due_at else batchwork_private.clock() end,
        needs = case when request_type = 'test' then batchwork_private.need_of_test_run(process_id)
            else batchwork_private.need_of(process_id) end,
        action = next_action,
        message = case when stopping is not null then message end,
        wake_at = null, awaited_lock = null, claim_id = null, outcome = null
    where run_id = step.run_id and step_no = step.step_no;
    perform batchwork_private.wake('batchwork_work');
end $$;

create or replace function batchwork_private.put_to_sleep(
    step batchwork_private.steps, next_action text, pause interval, reason text
) returns void
language plpgsql as $$
begin
    update batchwork_private.steps
    set wake_at = batchwork_private.clock() + pause, action = next_action, message = reason,
        ready_at = null, claim_id = null, outcome = null
    where run_id = step.run_id and step_no = step.step_no;
    perform batchwork_private.wake('batchwork_tick');
end $$;

-- Back to pending, keeping its lock name and its committed records.
create or replace function batchwork_private.start_again(
    step batchwork_private.steps, pause interval, reason text
) returns void
language plpgsql as $$
begin
    update batchwork_private.steps
    set status = 'pending', stopping = null, deadline = null, outside_transaction = false
    where run_id = step.run_id and step_no = step.step_no;
    if pause > '0' then
        perform batchwork_private.put_to_sleep(step, null, pause, reason);
    else
        perform batchwork_private.make_ready(step, null);
    end if;
end $$;

-- Ends a step, skips what never started below it, and lets its group go on.
create or replace function batchwork_private.end_step(
    step batchwork_private.steps, new_status text, new_result text, new_message text
) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    counts record;
begin
    update batchwork_private.steps
    set status = 'skipped', finished_at = moment, done = done or step.done,
        message = case when done then message end
    where run_id = step.run_id and step_no > step.step_no and step_no <= step.last_no
        and finished_at is null;
    select * into counts from batchwork_private.count_items(step.run_id, step.step_no, step.last_no);
    delete from batchwork_private.chunks
    where run_id = step.run_id and step_no = step.step_no and finished;
    update batchwork_private.steps
    set status = new_status, result = new_result, message = left(new_message, 10000),
        finished_at = moment, done = step.done,
        items_total = counts.total, items_done = counts.done, items_failed = counts.failed,
        ready_at = null, wake_at = null, deadline = null, alert_at = null, awaited_lock = null,
        claim_id = null, action = null, stopping = null, outcome = null
    where run_id = step.run_id and step_no = step.step_no
    returning * into step;
    perform batchwork_private.announce_end(step.run_id, step.step_no);
    perform batchwork_private.after_end(step);
end $$;

-- What follows from an ended step. Safe to repeat, because a worker's own transaction ends a
-- step and this part comes later, when its claim is settled.
create or replace function batchwork_private.after_end(step batchwork_private.steps) returns void
language plpgsql as $$
begin
    perform batchwork_private.release_locks(step.run_id);
    if step.parent_no is not null then
        perform batchwork_private.advance_group(step);
    elsif step.on_overlap is not null then
        perform batchwork_private.release_next_run(step.job_id);
    end if;
end $$;
