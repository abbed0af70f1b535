grant execute on function
    batchwork_private.clock,
    batchwork_private.fail,
    batchwork_private.is_admin,
    batchwork_private.is_user
to public;
