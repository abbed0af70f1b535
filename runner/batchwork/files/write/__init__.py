"""Writing a query's rows to a file, as they arrive."""
