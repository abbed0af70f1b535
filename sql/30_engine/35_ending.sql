-- Ending steps.

-- Announces ended steps, a row for each set of like ones. A later folder follows them by adding an
-- INSTEAD OF INSERT trigger, which runs in the transaction that ends them.
create or replace view batchwork_private.step_ends as
select process_id, request_type, status, result, cause, step_no = 0 as are_runs, about_no is not null as are_reports,
    array[]::batchwork_private.step_id[] as ids
from batchwork_private.steps where false;

-- Ends steps, skips what never started below them, frees their locks and lets their groups go on.
create or replace function batchwork_private.end_steps(endings batchwork_private.ending[]) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    ended record;
begin
    if (cardinality(endings) > 0) is not true then
        return;
    end if;
    with changed as (
        update batchwork_private.steps step
        set state = 'ended', status = ending.status, result = ending.result, message = left(ending.message, 10000),
            cause = coalesce(ending.cause, step.cause), done = done or ending.cause is not distinct from 'only_if',
            started_at = greatest(step.started_at, ending.started_at),
            finished_at = coalesce(ending.finished_at, moment), row_count = ending.row_count,
            (items_total, items_done, items_failed) = (
                select * from batchwork_private.count_items(step.run_id, step.step_no, step.last_no)
                where ending.status <> 'skipped'
                    and (action = 'execute' and kind in ('sql', 'python') and request_type <> 'test') is not true),
            waits_for = null, lock_key = null, queue_rank = null, queued_at = null, wake_at = null, deadline = null,
            time_left = null, alert_at = null, claim_id = null, action = null, last_action = null
        from unnest(endings) ending
        where step.run_id = ending.run_id and step.step_no = ending.step_no and step.finished_at is null
        returning step.run_id, step.step_no, (step.run_id, step.step_no)::batchwork_private.step_id as id, parent_no,
            last_no, holds_locks, items_total, process_id, request_type, step.status, step.result, step.cause, about_no
    )
    select array_agg(id) filter (where last_no > step_no) as groups,
        array_agg(id) filter (where parent_no is not null) as children,
        array_agg(id) filter (where items_total is not null) as batches,
        array_agg(run_id) filter (where holds_locks) as lock_holders,
        array(
            select (process_id, request_type, status, result, cause, step_no = 0, about_no is not null, array_agg(id))
                ::batchwork_private.step_ends
            from changed group by process_id, request_type, status, result, cause, step_no = 0, about_no is not null
        ) as sets
    into ended
    from changed where last_no > step_no or parent_no is not null or items_total is not null or holds_locks;
    insert into batchwork_private.step_ends select * from unnest(ended.sets);

    if ended.groups is not null then
        -- What an only_if ruled out is not left for a resume to do.
        update batchwork_private.steps below set done = true
        from batchwork_private.steps_in(ended.groups) parent
        where parent.done and below.run_id = parent.run_id and below.step_no > parent.step_no
            and below.step_no <= parent.last_no and below.finished_at is null and not below.done;
        perform batchwork_private.end_steps(array(
            select batchwork_private.ending_of(below.run_id, below.step_no, 'skipped', null, null)
            from batchwork_private.steps_in(ended.groups) parent, lateral (
                select * from batchwork_private.steps
                where run_id = parent.run_id and step_no > parent.step_no and step_no <= parent.last_no
                    and finished_at is null offset 0) below));
    end if;
    if ended.batches is not null then
        delete from batchwork_private.chunks chunk using unnest(ended.batches) id
        where chunk.run_id = id.run_id and chunk.step_no = id.step_no and finished;
    end if;
    if ended.lock_holders is not null then
        perform batchwork_private.release_locks(ended.lock_holders);
    end if;
    if ended.children is not null then
        perform batchwork_private.advance_groups(ended.children);
    end if;
end $$;

-- For a run that has ended: a word on all of it, or a longer stretch of skipped firings.
create or replace function batchwork_private.reword_run(of_run bigint, new_message text) returns void
language sql as $$
    update batchwork_private.steps set message = left(new_message, 10000), finished_at = batchwork_private.clock()
    where run_id = of_run and step_no = 0 and state = 'ended'
$$;

-- Adds a step that renders a report about an ended one, and returns its number. It has no process
-- and no parent, and so changes no result.
create or replace function batchwork_private.add_report_step(about batchwork_private.steps) returns integer
language plpgsql as $$
declare
    number integer := (select max(step_no) + 1 from batchwork_private.steps where run_id = about.run_id);
begin
    insert into batchwork_private.steps (
        run_id, step_no, last_no, about_no, owner_id, job_id, due_at, priority, request_type, time_zone, path, kind,
        needs, params, param_types, state, waits_for)
    select about.run_id, number, number, about.step_no, about.owner_id, about.job_id, about.due_at, about.priority,
        about.request_type, about.time_zone, about.path, 'report', batchwork_private.need(process.queue, 'sql'),
        compiled.param_defaults || about.params, coalesce(about.param_types, '{}') || compiled.param_types,
        'blocked', 'turn'
    from batchwork.processes process join batchwork_private.compiled on compiled.process_id = process.id
    where process.id = about.process_id;
    perform batchwork_private.enqueue_steps(array[(about.run_id, number)::batchwork_private.step_id]);
    return number;
end $$;
