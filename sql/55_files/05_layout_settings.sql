-- What is wrong with the layout settings of a process or a data rule, or null.
create or replace function batchwork_private.layout_problem(settings jsonb) returns text
language sql immutable as $$
    select case
        when given ->> 'delimiter' !~ '^[^"\n\r]$' then '"delimiter" must be one character, and no quote or line end'
        when given ? 'delimiter' and given ? 'fixed_width' then 'set either "delimiter" or "fixed_width"'
        when given -> 'fixed_width' = '[]' or exists (
            select from jsonb_array_elements(given -> 'fixed_width') width where width::text !~ '^[1-9][0-9]{0,5}$'
        ) then '"fixed_width" must be the widths of the columns, such as [6, 30, 12]'
        when given ->> 'header_line' !~ '^[1-9][0-9]{0,3}$' then '"header_line" must be a line from 1 to 9,999'
        when given ? 'header_line' and given -> 'header' = 'false' then '"header_line" needs a header'
        when given ->> 'footer_lines' !~ '^[0-9]{1,4}$' then '"footer_lines" must be a count from 0 to 9,999'
        when exists (
            select from jsonb_array_elements(given -> 'skip_rows') pattern
            where jsonb_typeof(pattern) <> 'string' or regexp_count(pattern::text, '\*') > 4
        ) then '"skip_rows" must be patterns such as "Opening balance*", each with at most four *'
        when jsonb_typeof(given -> 'columns') <> 'object' then '"columns" must be an object such as {"amount": 3}'
        else (
            select case
                when bool_or(value::text !~ '^(".+"|[1-9][0-9]{0,4})$')
                    then '"columns" must give each name a header, or a place from 1'
                when count(distinct value) < count(*) then '"columns" names one column of the file twice'
            end
            from jsonb_each(given -> 'columns'))
    end
    from jsonb_strip_nulls(settings) given
$$;

create or replace function batchwork_private.check_import_process(process batchwork.processes) returns void
language sql as $$
    select batchwork_private.refuse_process(process, batchwork_private.layout_problem(process.options))
$$;

create or replace function batchwork_private.check_open_batch_process(process batchwork.processes) returns void
language sql as $$
    select batchwork_private.check_import_process(process)
$$;

create or replace function batchwork_private.check_data_rule() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.fail('BW002', format('data rule "%s": %s', new.name, problem))
    from batchwork_private.layout_problem(to_jsonb(new)) problem where problem is not null;
    return new;
end $$;

create or replace trigger check_rule before insert or update on batchwork.data_rules
for each row execute function batchwork_private.check_data_rule();
