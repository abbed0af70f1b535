-- From a file's waiting rows to the staged copy and the target, with the owner's own rights.

-- A query for the file's cells: d1, d2..., period, amount. Summing before the amount columns are
-- turned into rows leaves far fewer groups.
create or replace function batchwork_private.file_cells_sql(target regclass, plan jsonb, amount_periods date[])
returns text
language plpgsql stable as $$
declare
    -- Period mappings may send several columns to one period.
    is_shared boolean := (select count(distinct period) < count(period) from unnest(amount_periods) period);
begin
    return format(
        'select %1$s cell.period, %5$s as amount
         from (select %1$s period, %2$s from %4$s group by %1$s period) summed,
             lateral (values %3$s) cell (period, amount)
         where cell.amount is not null ' || case when is_shared then 'group by %1$s cell.period' else '' end,
        batchwork_private.for_dimensions(target, '%2$I, '),
        batchwork_private.for_amounts(amount_periods, 'sum(%1$I) as %1$I'),
        batchwork_private.for_amounts(amount_periods, '(%2$s, %1$I)'), batchwork_private.rows_to_merge(plan),
        case when is_shared then 'sum(cell.amount)' else 'cell.amount' end);
end $$;

create or replace function batchwork_private.stage_rows(
    file_id bigint, target regclass, plan jsonb, amount_periods date[]
) returns void
language plpgsql as $$
declare
    sources text := rtrim(batchwork_private.for_dimensions(target, '', plan, '%1$L, source_%2$s,'), ',');
begin
    -- Dimensions are staged as text, which every type reads back.
    execute format(
        'select count(batchwork_private.stage_cells($1, periods, dimensions, amounts, lines, sources))
         from (
             select array[%s] as periods, array_agg(jsonb_object(array[%s]::text[])) as dimensions,
                 array[%s] as amounts, array_agg(line) as lines, %s as sources
             from (select *, line / 1000 as part from %s order by part, period) numbered
             group by part, period
         ) parts',
        batchwork_private.for_amounts(amount_periods, '%2$s'),
        rtrim(batchwork_private.for_dimensions(target, '%1$L, %2$I::text,'), ','),
        batchwork_private.for_amounts(amount_periods, 'array_agg(%1$I)'),
        coalesce('array_agg(jsonb_object(array[' || nullif(sources, '') || ']))', 'null::jsonb[]'),
        batchwork_private.rows_to_merge(plan))
    using file_id;
end $$;

create or replace function batchwork_private.periods_of(plan jsonb) returns date[]
language sql stable
return array(select jsonb_array_elements_text(plan -> 'periods')::date);

create or replace function batchwork_private.point_of_view_sql(plan jsonb) returns text
language sql stable
return format('target.location = %L and target.category = %L and target.period = any(%L::date[])',
    plan ->> 'location', plan ->> 'category', batchwork_private.periods_of(plan));

-- A query for all that is staged for the file's point of view: d1, d2..., period, amount.
create or replace function batchwork_private.staged_cells_sql(file_id bigint, target regclass, plan jsonb) returns text
language sql stable as $$
    select format(
        'select %s period, sum(amount) as amount
         from (
             select %s period, cell.amount
             from batchwork_private.staged_for(%s, %L) staged,
                 unnest(staged.dimensions, staged.amounts) cell (dimensions, amount)
             where cell.amount is not null
         ) staged group by %1$s period',
        batchwork_private.for_dimensions(target, '%2$I, '),
        batchwork_private.for_dimensions(target, '(cell.dimensions ->> %1$L)::%3$s as %2$I, '),
        file_id, batchwork_private.periods_of(plan))
$$;

-- Before AR makes the target equal to what is staged.
create or replace function batchwork_private.warn_of_foreign_rows(file_id bigint, target regclass, plan jsonb)
returns void
language plpgsql as $$
declare
    foreign_rows bigint;
begin
    execute format(
        'select count(*) from (
             select %s period::date from %s target where %s except all select %s period from (%s) staged) rest',
        batchwork_private.for_dimensions(target, '%1$I, '), target, batchwork_private.point_of_view_sql(plan),
        batchwork_private.for_dimensions(target, '%2$I, '), batchwork_private.staged_cells_sql(file_id, target, plan))
    into foreign_rows;
    perform batchwork_private.warn_of_file(file_id, format('it removed %s %s from %s that no file had loaded',
        foreign_rows, case foreign_rows when 1 then 'row' else 'rows' end, target))
    where foreign_rows > 0;
