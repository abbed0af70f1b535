-- Row security limits these to what the role may see and change. Columns that Batchwork keeps
-- are left out.
grant select, update on batchwork.settings to public;
grant select, delete on batchwork.processes, batchwork.scheduled_jobs to public;
grant select, insert, update, delete on batchwork.process_parameters, batchwork.job_parameters to public;
do $$
declare
    writable record;
begin
    for writable in
        select attrelid::regclass as relation, string_agg(quote_ident(attname), ', ') as columns
        from pg_attribute
        where attrelid in ('batchwork.processes'::regclass, 'batchwork.scheduled_jobs'::regclass)
            and attnum > 0 and not attisdropped
            and attname not in ('id', 'parent_id', 'editors', 'next_at', 'last_due_at')
        group by attrelid
    loop
        execute format('grant insert (%1$s), update (%1$s) on %2$s to public',
            writable.columns, writable.relation);
    end loop;
end $$;

grant select on
    batchwork.permissions, batchwork.upcoming,
    batchwork.task_log, batchwork.step_log, batchwork.attempt_log, batchwork.rejected_records,
    batchwork_private.steps, batchwork_private.shown_steps, batchwork_private.attempts,
    batchwork_private.rejects, batchwork_private.own_roles
to public;

-- These run with the caller's own rights.
grant execute on routine
    batchwork_private.clock, batchwork_private.fail, batchwork_private.installer,
    batchwork_private.in_maintenance, batchwork_private.branch, batchwork_private.covers,
    batchwork_private.scan_enclosed, batchwork_private.split_statements, batchwork_private.compile_statement,
    batchwork_private.compile_dynamic, batchwork_private.quoted_block,
    batchwork_private.compile_body, batchwork_private.single_query, batchwork_private.param_columns,
    batchwork_private.compile_program, batchwork_private.run_code, batchwork_private.evaluate,
    batchwork_private.is_true, batchwork_private.check_values, batchwork_private.parameter_value,
    batchwork_private.check_params, batchwork_private.check_time_zone, batchwork_private.request_run,
    batchwork_private.perform_task, batchwork_private.compute_defaults, batchwork_private.execute_sql,
    batchwork_private.execute_check, batchwork_private.execute_wait,
    batchwork_private.describe_columns, batchwork_private.item_columns, batchwork_private.list_records,
    batchwork_private.prepare_records, batchwork_private.loop_position,
    batchwork_private.blames_record, batchwork_private.run_chunk, batchwork_private.write_off_rejects
to public;

-- Definer functions that take proof of the caller, and check its rights.
grant execute on function
    batchwork_private.is_admin, batchwork_private.is_user, batchwork_private.require_admin,
    batchwork_private.require_edit, batchwork_private.branches, batchwork_private.own_role_ids,
    batchwork_private.own_role_names, batchwork_private.set_permission, batchwork_private.admit_editor,
    batchwork_private.mark_edited, batchwork_private.admit_job, batchwork_private.admit_change,
    batchwork_private.start_run, batchwork_private.cancel_for, batchwork_private.resume_for,
    batchwork_private.live_counts, batchwork_private.waiting_for,
    batchwork_private.register_runner, batchwork_private.register_worker, batchwork_private.heartbeat,
    batchwork_private.tick, batchwork_private.narrow_claim, batchwork_private.report_exit,
    batchwork_private.revoke_runner, batchwork_private.retire_runner, batchwork_private.is_drained
to public;

-- Definer functions that answer only a worker's own connection.
grant execute on function
    batchwork_private.claim, batchwork_private.open_session, batchwork_private.close_session,
    batchwork_private.report_login_failure, batchwork_private.report_notes,
    batchwork_private.report_progress, batchwork_private.leave_transaction,
    batchwork_private.renew_worker, batchwork_private.keep_lane, batchwork_private.step_key
to public;

-- Definer functions that answer only the session in which a claim is being worked on.
grant execute on function
    batchwork_private.enter_step, batchwork_private.describe_step, batchwork_private.hold_claim,
    batchwork_private.finish_action, batchwork_private.finish_quietly,
    batchwork_private.defaults_to_compute, batchwork_private.store_rejects,
    batchwork_private.begin_listing, batchwork_private.add_records, batchwork_private.take_chunk,
    batchwork_private.records_at, batchwork_private.write_off
to public;
