-- A new release may compile the same definitions differently.
select batchwork_private.compile_process(path) from batchwork.processes;
