-- What a batch's rejects mean for its result.

create or replace function batchwork_private.is_past_reject_limit(
    of_run bigint, number integer, reject_limit integer
) returns boolean
language plpgsql stable as $$
begin
    if reject_limit is null then
        return false;
    end if;
    return exists (
        select from batchwork_private.rejects where run_id = of_run and step_no = number
        offset reject_limit);
end $$;

-- The rejects of a step in one sentence, as the notes of an attempt. Null if it has none.
create or replace function batchwork_private.describe_rejects(step batchwork_private.steps)
returns jsonb
language sql stable as $$
    select jsonb_build_object('sqlstate', sqlstate, 'message', case
        when count(*) over () = 1 then format('record %s was rejected: %s', position, message)
        else format('%s records were rejected; the first is record %s: %s', count(*) over (), position, message)
    end)
    from batchwork_private.rejects where run_id = step.run_id and step_no = step.step_no
    order by position limit 1
$$;

-- Why its rejects make a batch fail, as the notes of an attempt, or null. `is_unproven` says that no record has
-- passed, so its suspects are not to blame.
create or replace function batchwork_private.batch_failure(step batchwork_private.steps) returns jsonb
language plpgsql stable as $$
declare
    fewest_for_all constant integer := 10;
    reject_limit integer := (batchwork_private.batch_rules(step)).reject_limit;
    is_past_limit boolean := batchwork_private.is_past_reject_limit(step.run_id, step.step_no, reject_limit);
    counts record;
    failure jsonb;
begin
    -- Counting the rejects of a batch that is under way would take longer and longer.
    if not is_past_limit and exists (
        select from batchwork_private.chunks where run_id = step.run_id and step_no = step.step_no and not finished
    ) then
        return null;
    end if;
    counts := batchwork_private.count_items(step.run_id, step.step_no, step.step_no);
    select jsonb_build_object('is_unproven', true, 'sqlstate', sqlstate,
        'message', format('%s (at record %s)', message, position))
    into failure from batchwork_private.rejects
    where run_id = step.run_id and step_no = step.step_no and suspected_at is not null and counts.done = 0
    order by position limit 1;
    if found or not is_past_limit
        and (counts.failed = counts.total and counts.total >= fewest_for_all) is not true
        or not is_past_limit and step.request_type = 'resume'
    then
        return failure;
    end if;
    failure := batchwork_private.describe_rejects(step);
    return failure || jsonb_build_object('message', case
        when not is_past_limit then 'no record passed: '
        when reject_limit = 0 then ''
        when step.request_type = 'test' and reject_limit = batchwork_private.most_test_rejects()
            then format('a test stops past %s rejects: ', reject_limit)
        else format('past max_rejects (%s): ', reject_limit) end || (failure ->> 'message'));
end $$;

-- A batch has stopped. Its suspects are rejects if they were the reason, and otherwise still to do.
create or replace function batchwork_private.resolve_suspects(step batchwork_private.steps, are_to_blame boolean)
returns void
language plpgsql as $$
begin
    if are_to_blame then
        update batchwork_private.rejects set suspected_at = null
        where run_id = step.run_id and step_no = step.step_no and suspected_at is not null;
    else
        perform batchwork_private.requeue_rejects(step.run_id, step.step_no, step.run_id, only_suspects => true);
        delete from batchwork_private.rejects
        where run_id = step.run_id and step_no = step.step_no and suspected_at is not null;
    end if;
end $$;

-- Null unless every record has been dealt with, and well enough.
create or replace function batchwork_private.batch_ending(step batchwork_private.steps)
returns batchwork_private.ending
language plpgsql stable as $$
declare
    warning text;
begin
    if exists (
        select from batchwork_private.chunks
        where run_id = step.run_id and step_no = step.step_no and not finished
    ) or batchwork_private.batch_failure(step) is not null then
        return null;
    end if;
    warning := coalesce(batchwork_private.describe_rejects(step) ->> 'message', (
        select batch.warning from batchwork_private.batches batch
        where run_id = step.run_id and step_no = step.step_no));
    return batchwork_private.ending_of(
        step.run_id, step.step_no, 'finished', case when warning is null then 'success' else 'warning' end, warning);
end $$;
