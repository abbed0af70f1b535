select batchwork_private.define_kind('sql', 'Runs SQL statements or a PL/pgSQL block.', 'database',
    body => 'SQL statements or a PL/pgSQL block');

create or replace function batchwork_private.execute_sql(task batchwork_private.task) returns jsonb
language plpgsql as $$
begin
    -- The same SQLSTATE as the server gives for the bodies that do not show it in their text.
    if task.outside_transaction then
        perform batchwork_private.fail('25001', 'the body cannot run inside a transaction');
    end if;
    perform batchwork_private.run_code(task.code, task.params, task.param_types);
    return '{}'::jsonb;
end $$;

call batchwork_private.expose('execute_sql');
