-- Settings that would do nothing, each with the one that does what was probably meant. A value that is wrong
-- anywhere is left to its CHECK.

create or replace function batchwork_private.unused_settings(process batchwork.processes) returns text[]
language sql immutable as $$
    select array(
        select format('%s does nothing here: %s', setting, advice)
        from (
            select process.items is not null as is_batch,
                process.items is not null or process.kind = 'import' as has_rows,
                process.kind in ('group', 'call') as has_steps,
                case when process.kind in ('sql', 'python') then 'it is for a record batch, which has items'
                    else format('a process of kind %s has no records', process.kind) end as no_items,
                'a category does not run; a group does' as is_no_group
        ) facts, lateral (values
            ('transaction_mode', process.transaction_mode in ('rollback', 'continue') and not has_rows, case
                when not has_steps then no_items
                when process.transaction_mode = 'continue' then 'a group goes on after an error with continue_on_error'
                else 'each step commits by itself, so put what must roll back together into one body'
            end),
            ('transaction_type', process.transaction_type = 'async' and not is_batch, case
                when has_steps then 'a group starts its steps together with parallel'
                when process.kind = 'open_batch' then 'set the option "execution_mode" to "parallel"'
                else no_items
            end),
            ('pool', process.pool > 0 and not (is_batch and process.transaction_type = 'async'), case
                when is_batch then 'it needs transaction_type = ''async'''
                else no_items || '; lock_name keeps runs apart'
            end),
            ('max_rejects',
                process.max_rejects >= 0 and not (has_rows and process.transaction_mode = 'continue'),
                case when has_rows then 'it needs transaction_mode = ''continue''' else no_items end),
            ('undo', process.undo is not null and not (is_batch and process.transaction_mode = 'rollback'),
                case when is_batch then 'it needs transaction_mode = ''rollback''' else no_items end),
            ('undo', process.undo is not null and process.kind = 'sql'
                    and not exists (select from batchwork_private.split_statements(process.undo)),
                'it is empty'),
            ('the option "chunked"', process.options @> '{"chunked": true}' and not is_batch, no_items),
            ('parallel', process.parallel and process.kind <> 'group',
                'it is for a group; a batch spreads its records with transaction_type = ''async'''),
            ('continue_on_error', process.continue_on_error and process.kind <> 'group',
                'set it on the group; a batch goes on after a bad record with transaction_mode = ''continue'''),
            ('continue_on_warning', not process.continue_on_warning and process.kind <> 'group', 'set it on the group'),
            ('result_on_error', process.result_on_error in ('success', 'warning') and not has_steps,
                'set it on the group'),
            ('result_on_warning', process.result_on_warning in ('success', 'error') and not has_steps,
                'set it on the group'),
            ('lock_retries', process.lock_retries between 1 and 10 and process.kind <> 'group',
                'set it on the group, or use retries'),
            ('lock_timeout', process.lock_timeout <> '5 seconds' and process.kind <> 'group',
                'set it on the group, with lock_retries, or begin the body with SET lock_timeout'),
            ('timeout', process.timeout is not null and process.kind = 'category', is_no_group),
            ('only_if', process.only_if is not null and process.kind = 'category', is_no_group),
            ('lock_name', process.lock_name is not null and process.kind = 'category', is_no_group)
        ) rule (setting, is_unused, advice)
        where is_unused)
$$;

-- Those that a process already had may stay, and a dump may bring them: validate lists them.
create or replace function batchwork_private.new_unused_setting(before batchwork.processes, after batchwork.processes)
returns text
language sql stable as $$
    select problem from unnest(batchwork_private.unused_settings(after)) problem
    where problem <> all(batchwork_private.unused_settings(before)) and to_regclass('pg_temp.dumped_processes') is null
    limit 1
$$;

call batchwork_private.expose('unused_settings');
