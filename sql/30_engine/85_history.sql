-- Changes to the history of runs.

-- The one place that deletes a run's rows. The caller has locked each run's step 0, and knows
-- that it has ended and that no worker holds it.
create or replace function batchwork_private.delete_runs(run_ids bigint[]) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    resumed bigint[];
begin
    delete from batchwork_private.attempts where run_id = any(run_ids);
    delete from batchwork_private.rejects where run_id = any(run_ids);
    delete from batchwork_private.batches where run_id = any(run_ids);
    delete from batchwork_private.chunks where run_id = any(run_ids);
    delete from batchwork_private.held_locks where run_id = any(run_ids);
    with deleted as (
        delete from batchwork_private.steps where run_id = any(run_ids) returning resumed_from
    )
    select array_agg(resumed_from) into resumed from deleted where resumed_from is not null;
    -- A run that outlives its successor must not be resumed a second time.
    update batchwork_private.steps set unresumable = 'resumed'
    where run_id = any(resumed) and step_no = 0;
end $$;

-- Takes a slice off runs with too many records to delete at once. False if there are none.
create or replace function batchwork_private.trim_records(expired bigint[]) returns boolean
language plpgsql as $$
declare
    most_rejects constant integer := 20000;
    most_chunks constant integer := 500;
begin
    if not exists (select from batchwork_private.rejects where run_id = any(expired) offset most_rejects)
        and not exists (select from batchwork_private.chunks where run_id = any(expired) offset most_chunks)
    then
        return false;
    end if;
    -- A resume would now miss records, so the mark forbids it.
    with marked as (
        update batchwork_private.steps set unresumable = 'pruned'
        where step_no = 0 and run_id = any(array(
            select run_id from batchwork_private.steps run
            where run_id = any(expired) and step_no = 0 and (
                exists (select from batchwork_private.rejects where run_id = run.run_id)
                or exists (select from batchwork_private.chunks where run_id = run.run_id))
            for update skip locked))
        returning run_id
    )
    select array_agg(run_id) into expired from marked;
    delete from batchwork_private.rejects where ctid = any(array(
        select ctid from batchwork_private.rejects where run_id = any(expired) limit most_rejects));
    delete from batchwork_private.chunks where ctid = any(array(
        select ctid from batchwork_private.chunks where run_id = any(expired) limit most_chunks));
    return expired is not null;
end $$;

-- Renames a subtree's steps in the logs: those of unfinished runs, or all of them.
create or replace function batchwork_private.relabel_steps(old_top text, new_top text, ended_too boolean)
returns void
language plpgsql as $$
declare
    unfinished bigint[] := array(select run_id from batchwork_private.unfinished_runs);
    ids integer[] := array(select id from batchwork_private.subtree(new_top));
begin
    perform from batchwork_private.steps
    where step_no = 0 and run_id in (
        select run_id from batchwork_private.steps where run_id = any(unfinished) and process_id = any(ids))
    order by run_id for no key update;
    update batchwork_private.steps step
    set path = named.path, root = case when step.root is not null then
        coalesce(named.root, batchwork_private.replace_prefix(step.root, old_top, new_top)) end
    from (
        select id, path, root
        from batchwork_private.subtree(new_top) join batchwork_private.compiled on process_id = id
        union all
        select process_id, path, null from batchwork_private.binned where top ^@ (new_top || '/')
    ) named
    where step.process_id = named.id and (ended_too or step.run_id = any(unfinished));
end $$;
