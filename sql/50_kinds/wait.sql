select batchwork_private.define_kind('wait',
    'Waits for a time, or until the query in its body is true.', 'database',
    options => '{"for": {"type": "interval"}, "every": {"type": "interval", "default": "1 second"}}');

create or replace function batchwork_private.check_wait_process(process batchwork.processes)
returns void
language sql as $$
    select batchwork_private.fail('BW002',
        format('process "%s": a wait needs either options.for or a query in body', process.path))
    where num_nonnulls(process.body, process.options ->> 'for') <> 1
$$;

create or replace function batchwork_private.execute_wait(task batchwork_private.task) returns jsonb
language sql as $$
    select case
        when batchwork_private.is_true((task.process).body, 'body', task.params, task.param_types)
        then '{}'::jsonb else '{"again": true}'
    end
$$;

call batchwork_private.expose('execute_wait');
