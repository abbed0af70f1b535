grant select on batchwork.runners, batchwork.error_log, batchwork.health, batchwork.active_runs to public;

-- Definer functions that take proof of the caller, and check its rights.
grant execute on function
    batchwork_private.clear_for, batchwork_private.restart_for, batchwork_private.health_for,
    batchwork_private.unfinished_run_ids, batchwork_private.newest_own_runs, batchwork_private.prune,
    batchwork_private.coming_owners, batchwork_private.report_login
to public;
