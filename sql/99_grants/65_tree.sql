grant select on batchwork.menu, batchwork.recycle_bin to public;

-- These run with the caller's own rights.
grant execute on function
    batchwork_private.is_within, batchwork_private.substance,
    batchwork_private.name_pattern, batchwork_private.words_in, batchwork_private.names_made_by,
    batchwork_private.variables_in, batchwork_private.sql_in, batchwork_private.check_utility,
    batchwork_private.plan_problem, batchwork_private.syntax_problem, batchwork_private.sql_problems,
    batchwork_private.harmless_sql_problems, batchwork_private.target_problem,
    batchwork_private.find_problems, batchwork_private.validate_task,
    batchwork_private.most_test_rejects, batchwork_private.list_test_records, batchwork_private.test_records,
    batchwork_private.test_check, batchwork_private.test_step,
    batchwork_private.dollar_quoted, batchwork_private.readable_literal, batchwork_private.columns_of,
    batchwork_private.insert_of, batchwork_private.dump_processes, batchwork_private.dump_reports,
    batchwork_private.dump_jobs, batchwork_private.dump_permissions, batchwork_private.dumped_columns,
    batchwork_private.load_rows, batchwork_private.load_processes, batchwork_private.load_jobs
to public;

-- Definer functions that take proof of the caller, and check its rights.
grant execute on function
    batchwork_private.menu_for, batchwork_private.approve_for, batchwork_private.admit_edits,
    batchwork_private.move_for, batchwork_private.rename_for,
    batchwork_private.copy_for, batchwork_private.admit_deletion, batchwork_private.bin_of,
    batchwork_private.restore_for, batchwork_private.empty_bin_for, batchwork_private.processes_to_validate,
    batchwork_private.folders_above
to public;

-- Definer functions that answer only a worker's own connection, or the session of its claim.
grant execute on function batchwork_private.advance_test, batchwork_private.enter_test_step to public;
