select batchwork_private.define_kind('check', 'Rejects each row that its query returns.', 'database',
    body => 'a query for the rows that should not exist',
    options => '{"severity": {"type": "string", "default": "error", "values": ["error", "warning"]}}');

create or replace function batchwork_private.execute_check(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    failed bigint;
begin
    perform batchwork_private.run_code(pg_catalog.format($code$
        for batchwork_item in %s loop
            batchwork_count := batchwork_count + 1;
            batchwork_rejects := batchwork_rejects || pg_catalog.jsonb_build_object(
                'position', batchwork_count, 'item', batchwork_item,
                'sqlstate', '23514', 'message', 'failed the check');
            if batchwork_count %% 1000 = 0 then
                perform batchwork_private.store_rejects(pg_catalog.to_jsonb(batchwork_rejects));
                batchwork_rejects := '{}';
            end if;
        end loop;
        perform batchwork_private.store_rejects(pg_catalog.to_jsonb(batchwork_rejects)),
            pg_catalog.set_config('batchwork.value', batchwork_count::text, true);
        $code$, batchwork_private.compile_rows(pg_catalog.format(
            'select pg_catalog.to_jsonb(batchwork_row.*) from (%s) batchwork_row',
            batchwork_private.single_query((task.process).body, 'body')))),
        task.params, task.param_types,
        $code$batchwork_item jsonb; batchwork_rejects jsonb[] := '{}'; batchwork_count bigint := 0;$code$);
    failed := pg_catalog.current_setting('batchwork.value')::bigint;
    if failed = 0 then
        return '{}'::jsonb;
    end if;
    return pg_catalog.jsonb_build_object(
        coalesce((task.process).options ->> 'severity', 'error'),
        pg_catalog.format('%s %s failed the check', failed, case failed when 1 then 'row' else 'rows' end),
        'sqlstate', '23514');
end $$;

call batchwork_private.expose('execute_check');
