-- keep_history. An index by age would slow every run, so runners walk the primary keys instead,
-- a slice at a time, and start again at the end.

-- Nothing younger than this is past its own or the general keep_history.
create or replace function batchwork_private.all_kept_since(moment timestamptz, keep interval) returns timestamptz
language sql stable
return batchwork_private.kept_since(moment, least(keep, (select min(keep_history) from batchwork.processes),
    (select min(keep_history) from batchwork_private.binned)));

-- This and prune_jobs look at the ids after `after_id`, and move it on: to null at their end.
create or replace function batchwork_private.prune_runs(
    inout after_id bigint, slice integer, moment timestamptz, keep interval, out removed integer
)
language plpgsql as $$
declare
    young timestamptz := batchwork_private.all_kept_since(moment, keep);
    seen record;
begin
    -- No run is made before it is due, so every run after a young one is young.
    if (select due_at from batchwork_private.steps where run_id > after_id order by run_id limit 1) > young then
        slice := 1;
    end if;
    with step as (
        select run_id, step_no, process_id, due_at, finished_at from batchwork_private.steps
        where run_id > after_id order by run_id, step_no limit slice
    ), by_process as (
        select array_agg(run_id) as run_ids, array_agg(finished_at) as ends, batchwork_private.kept_since(
            moment, coalesce(batchwork_private.own_keep_history(process_id, keep), keep)) as since
        from step where step_no = 0 and finished_at <= young group by process_id
    )
    select max(run_id) as last_id, bool_or(due_at > young) as is_young, (
        select array_agg(run.id) from by_process, unnest(run_ids, ends) run (id, finished_at)
        where run.finished_at <= since) as expired
    into seen from step;
    if batchwork_private.trim_records(seen.expired) then
        removed := slice;
    else
        removed := batchwork_private.forget_ended(seen.expired);
        after_id := case when not seen.is_young then seen.last_id end;
    end if;
end $$;

-- A named job stays: its name is what keeps INSERT ... ON CONFLICT from making it, and firing it,
-- again.
create or replace function batchwork_private.prune_jobs(
    inout after_id bigint, slice integer, moment timestamptz, keep interval, out removed integer
)
language plpgsql as $$
declare
    longest_queue constant integer := 20000;
    young timestamptz := batchwork_private.all_kept_since(moment, keep);
    spent tid[];
    was_maintaining boolean;
begin
    select max(id), array_agg(row_id) filter (
        where next_at is null and name is null and (last_due_at > young) is not true
            and case when repeat is null then last_due_at when enabled then greatest(until, last_due_at) end
                <= batchwork_private.kept_since(moment, coalesce(
                    (select case when editors = '{}' then keep_history
                        else batchwork_private.own_keep_history(id, keep) end
                     from batchwork.processes where path = job_name), keep))
            and (repeat is null or until is not null))
    into after_id, spent
    from (select ctid as row_id, * from batchwork.scheduled_jobs where id > after_id order by id limit slice) job;
    removed := 0;
    -- A job outlasts its unfinished runs, and finding those means reading the queue.
    if spent is null or exists (select from batchwork_private.waiting_steps offset longest_queue) then
        return;
    end if;
    was_maintaining := batchwork_private.set_maintenance(true);
    delete from batchwork.scheduled_jobs where id = any(array(
        select id from (
            select id from batchwork.scheduled_jobs where ctid = any(spent) and next_at is null
            for update skip locked) locked
        except select job_id from batchwork_private.unfinished_runs));
    get diagnostics removed = row_count;
    was_maintaining := batchwork_private.set_maintenance(was_maintaining);
end $$;

-- Removes a slice. True if there is enough to remove that it is worth calling again now.
create or replace function batchwork_private.prune_history() returns boolean
language plpgsql as $$
declare
    slice constant integer := 2000;
    moment timestamptz := batchwork_private.clock();
    keep interval := (select keep_history from batchwork.settings);
    sweep batchwork_private.sweeps;
    done record;
    more boolean;
begin
    if not pg_try_advisory_xact_lock(hashtext('batchwork pruning'), 0) then
        return false;
    end if;
    delete from batchwork_private.events where ctid = any(array(
        select ctid from batchwork_private.events
        where logged_at < batchwork_private.kept_since(moment, greatest(keep, '1 day')) limit slice));
    more := found;
    more := batchwork_private.prune_audit(moment, slice) or more;
    for sweep in select * from batchwork_private.sweeps loop
        if sweep.after_id = 0 then
            sweep.last_id := coalesce(case sweep.subject
                when 'runs' then (select max(run_id) from batchwork_private.steps)
                else (select max(id) from batchwork.scheduled_jobs)
            end, 0);
        end if;
        if sweep.subject = 'runs' then
            done := batchwork_private.prune_runs(sweep.after_id, slice, moment, keep);
        else
            done := batchwork_private.prune_jobs(sweep.after_id, slice, moment, keep);
        end if;
        more := more or done.removed >= slice / 100;
        sweep.after_id := case when done.after_id < sweep.last_id then done.after_id else 0 end;
        update batchwork_private.sweeps set after_id = sweep.after_id, last_id = sweep.last_id
        where subject = sweep.subject and after_id <> sweep.after_id;
    end loop;
    return more;
end $$;
