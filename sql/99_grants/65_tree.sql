grant select on batchwork.menu, batchwork.recycle_bin to public;

-- These run with the caller's own rights.
grant execute on function
    batchwork_private.is_within, batchwork_private.substance
to public;

-- Definer functions that take proof of the caller, and check its rights.
grant execute on function
    batchwork_private.menu_for, batchwork_private.approve_for, batchwork_private.admit_edits,
    batchwork_private.admit_removal, batchwork_private.move_for, batchwork_private.rename_for,
    batchwork_private.copy_for, batchwork_private.finish_deletion, batchwork_private.bin_of,
    batchwork_private.restore_for, batchwork_private.empty_bin_for
to public;
