-- Taking a chunk and completing it. Both happen in the transaction that does its work, so each
-- record is done exactly once.

--   rejects  those of the batch so far, if it has a limit      suspects  those that no later record has passed
--   crash    how its one record has ended its worker, once that has happened three times
create type batchwork_private.chunk_head as (first bigint, size integer, rejects integer, suspects integer, crash text);

-- The next free chunk after a position. Nulls: nothing is left for this worker.
create or replace function batchwork_private.take_chunk(
    claim bigint, after_position bigint, reject_limit integer, out head batchwork_private.chunk_head, out records text[]
)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    batch record;
    chunk batchwork_private.chunks;
begin
    select run_ids[1] as run_id, step_nos[1] as step_no, action = 'undo' as undoing, spreads, (
            select count(*) from batchwork_private.rejects
            where run_id = run_ids[1] and step_no = step_nos[1] and reject_limit is not null) as rejects, (
            select count(*) from batchwork_private.rejects
            where run_id = run_ids[1] and step_no = step_nos[1] and suspected_at is not null) as suspects
    into batch from batchwork_private.held_claims where id = claim and (action in ('records', 'undo') or is_test);
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    elsif batch.rejects > reject_limit then
        return;
    elsif batch.spreads then
        select * into chunk from batchwork_private.chunks
        where run_id = batch.run_id and step_no = batch.step_no and finished = batch.undoing
            and position > after_position
        order by position limit 1
        for update skip locked;
    else
        -- The only worker skips nothing: a lock could only be a stale attempt's, which cannot commit.
        select * into chunk from batchwork_private.chunks
        where run_id = batch.run_id and step_no = batch.step_no and finished = batch.undoing
            and position > after_position
        order by position limit 1
        for update;
    end if;
    head := (chunk.position, chunk.size, batch.rejects, batch.suspects,
        case when chunk.crashes >= 3 then 'it ended its worker 3 times; the last time, ' || chunk.crash end);
    records := chunk.records || '{}'::text[];
end $$;

-- Consecutive records of one chunk.
create or replace function batchwork_private.read_records(claim bigint, first_position bigint, count integer)
returns text[]
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    held batchwork_private.claims := batchwork_private.held_claim(claim);
begin
    return (
        select records[first_position - position + 1 : first_position - position + count]
        from batchwork_private.chunks
        where run_id = held.run_ids[1] and step_no = held.step_nos[1] and finished = (held.action = 'undo')
            and position <= first_position
        order by position desc limit 1);
end $$;

-- Completes the first `processed` records of a chunk; a null position means all chunks. The
-- update of the claim's row is the fence: it fails once the claim has been revoked. A test needs none.
-- `rejected` is a list of {position, sqlstate, message, is_suspect, record, item}.
create or replace function batchwork_private.complete_chunk(
    claim bigint, first_position bigint, processed bigint, rejected jsonb, confirms boolean, new_warning text
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    batch record;
    chunk_size integer;
    taken text[];
begin
    update batchwork_private.held_claims
    set items_done = items_done
            + greatest(0, processed - jsonb_array_length(rejected)) * case when action = 'undo' then -1 else 1 end,
        warning = coalesce(warning, left(new_warning, 10000))
    where id = claim and action in ('records', 'undo')
    returning run_ids[1] as run_id, step_nos[1] as step_no, action = 'undo' as undoing,
        keeps_finished or action = 'undo' as keeps_records, is_test
    into batch;
    if not found then
        select run_ids[1] as run_id, step_nos[1] as step_no, false as undoing, false as keeps_records, is_test
        into batch from batchwork_private.held_claims where id = claim and is_test;
    end if;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    if confirms then
        -- Only those that failed before this transaction's records passed.
        update batchwork_private.rejects set suspected_at = null where ctid = any(array(
            select ctid from batchwork_private.rejects
            where run_id = batch.run_id and step_no = batch.step_no and suspected_at is not null
                and (suspected_at < now() or batch.is_test)
            for update skip locked));
    end if;

    if first_position is null then
        delete from batchwork_private.chunks where run_id = batch.run_id and step_no = batch.step_no;
    elsif processed > 0 then
        delete from batchwork_private.chunks
        where run_id = batch.run_id and step_no = batch.step_no and finished = batch.undoing
            and position = first_position
        returning size, case when processed < size or batch.keeps_records then records end
        into chunk_size, taken;
        if not found then
            perform batchwork_private.fail('40001', 'another worker has taken over the chunk');
        elsif taken is null and rejected = '[]' then
            return;
        end if;
    end if;

    if processed < chunk_size then
        -- What was slow or troublesome goes back in pieces, which other workers can share.
        perform batchwork_private.store_chunks(batch.run_id, batch.step_no, batch.undoing,
            first_position + processed, taken[processed + 1:], greatest(processed::integer, chunk_size / 32));
    end if;
    if taken is not null and batch.keeps_records then
        -- Finished records are kept for undo, and undone ones for resume.
        insert into batchwork_private.chunks (run_id, step_no, finished, position, size, records)
        select batch.run_id, batch.step_no, not batch.undoing, min(record_no), count(*),
            array_agg(record order by record_no)
        from (
            select record, first_position + number - 1 as record_no, number - row_number() over () as stretch
            from unnest(taken[:processed]) with ordinality entry (record, number)
            where not rejected @> jsonb_build_array(jsonb_build_object('position', first_position + number - 1))
        ) good
        group by stretch;
    end if;
    if rejected <> '[]' then
        insert into batchwork_private.rejects
        select batch.run_id, batch.step_no, position, item, left(sqlstate, 5),
            left(case when batch.undoing then 'undo failed: ' else '' end || message, 10000),
            case when processed > 0 and not batch.undoing then record end,
            case when is_suspect then clock_timestamp() end
        from jsonb_to_recordset(rejected) reject (
            position bigint, item jsonb, sqlstate text, message text, record text, is_suspect boolean);
    end if;
end $$;

call batchwork_private.expose('take_chunk', 'read_records', 'complete_chunk');
