-- The engine: the only folder that writes steps, attempts, claims, results, locks and records.
--
-- A step is in one of four states, and one function leads to each:
--   blocked  block_steps    waits for its turn in a group, its children, a time or a lock
--   ready    enqueue_steps  in the queue, or blocked instead if it lacks a lock
--   claimed  start_steps    a worker has it
--   ended    end_steps
--
-- Lock order: steps by run and number, then claims, then workers. Whoever ends a step holds its run's
-- step 0. Whatever goes against that order uses SKIP LOCKED.

create type batchwork_private.step_id as (run_id bigint, step_no integer);

create type batchwork_private.block as (
    run_id bigint, step_no integer, waits_for text, wake_at timestamptz, action text, message text
);

create type batchwork_private.ending as (
    run_id bigint, step_no integer, status text, result text, message text, cause text,
    started_at timestamptz, finished_at timestamptz, row_count bigint
);

-- `notes` has the names of attempt_log's columns.
create type batchwork_private.step_notes as (run_id bigint, step_no integer, notes jsonb);

create or replace function batchwork_private.ending_of(
    run_id bigint, step_no integer, status text, result text, message text, cause text default null
) returns batchwork_private.ending
language sql immutable
return (run_id, step_no, status, result, message, cause, null, null, null)::batchwork_private.ending;

create or replace function batchwork_private.steps_in(ids batchwork_private.step_id[])
returns setof batchwork_private.steps
language sql stable as $$
    select step.* from unnest(ids) id, lateral (
        select * from batchwork_private.steps where run_id = id.run_id and step_no = id.step_no offset 0) step
$$;

create or replace function batchwork_private.step_at(of_run bigint, number integer) returns batchwork_private.steps
language plpgsql stable as $$
declare
    step batchwork_private.steps;
begin
    select * into step from batchwork_private.steps where run_id = of_run and step_no = number;
    return step;
end $$;

create or replace function batchwork_private.lock_step(of_run bigint, number integer)
returns batchwork_private.steps
language plpgsql as $$
declare
    step batchwork_private.steps;
begin
    select * into step from batchwork_private.steps where run_id = of_run and step_no = 0 for no key update;
    if number <> 0 then
        select * into step from batchwork_private.steps where run_id = of_run and step_no = number for no key update;
    end if;
    return step;
end $$;

create or replace view batchwork_private.waiting_steps as
select * from batchwork_private.steps where state = 'ready'
union all
select * from batchwork_private.steps where wake_at is not null and state <> 'ready'
union all
select * from batchwork_private.steps where lock_key is not null;

-- Found without reading the history: every unfinished run has a step that waits or is claimed.
create or replace view batchwork_private.unfinished_runs as
select * from batchwork_private.steps
where step_no = 0 and finished_at is null and run_id = any(array(
    select run_id from batchwork_private.waiting_steps
    union
    select unnest(run_ids) from batchwork_private.claims
));

-- The first ready step of each need and owner, by one index probe each: work that nobody serves
-- never slows down the rest.
create or replace view batchwork_private.queue_heads as
with recursive head as (
    (
        select needs, owner_id, queue_rank, queued_at, run_id, step_no from batchwork_private.steps
        where state = 'ready'
        order by needs, owner_id, queue_rank, queued_at, run_id, step_no limit 1
    )
    union all
    select next.* from head, lateral (
        select needs, owner_id, queue_rank, queued_at, run_id, step_no from batchwork_private.steps
        where state = 'ready' and (needs, owner_id) > (head.needs, head.owner_id)
        order by needs, owner_id, queue_rank, queued_at, run_id, step_no limit 1
    ) next
)
select * from head;
