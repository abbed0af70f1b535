-- The work of a test run's steps, as its owner. Rejects come back in the outcome, because whatever
-- this session stores is rolled back.

create or replace function batchwork_private.most_test_rejects() returns integer
language sql immutable
return 100000;

-- Returns the columns of the records. The settings are those of list_records.
create or replace function batchwork_private.list_test_records(task batchwork_private.task) returns text
language plpgsql set datestyle = 'ISO' set extra_float_digits = 3 as $$
declare
    query text := batchwork_private.single_query((task.process).items, 'items');
begin
    perform batchwork_private.run_query(pg_catalog.format(
        'create temp table batchwork_records as select row(batchwork_row.*)::text as record from (%s) batchwork_row',
        query), task.params, task.param_types);
    return batchwork_private.item_columns(query, task);
end $$;

create or replace function batchwork_private.test_records(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    mode text := (task.process).transaction_mode;
    room integer := least(case when mode = 'continue' then (task.process).max_rejects else 0 end,
        batchwork_private.most_test_rejects());
    total bigint;
    record_no bigint := 0;
    done bigint := 0;
    next_record text;
    item jsonb;
    context text;
    rejects jsonb[] := array[]::jsonb[];
begin
    perform batchwork_private.prepare_records(task, batchwork_private.list_test_records(task), true);
    select pg_catalog.count(*) into total from pg_temp.batchwork_records;
    begin
        for next_record in select record from pg_temp.batchwork_records loop
            record_no := record_no + 1;
            begin
                perform pg_temp.batchwork_loop(array[next_record], record_no, 'infinity');
                done := done + 1;
            exception when others or assert_failure then
                get stacked diagnostics context = pg_exception_context;
                if batchwork_private.judge_error(sqlstate, sqlerrm, context) <> 'record' then
                    raise;
                end if;
                raise info using errcode = 'BW101', message = 'rolled back';
                execute pg_catalog.format('select pg_catalog.to_jsonb($1::%s)',
                    pg_catalog.to_regtype('pg_temp.batchwork_item'))
                into item using next_record;
                rejects := rejects || pg_catalog.jsonb_build_object(
                    'position', record_no, 'item', item, 'sqlstate', sqlstate, 'message', sqlerrm);
            end;
            raise info using errcode = 'BW100', message = 'kept';
            exit when pg_catalog.cardinality(rejects) > room;
        end loop;
        if mode = 'rollback' and done < total then
            raise sqlstate 'BW102';
        end if;
    exception when sqlstate 'BW102' then
        done := 0;
    end;
    return pg_catalog.jsonb_build_object('items_total', total, 'items_done', done, 'rejects', rejects,
        'stopped', pg_catalog.cardinality(rejects) > room, 'message', case
            when pg_catalog.cardinality(rejects) > batchwork_private.most_test_rejects()
            then pg_catalog.format('a test stops past %s rejects', room) end);
end $$;

create or replace function batchwork_private.test_check(task batchwork_private.task) returns jsonb
language plpgsql as $$
declare
    outcome jsonb;
begin
    outcome := batchwork_private.execute_check(task);
    outcome := outcome || pg_catalog.jsonb_build_object('rejects', array(
        select pg_catalog.to_jsonb(reject) from batchwork_private.rejects reject
        where run_id = task.run_id and step_no = task.step_no
        order by position limit batchwork_private.most_test_rejects()));
    raise sqlstate 'BW102';
exception when sqlstate 'BW102' then
    return outcome;
end $$;

create or replace function batchwork_private.only_validate(task batchwork_private.task) returns jsonb
language sql as $$
    select batchwork_private.validate_task(task) || pg_catalog.jsonb_build_object(
        'cause', 'only validated', 'message', 'only validated: ' || case (task.process).kind
            when 'wait' then 'a test does not wait'
            when 'sql' then 'its body runs outside a transaction, and cannot be rolled back'
            else pg_catalog.format('a step of kind %s cannot be rolled back', (task.process).kind) end)
$$;

call batchwork_private.expose('most_test_rejects', 'list_test_records', 'test_records', 'test_check', 'only_validate');
