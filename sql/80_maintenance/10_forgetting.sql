-- Removing history.

-- The one place that deletes a run's rows. The caller has locked each run's step 0, and knows
-- that it has ended and that no worker holds it.
create or replace function batchwork_private.forget_runs(run_ids bigint[]) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    resumed bigint[];
begin
    delete from batchwork_private.attempts where run_id = any(run_ids);
    delete from batchwork_private.rejects where run_id = any(run_ids);
    delete from batchwork_private.batches where run_id = any(run_ids);
    delete from batchwork_private.chunks where run_id = any(run_ids);
    delete from batchwork_private.held_locks where run_id = any(run_ids);
    perform batchwork_private.forget_notifications(run_ids);
    with deleted as (
        delete from batchwork_private.steps where run_id = any(run_ids) returning resumed_from
    )
    select array_agg(resumed_from) into resumed from deleted where resumed_from is not null;
    -- A run that outlives its successor must not be resumed a second time.
    update batchwork_private.steps set outcome = '{"resumed": true}'
    where run_id = any(resumed) and step_no = 0;
end $$;