end $$;

-- Adds to the one row of each cell, or to one of them if the table holds several.
create or replace function batchwork_private.accumulate_cells(
    target regclass, point_of_view text, plan jsonb, cells text
) returns void
language plpgsql as $$
declare
    missed bigint;
begin
    execute format($sql$
        with cell as (
            select %3$s period, sum(amount) as amount, min(place) as place, min(part) as part
            from (
                select *, null::tid as place, null::oid as part from (%5$s) file
                union all
                select %4$s period::date, null, ctid, tableoid from %1$s target where %2$s
            ) both_sides
            group by %3$s period
            having count(amount) > 0
        ), updated as (
            update %1$s target set amount = coalesce(target.amount::numeric, 0) + cell.amount
            from cell where target.ctid = cell.place and target.tableoid = cell.part and %2$s
            returning 1
        ), inserted as (
            insert into %1$s (%4$s location, category, period, amount)
            select %3$s %6$L, %7$L, period, amount from cell where place is null
        )
        select (select count(place) from cell) - (select count(*) from updated)
    $sql$, target, point_of_view, batchwork_private.for_dimensions(target, '%2$I, '),
        batchwork_private.for_dimensions(target, '%1$I, '), cells,
        plan ->> 'location', plan ->> 'category')
    into missed;
    if missed > 0 then
        perform batchwork_private.fail('40001',
            format('%s rows of %s could not be updated, or changed while the file loaded', missed, target));
    end if;
end $$;

-- A statement that inserts `cells` into the target.
create or replace function batchwork_private.insert_cells_sql(
    target regclass, plan jsonb, cells text
) returns text
language sql stable as $$
    select format(
        'insert into %s (%s location, category, period, amount)
         select %s %L, %L, period, amount from (%s) cell',
        target, batchwork_private.for_dimensions(target, '%1$I, '),
        batchwork_private.for_dimensions(target, '%2$I, '), plan ->> 'location', plan ->> 'category', cells)
$$;

-- Writes the waiting rows to the target by the second letter of the method.
create or replace function batchwork_private.write_target(
    file_id bigint, target regclass, plan jsonb, amount_periods date[]
) returns void
language plpgsql set jit = off as $$
declare
    point_of_view text := batchwork_private.point_of_view_sql(plan);
    cells text := batchwork_private.file_cells_sql(target, plan, amount_periods);
    method text := plan ->> 'method';
begin
    if method like '_A' then
        perform batchwork_private.accumulate_cells(target, point_of_view, plan, cells);
        return;
    elsif method = 'AR' then
        cells := batchwork_private.staged_cells_sql(file_id, target, plan);
    end if;
    execute format('delete from %s target where %s', target, point_of_view);
    execute batchwork_private.insert_cells_sql(target, plan, cells);
end $$;

-- Fixed settings make a dimension's text mean the same to every session that reads it back.
create or replace function batchwork_private.merge_rows(
    file_id bigint, target regclass, plan jsonb, amount_periods date[]
) returns void
language plpgsql set datestyle = 'ISO' set jit = off as $$
begin
    perform batchwork_private.lock_point_of_view(plan);
    perform batchwork_private.warn_of_foreign_rows(file_id, target, plan) where plan ->> 'method' = 'AR';
    perform batchwork_private.begin_staging(file_id, batchwork_private.periods_of(plan));
    perform batchwork_private.stage_rows(file_id, target, plan, amount_periods);
    perform batchwork_private.write_target(file_id, target, plan, amount_periods);
end $$;

-- The target refused a file as a whole. Trying this on a few rows at a time shows which, and its
-- cost does not grow with the point of view.
create or replace function batchwork_private.trial_sql(target regclass, plan jsonb, amount_periods date[])
returns text
language sql stable as $$
    select format('%s %s on conflict do nothing',
        case when plan -> 'mapped' <> '[]'
            then format('select from batchwork_private.map_rows(%L, %L, %L);', target, plan, amount_periods) end,
        batchwork_private.insert_cells_sql(
            target, plan, batchwork_private.file_cells_sql(target, plan, amount_periods)))
$$;

call batchwork_private.expose('file_cells_sql', 'stage_rows', 'periods_of', 'point_of_view_sql', 'staged_cells_sql',
    'warn_of_foreign_rows', 'accumulate_cells', 'write_target', 'merge_rows', 'insert_cells_sql', 'trial_sql');
