-- The staged copy. These are definer functions, so they take plain values and never touch a
-- user's table.

-- The application that this step loads, if its owner may.
create or replace function batchwork_private.current_application() returns batchwork.target_applications
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.file_step();
    wanted text := (select options ->> 'target_application' from batchwork.processes
                    where id = step.process_id);
    application batchwork.target_applications;
begin
    select * into application from batchwork.target_applications where name = wanted;
    if not found then
        perform batchwork_private.fail('BW001', format('there is no target application "%s"', wanted));
    elsif not application.open_batches then
        perform batchwork_private.fail('BW005',
            format('target application "%s" takes no open batches: its open_batches is false', wanted));
    elsif not (select bool_and(has_table_privilege(session_user, application.target_table, privilege))
               from unnest('{select,insert}'::text[]) privilege)
    then
        perform batchwork_private.fail('42501',
            format('permission denied for table %s', application.target_table));
    end if;
    return application;
end $$;

-- The record of the file that this transaction is loading.
create or replace function batchwork_private.file_in_hand(file_id bigint) returns batchwork_private.files
language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    step batchwork_private.steps := batchwork_private.file_step();
    application batchwork.target_applications := batchwork_private.current_application();
    file batchwork_private.files;
begin
    select * into strict file from batchwork_private.files
    where id = file_id and run_id = step.run_id and step_no = step.step_no and not archived
        and target_application = application.name;
    return file;
end $$;

-- Why a file must wait for an earlier one of its batch that was refused, or null.
create or replace function batchwork_private.order_problem(batch text, plan jsonb) returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    perform batchwork_private.file_step();
    return (
        select format('it follows %s, which is for the same point of view and was refused', name)
        from batchwork_private.files
        where batch_id = batch and outcome = 'refused'
            and lower(location) = lower(plan ->> 'location')
            and lower(category) = lower(plan ->> 'category')
            and first_period <= (plan ->> 'last_period')::date
            and last_period >= (plan ->> 'first_period')::date
        order by id limit 1
    );
end $$;

-- Keeps other loads from the file's point of view until the transaction ends.
create or replace function batchwork_private.lock_point_of_view(plan jsonb) returns void
language sql as $$
    select pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtextextended(pg_catalog.concat_ws(' ',
        'batchwork point of view', plan ->> 'target_table', plan ->> 'location', plan ->> 'category'), 0))
$$;

-- Saves a new rule, and clears what is replaced.
create or replace function batchwork_private.begin_staging(file_id bigint, periods date[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    file batchwork_private.files := batchwork_private.file_in_hand(file_id);
    rule batchwork.data_rules;
begin
    if not exists (select from batchwork.data_rules where name = file.rule) then
        rule := batchwork_private.rule_for(file.target_application, file.location, file.category);
        select file.rule, file.location, file.category into rule.name, rule.location, rule.category;
        insert into batchwork.data_rules select rule.* on conflict do nothing;
    end if;
    if file.method = 'RA' then
        update batchwork_private.staged_cells set is_replaced = true
        where target_application = file.target_application and location = file.location
            and category = file.category and period = any(periods) and not is_replaced;
    elsif file.method like '_R' then
        delete from batchwork_private.staged_cells
        where target_application = file.target_application and location = file.location
            and category = file.category and period = any(periods) and (is_replaced or file.method = 'RR');
    end if;
end $$;

-- `amounts` has a row for each of `periods`, and a column for each of `dimensions`.
create or replace function batchwork_private.stage_cells(
    file_id bigint, periods date[], dimensions jsonb[], amounts numeric[], lines integer[], sources jsonb[]
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    file batchwork_private.files := batchwork_private.file_in_hand(file_id);
    of_period numeric[];
    place integer := 0;
begin
    foreach of_period slice 1 in array amounts loop
        place := place + 1;
        insert into batchwork_private.staged_cells
        values (file.target_application, file.location, file.category, periods[place], file.id,
            dimensions, of_period, lines, sources, false);
    end loop;
end $$;

create or replace function batchwork_private.staged_for(file_id bigint, of_periods date[])
returns table (period date, dimensions jsonb[], amounts numeric[])
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    file batchwork_private.files := batchwork_private.file_in_hand(file_id);
begin
    return query
    select staged.period, staged.dimensions, staged.amounts
    from batchwork_private.staged_cells staged
    where target_application = file.target_application and location = file.location
        and category = file.category and staged.period = any(of_periods);
end $$;

create or replace view batchwork.staged_data with (security_barrier) as
select target_application, location, category, period, cell.dimensions, sum(cell.amount) as amount,
    cell.dimensions || coalesce(cell.source, '{}') as source,
    case when count(distinct file_id) = 1 then min(file) end as file,
    case when count(*) = 1 then min(line) end as line,
    jsonb_agg(jsonb_build_object('file', file, 'line', line, 'amount', cell.amount) order by file_id, line) as origins
from (select *, (select name from batchwork_private.files where id = file_id) as file
      from batchwork_private.staged_cells) staged,
    unnest(staged.dimensions, staged.amounts, staged.lines, staged.sources) cell (dimensions, amount, line, source)
where cell.amount is not null and not is_replaced
    and target_application = any((select batchwork_private.readable_applications(current_user))::text[])
group by target_application, location, category, period, cell.dimensions, cell.source;

comment on view batchwork.staged_data is
    'What open batches have staged: a row for each cell and, where codes are mapped, each source. Never pruned.';
comment on column batchwork.staged_data.dimensions is 'The cell''s dimension columns, by name.';
comment on column batchwork.staged_data.source is 'The same as the file has them, before member_mappings.';
comment on column batchwork.staged_data.file is 'The file that the amount came from. Null if from several.';
comment on column batchwork.staged_data.line is 'Its line in that file. Null if it is the sum of several.';
comment on column batchwork.staged_data.origins is 'The file, line and amount of each part of the sum.';

grant select on batchwork.staged_data to public;
call batchwork_private.expose('current_application', 'order_problem', 'begin_staging', 'stage_cells',
    'staged_for', 'lock_point_of_view');
