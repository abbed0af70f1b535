-- How long messages are tried and kept.

create or replace function batchwork_private.delivery_window() returns interval
language sql immutable
return interval '3 days';

-- For runs that are being removed. A message that is still on its way stays, with its reports, and
-- goes on a later call.
create or replace function batchwork_private.forget_notifications(run_ids bigint[]) returns void
language plpgsql as $$
declare
    oldest timestamptz := batchwork_private.clock() - batchwork_private.delivery_window();
begin
    run_ids := run_ids || array(select run_id from batchwork_private.outbox where outlives_run);
    delete from batchwork_private.outbox where run_id = any(run_ids) and (try_at is null or queued_at < oldest);
    update batchwork_private.outbox set outlives_run = true where run_id = any(run_ids) and not outlives_run;
    delete from batchwork_private.kept_reports kept
    where run_id = any(run_ids) and not exists (select from batchwork_private.outbox where run_id = kept.run_id);
    delete from batchwork_private.late_runs where run_id = any(run_ids);
end $$;
