-- Storing, counting and handing on a batch's records.

create or replace function batchwork_private.store_chunks(
    of_run bigint, number integer, are_finished boolean, first_position bigint, given text[],
    chunk_size integer
) returns void
language plpgsql as $$
declare
    half integer := cardinality(given) / chunk_size / 2 * chunk_size;
begin
    -- Cutting a slice takes as long as the array, so a long one is halved first.
    if half > 16 * chunk_size then
        perform batchwork_private.store_chunks(of_run, number, are_finished, first_position, given[:half], chunk_size),
            batchwork_private.store_chunks(
                of_run, number, are_finished, first_position + half, given[half + 1:], chunk_size);
        return;
    end if;
    insert into batchwork_private.chunks (run_id, step_no, finished, position, size, records)
    select of_run, number, are_finished, first_position + first - 1,
        least(chunk_size, cardinality(given) - first + 1), given[first : first + chunk_size - 1]
    from generate_series(1, cardinality(given), chunk_size) first;
end $$;

create or replace function batchwork_private.requeue_rejects(
    of_run bigint, number integer, to_run bigint, only_suspects boolean default false
) returns void
language sql as $$
    insert into batchwork_private.chunks (run_id, step_no, position, size, records)
    select to_run, number, min(position), count(*), array_agg(record order by position)
    from (
        select position, record, position - row_number() over (order by position) as stretch
        from batchwork_private.rejects
        where run_id = of_run and step_no = number and record is not null
            and (suspected_at is not null or not only_suspects)
    ) rejected
    group by stretch, position / (
        select chunk_size from batchwork_private.batches where run_id = of_run and step_no = number)
$$;

-- Before a retry. What a file kind rejected stays, since the next attempt may not read that file again.
create or replace function batchwork_private.retry_rejects(step batchwork_private.steps) returns void
language plpgsql as $$
begin
    if step.kind = 'check' or step.action = 'records' then
        perform batchwork_private.requeue_rejects(step.run_id, step.step_no, step.run_id);
        with deleted as (
            delete from batchwork_private.rejects where run_id = step.run_id and step_no = step.step_no returning 1
        )
        update batchwork_private.batches
        set definition = null, former_rejects = greatest(former_rejects, (select count(*) from deleted))
        where run_id = step.run_id and step_no = step.step_no;
    end if;
end $$;

-- A handler has ended its worker in a call for these records. Cuts their chunk so that the next try tells
-- more, and counts the crashes of a record that is alone.
create or replace function batchwork_private.isolate_crash(step batchwork_private.steps, called int8range, reason text)
returns boolean
language plpgsql as $$
declare
    chunk batchwork_private.chunks;
    from_no integer;
    to_no integer;
begin
    delete from batchwork_private.chunks
    where (run_id, step_no, finished, position) = (
        select run_id, step_no, finished, position from batchwork_private.chunks
        where run_id = step.run_id and step_no = step.step_no and finished = (step.action = 'undo')
            and position <= lower(called)
        order by position desc limit 1) and upper(called) <= position + size
    returning * into chunk;
    if not found then
        return false;
    end if;
    from_no := lower(called) - chunk.position + 1;
    to_no := upper(called) - chunk.position;
    perform batchwork_private.store_chunks(step.run_id, step.step_no, chunk.finished,
        chunk.position + part.first - 1, chunk.records[part.first : part.last], part.size)
    from (values (1, from_no - 1, chunk.size), (from_no, to_no, greatest(1, (to_no - from_no + 1) / 32)),
        (to_no + 1, chunk.size, chunk.size)) part (first, last, size);
    update batchwork_private.chunks set crashes = chunk.crashes + 1, crash = reason
    where run_id = step.run_id and step_no = step.step_no and finished = chunk.finished and position = lower(called)
        and from_no = to_no;
    return true;
end $$;

-- Gives a resumed run the records that the old one left or rejected.
create or replace function batchwork_private.pass_on_records(old_run bigint, new_run bigint)
returns void
language plpgsql as $$
begin
    update batchwork_private.chunks set run_id = new_run where run_id = old_run;
    perform batchwork_private.requeue_rejects(old_run, step_no, new_run)
    from batchwork_private.batches where run_id = old_run and columns is not null;
    insert into batchwork_private.batches (run_id, step_no, columns, chunk_size, total, former_rejects)
    select new_run, batch.step_no, batch.columns, batch.chunk_size, (
        select coalesce(sum(size), 0) from batchwork_private.chunks
        where run_id = new_run and step_no = batch.step_no), greatest(batch.former_rejects, (
        select count(*) from batchwork_private.rejects where run_id = old_run and step_no = batch.step_no))
    from batchwork_private.batches batch where run_id = old_run and columns is not null;
end $$;

-- For kinds that reject rows without being record batches.
create or replace function batchwork_private.add_rejects(of_run bigint, number integer, rejected jsonb)
returns void
language sql as $$
    insert into batchwork_private.rejects (run_id, step_no, position, item, sqlstate, message, suspected_at)
    select of_run, number, position, item, left(sqlstate, 5), left(message, 10000), suspected_at
    from jsonb_populate_recordset(null::batchwork_private.rejects, rejected)
$$;

create or replace function batchwork_private.store_rejects(rejected jsonb) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.add_rejects(run_id, step_no, rejected) from batchwork_private.current_step()
$$;

-- Progress of work that has not committed yet.
create or replace function batchwork_private.record_progress(
    claim batchwork_private.claims, new_done bigint, new_total bigint, new_uncommitted bigint
) returns void
language sql as $$
    insert into batchwork_private.batches as batch (run_id, step_no, done, total, uncommitted)
    values (claim.run_ids[1], claim.step_nos[1], coalesce(new_done, 0), new_total, coalesce(new_uncommitted, 0))
    on conflict (run_id, step_no) do update
    set done = coalesce(new_done, batch.done), total = coalesce(new_total, batch.total),
        uncommitted = coalesce(new_uncommitted, batch.uncommitted)
$$;

-- The counts of a subtree as they are now. Null if it has no records.
create or replace function batchwork_private.count_items(
    of_run bigint, first_no integer, final_no integer, out total bigint, out done bigint, out failed bigint
)
language plpgsql stable as $$
begin
    select sum(batch.total), sum(batch.done) + (
            select coalesce(sum(items_done), 0) from batchwork_private.claims
            where action in ('records', 'undo') and run_ids[1] = of_run and step_nos[1] between first_no and final_no),
        (
            select count(*) from batchwork_private.rejects
            where run_id = of_run and step_no between first_no and final_no)
    into total, done, failed
    from batchwork_private.batches batch where run_id = of_run and step_no between first_no and final_no;
    if done is null and failed = 0 then
        failed := null;
    end if;
end $$;

call batchwork_private.expose('store_rejects');
