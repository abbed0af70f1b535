grant select on batchwork.loaded_files, batchwork.staged_data to public;
grant select, insert, update, delete on
    batchwork.target_applications, batchwork.data_rules, batchwork.periods, batchwork.period_mappings
to public;

-- These run with the caller's own rights.
grant execute on function
    batchwork_private.read_amount, batchwork_private.full_year, batchwork_private.read_date,
    batchwork_private.read_month, batchwork_private.read_period,
    batchwork_private.qualified_name, batchwork_private.fillable_columns, batchwork_private.key_among,
    batchwork_private.dimension_columns, batchwork_private.for_dimensions, batchwork_private.for_amounts,
    batchwork_private.prepare_rows, batchwork_private.count_amounts, batchwork_private.file_cells_sql,
    batchwork_private.stage_rows, batchwork_private.accumulate_cells, batchwork_private.write_target,
    batchwork_private.merge_rows, batchwork_private.insert_cells_sql, batchwork_private.trial_sql,
    batchwork_private.prepare_insert, batchwork_private.leading_refusals, batchwork_private.plan_load
to public;

-- A definer function that takes proof of the caller.
grant execute on function batchwork_private.readable_applications to public;

-- Definer functions that answer only the session of a step that loads files.
grant execute on function
    batchwork_private.open_file_batch, batchwork_private.record_file, batchwork_private.repeat_problem,
    batchwork_private.files_to_archive, batchwork_private.mark_archived,
    batchwork_private.file_batch_outcome, batchwork_private.current_application,
    batchwork_private.order_problem, batchwork_private.begin_staging, batchwork_private.stage_cells,
    batchwork_private.staged_for, batchwork_private.plan_file
to public;
