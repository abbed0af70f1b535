grant select, insert, update, delete on batchwork.reports, batchwork.process_reports, batchwork.contacts
to public;
grant select on
    batchwork.process_kinds, batchwork.notifications, batchwork.run_reports, batchwork.report_parameters,
    batchwork_private.kept_reports
to public;

-- These run with the caller's own rights.
grant execute on function
    batchwork_private.params_in, batchwork_private.bound_query, batchwork_private.execute_notify,
    batchwork_private.report_file_name
to public;

-- Definer functions that check the caller's rights, or answer only the session of a claim.
grant execute on function
    batchwork_private.offer_routes,
    batchwork_private.take_message, batchwork_private.attachments_of, batchwork_private.settle_message,
    batchwork_private.has_messages, batchwork_private.describe_report, batchwork_private.keep_report
to public;
