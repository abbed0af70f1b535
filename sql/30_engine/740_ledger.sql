-- Taking a chunk and writing it off. Both happen in the transaction that does its work, so each
-- record is done exactly once.

-- The next free chunk after a position. Nulls: nothing is left for this lane.
--   reject_room  how many more rejects the batch can take and still go on; null for any number
create or replace function batchwork_private.take_chunk(
    claim bigint, after_position bigint,
    out first_position bigint, out records text[], out reject_room integer
)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    lane record;
begin
    select run_ids[1] as run_id, step_nos[1] as step_no, action = 'undo' as undoing, spreads, reject_limit - (
        select count(*) from batchwork_private.rejects
        where run_id = run_ids[1] and step_no = step_nos[1] and reject_limit is not null)::integer as reject_room
    into lane from batchwork_private.held_claims where id = (claim >> 32)::integer and claim_id = claim;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    elsif lane.reject_room < 0 then
        return;
    elsif lane.spreads then
        select position, chunk.records, lane.reject_room into first_position, records, reject_room
        from batchwork_private.chunks chunk
        where run_id = lane.run_id and step_no = lane.step_no and finished = lane.undoing and position > after_position
        order by position limit 1
        for update skip locked;
    else
        -- The only lane skips nothing: a lock could only be a stale attempt's, which cannot commit.
        select position, chunk.records, lane.reject_room into first_position, records, reject_room
        from batchwork_private.chunks chunk
        where run_id = lane.run_id and step_no = lane.step_no and finished = lane.undoing and position > after_position
        order by position limit 1
        for update;
    end if;
end $$;

create or replace function batchwork_private.records_at(claim bigint, positions bigint[])
returns table ("position" bigint, record text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.claim_holder(claim);
    chunk record;
begin
    select next.position, next.records || '{}'::text[] as records into chunk
    from batchwork_private.chunks next
    where run_id = worker.run_ids[1] and step_no = worker.step_nos[1]
        and finished = (worker.action = 'undo') and next.position <= positions[1]
    order by next.position desc limit 1;
    return query select wanted, chunk.records[wanted - chunk.position + 1] from unnest(positions) wanted;
end $$;

-- Writes off the first `processed` records of a chunk; a null position means all chunks. The
-- update of the worker's row is the fence: it fails once the claim has been revoked.
create or replace function batchwork_private.write_off(
    claim bigint, first_position bigint, processed integer, rejected jsonb, new_warning text
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    lane record;
    chunk_size integer;
    taken text[];
begin
    update batchwork_private.held_claims
    set items_done = items_done
            + greatest(0, processed - jsonb_array_length(rejected)) * case when action = 'undo' then -1 else 1 end,
        warning = coalesce(warning, left(new_warning, 10000))
    where id = (claim >> 32)::integer and claim_id = claim
    returning run_ids[1] as run_id, step_nos[1] as step_no, action = 'undo' as undoing,
        keeps_finished or action = 'undo' as keeps_records
    into lane;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    elsif first_position is null then
        delete from batchwork_private.chunks where run_id = lane.run_id and step_no = lane.step_no;
    elsif processed > 0 then
        delete from batchwork_private.chunks
        where run_id = lane.run_id and step_no = lane.step_no and finished = lane.undoing and position = first_position
        returning size, case when processed < size or lane.keeps_records then records end
        into chunk_size, taken;
        if not found then
            perform batchwork_private.fail('40001', 'another worker has taken over the chunk');
        elsif taken is null and rejected = '[]' then
            return;
        end if;
    end if;

    if processed < chunk_size then
        -- What was slow or troublesome goes back in pieces, which other workers can share.
        perform batchwork_private.store_chunks(lane.run_id, lane.step_no, lane.undoing,
            first_position + processed, taken[processed + 1:], greatest(processed, chunk_size / 16));
    end if;
    if taken is not null and lane.keeps_records then
        -- Finished records are kept for undo, and undone ones for resume.
        insert into batchwork_private.chunks (run_id, step_no, finished, position, size, records)
        select lane.run_id, lane.step_no, not lane.undoing, min(place), count(*),
            array_agg(record order by place)
        from (
            select record, first_position + number - 1 as place, number - row_number() over () as stretch
            from unnest(taken[:processed]) with ordinality entry (record, number)
            where not rejected @> jsonb_build_array(jsonb_build_object('position', first_position + number - 1))
        ) good
        group by stretch;
    end if;
    if rejected <> '[]' then
        insert into batchwork_private.rejects
        select lane.run_id, lane.step_no, position, item, left(sqlstate, 5),
            left(case when lane.undoing then 'undo failed: ' else '' end || message, 10000),
            case when processed > 0 and not lane.undoing then record end
        from jsonb_populate_recordset(null::batchwork_private.rejects, rejected);
    end if;
end $$;

-- `rejected` is a list of {position, sqlstate, message}. Reading a record as JSON uses the item's
-- types, so that part runs as the owner.
create or replace function batchwork_private.write_off_rejects(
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
    perform batchwork_private.write_off(claim, first_position, processed, rejected, warning);
end $$;

-- For kinds that reject rows without being record batches.
create or replace function batchwork_private.add_rejects(of_run bigint, number integer, rejected jsonb)
returns void
language sql as $$
    insert into batchwork_private.rejects (run_id, step_no, position, item, sqlstate, message)
    select of_run, number, position, item, left(sqlstate, 5), left(message, 10000)
    from jsonb_populate_recordset(null::batchwork_private.rejects, rejected)
$$;

create or replace function batchwork_private.store_rejects(rejected jsonb) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.add_rejects(run_id, step_no, rejected) from batchwork_private.current_step()
$$;

call batchwork_private.expose('write_off_rejects', 'store_rejects', 'take_chunk', 'records_at', 'write_off');
