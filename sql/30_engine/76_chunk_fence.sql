-- Taking a chunk and completing it. Both happen in the transaction that does its work, so each
-- record is done exactly once.

-- The next free chunk after a position. Nulls: nothing is left for this worker.
--   reject_room  how many more rejects the batch can take and still go on; null for any number
create or replace function batchwork_private.take_chunk(
    claim bigint, after_position bigint,
    out first_position bigint, out records text[], out reject_room integer
)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    batch record;
begin
    select run_ids[1] as run_id, step_nos[1] as step_no, action = 'undo' as undoing, spreads, reject_limit - (
        select count(*) from batchwork_private.rejects
        where run_id = run_ids[1] and step_no = step_nos[1] and reject_limit is not null)::integer as reject_room
    into batch from batchwork_private.held_claims where id = claim and action in ('records', 'undo');
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    elsif batch.reject_room < 0 then
        return;
    elsif batch.spreads then
        select position, chunk.records, batch.reject_room into first_position, records, reject_room
        from batchwork_private.chunks chunk
        where run_id = batch.run_id and step_no = batch.step_no and finished = batch.undoing
            and position > after_position
        order by position limit 1
        for update skip locked;
    else
        -- The only worker skips nothing: a lock could only be a stale attempt's, which cannot commit.
        select position, chunk.records, batch.reject_room into first_position, records, reject_room
        from batchwork_private.chunks chunk
        where run_id = batch.run_id and step_no = batch.step_no and finished = batch.undoing
            and position > after_position
        order by position limit 1
        for update;
    end if;
end $$;

create or replace function batchwork_private.records_at(claim bigint, positions bigint[])
returns table ("position" bigint, record text)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    held batchwork_private.claims := batchwork_private.held_claim(claim);
    chunk record;
begin
    select next.position, next.records || '{}'::text[] as records into chunk
    from batchwork_private.chunks next
    where run_id = held.run_ids[1] and step_no = held.step_nos[1]
        and finished = (held.action = 'undo') and next.position <= positions[1]
    order by next.position desc limit 1;
    return query select wanted, chunk.records[wanted - chunk.position + 1] from unnest(positions) wanted;
end $$;

-- Completes the first `processed` records of a chunk; a null position means all chunks. The
-- update of the claim's row is the fence: it fails once the claim has been revoked.
create or replace function batchwork_private.complete_chunk(
    claim bigint, first_position bigint, processed integer, rejected jsonb, new_warning text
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
        keeps_finished or action = 'undo' as keeps_records
    into batch;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    elsif first_position is null then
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
            first_position + processed, taken[processed + 1:], greatest(processed, chunk_size / 16));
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
            case when processed > 0 and not batch.undoing then record end
        from jsonb_populate_recordset(null::batchwork_private.rejects, rejected);
    end if;
end $$;

-- `rejected` is a list of {position, sqlstate, message}. Reading a record as JSON uses the item's
-- types, so that part runs as the owner.
create or replace function batchwork_private.complete_chunk_with_rejects(
    claim bigint, first_position bigint, processed integer, rejected jsonb, warning text
) returns void
language plpgsql as $$
begin
    execute pg_catalog.format($query$
        select pg_catalog.jsonb_agg(reject || pg_catalog.jsonb_build_object(
            'record', stored.record, 'item', stored.record::%s))
        from rows from (
            pg_catalog.jsonb_array_elements($2),
            batchwork_private.records_at($1, array(
                select (value ->> 'position')::bigint from pg_catalog.jsonb_array_elements($2)))
        ) stored (reject, position, record)
    $query$, pg_catalog.to_regtype('pg_temp.batchwork_item')) into rejected using claim, rejected;
    perform batchwork_private.complete_chunk(claim, first_position, processed, rejected, warning);
end $$;

call batchwork_private.expose('take_chunk', 'records_at', 'complete_chunk', 'complete_chunk_with_rejects');
