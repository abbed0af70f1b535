"""`batchwork run`: a supervisor process, and worker processes that claim and execute steps."""
