"""`batchwork run`'s main process, which keeps time and looks after its workers."""
