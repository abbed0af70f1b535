-- Removes runs with all that hangs on them. The caller has locked each run's step 0, and knows
-- that it has ended and that no worker holds it.
create or replace function batchwork_private.forget_runs(run_ids bigint[]) returns void
language sql set enable_seqscan = off set jit = off as $$
    delete from batchwork_private.skipped where run_id = any(run_ids);
    select batchwork_private.forget_notifications(run_ids), batchwork_private.delete_runs(run_ids)
$$;
