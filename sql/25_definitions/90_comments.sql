comment on table batchwork.processes is
    'The tree of definitions: categories, groups and pieces of work.';
comment on column batchwork.processes.path is 'Names joined by "/". The parent must exist.';
comment on column batchwork.processes.kind is 'One of process_kinds.';
comment on column batchwork.processes.body is 'What to do: SQL, a handler''s name, as the kind says.';
comment on column batchwork.processes.options is 'The settings of the kind.';
comment on column batchwork.processes.items is 'A query. The body runs once per row, seen as item.<column>.';
comment on column batchwork.processes.transaction_type is
    'sync: records in order on one worker. async: spread over all workers.';
comment on column batchwork.processes.pool is 'async: the most records handed out at any moment.';
comment on column batchwork.processes.transaction_mode is
    'On a bad record: break (stop), rollback (stop and keep nothing) or continue.';
comment on column batchwork.processes.undo is
    'async rollback: a second body, run for each finished record after a failure or a cancel.';
comment on column batchwork.processes.max_rejects is 'continue: stop with an error past this many.';
comment on column batchwork.processes.only_if is 'A boolean query. If not true, the step is skipped.';
comment on column batchwork.processes.timeout is 'The longest that one attempt may take.';
comment on column batchwork.processes.retries is 'How many more attempts follow a failed one.';
comment on column batchwork.processes.retry_wait is 'The wait before the first retry. It then doubles.';
comment on column batchwork.processes.queue is 'Only runners that serve this queue take the step.';
comment on column batchwork.processes.enabled is 'A disabled process is skipped.';
comment on column batchwork.processes.lock_name is 'Processes that share one never run at the same time.';
comment on column batchwork.processes.position is 'The order among siblings. Default: last.';
comment on column batchwork.processes.description is 'In English. Default: the last name of the path.';
comment on column batchwork.processes.short_description is 'In English.';
comment on column batchwork.processes.translations is
    'Other languages: {"fr": {"description": ..., "short_description": ...}}.';
comment on column batchwork.processes.continue_on_error is 'Group: go on after a child''s error.';
comment on column batchwork.processes.result_on_error is 'Group: what a child''s error counts as.';
comment on column batchwork.processes.continue_on_warning is 'Group: go on after a child''s warning.';
comment on column batchwork.processes.result_on_warning is 'Group: what a child''s warning counts as.';
comment on column batchwork.processes.lock_retries is 'Group: more attempts for a child that fails on a lock.';
comment on column batchwork.processes.lock_retry_wait is 'Group: the wait before each of those.';
comment on column batchwork.processes.lock_timeout is
    'Group with lock_retries: the longest that a child waits for a lock.';
comment on column batchwork.processes.validate_first is 'Validate everything below before anything runs.';
comment on column batchwork.processes.parallel is 'Group: all children start at once.';
comment on column batchwork.processes.notify_when is 'never, always, not_success or failure.';
comment on column batchwork.processes.notify_to is 'Contacts and roles to notify.';
comment on column batchwork.processes.keep_history is 'Overrides settings.keep_history.';
comment on column batchwork.processes.id is 'Kept by Batchwork. Survives a move or a rename.';
comment on column batchwork.processes.parent_id is 'Kept by Batchwork.';
comment on column batchwork.processes.editors is
    'Kept by Batchwork: who has edited since the last approval. Empty when approved.';

comment on table batchwork.process_parameters is 'The parameters that a process sees as param.<name>.';
comment on column batchwork.process_parameters.type is 'A PostgreSQL type.';
comment on column batchwork.process_parameters.default_value is 'A constant, as text.';
comment on column batchwork.process_parameters.default_sql is
    'A query or expression, evaluated once when the run starts, as its owner, in its time zone.';
comment on column batchwork.process_parameters.required is 'A run without a value is refused.';

call batchwork_private.grant_writes('batchwork.processes', 'id', 'parent_id', 'editors');
grant select, insert, update, delete on batchwork.process_parameters to public;
