-- From a file's rows to the staged copy and the target, with the owner's own rights.
--
-- The rows wait in pg_temp.batchwork_rows: dimensions d1, d2..., amounts a1, a2..., and `period`.
-- `amount_periods` gives each amount column's period; it is {null} where each row gives its own.

create or replace function batchwork_private.dimension_columns(target regclass)
returns table (name text, slot text, type text, kind text, scale integer, default_sql text)
language sql stable as $$
    select name, 'd' || row_number() over (), type, kind, scale, default_sql
    from batchwork_private.fillable_columns(target)
    where name not in ('location', 'category', 'period', 'amount') and not is_own
$$;

-- Fills a pattern's %1$I (name), %2$I (slot), %3$s (type) and %4$s (default) for each dimension.
create or replace function batchwork_private.for_dimensions(target regclass, pattern text) returns text
language plpgsql stable as $$
begin
    return (
        select coalesce(string_agg(format(pattern, name, slot, type, coalesce(default_sql, 'null')), ''), '')
        from batchwork_private.dimension_columns(target)
    );
end $$;

-- Fills a pattern's %1$I (column) and %2$s (period) for each amount column, with commas between.
create or replace function batchwork_private.for_amounts(amount_periods date[], pattern text) returns text
language plpgsql stable as $$
begin
    return (
        select string_agg(format(pattern, 'a' || place,
            coalesce('date ' || quote_literal(to_char(period, 'YYYY-MM-DD')), 'period')), ', ')
        from unnest(amount_periods) with ordinality amount (period, place)
    );
end $$;

create or replace function batchwork_private.prepare_rows(target regclass, amount_periods date[])
returns void
language plpgsql as $$
begin
    execute format(
        'create temp table batchwork_rows (%s %s, period date, location text, category text)
         on commit drop',
        batchwork_private.for_dimensions(target, '%2$I %3$s default %4$s, '),
        batchwork_private.for_amounts(amount_periods, '%1$I numeric'));
end $$;

-- How many amounts the file has, and their sum.
create or replace function batchwork_private.count_amounts(
    amount_periods date[], out cells bigint, out total text
)
language plpgsql as $$
begin
    execute format(
        'select sum(cells), sum(total)
         from (select array[%s], array[%s] from pg_temp.batchwork_rows) sums (counts, totals),
             unnest(counts, totals) amount (cells, total)',
        batchwork_private.for_amounts(amount_periods, 'count(%1$I)'),
        batchwork_private.for_amounts(amount_periods, 'sum(%1$I)'))
    into cells, total;
end $$;

-- A query for the file's cells: d1, d2..., period, amount. Summing before the amount columns are
-- turned into rows leaves far fewer groups.
create or replace function batchwork_private.file_cells_sql(target regclass, amount_periods date[])
returns text
language plpgsql stable as $$
begin
    return format(
        'select %1$s cell.period, cell.amount
         from (select %1$s period, %2$s from pg_temp.batchwork_rows group by %1$s period) summed,
             lateral (values %3$s) cell (period, amount)
         where cell.amount is not null',
        batchwork_private.for_dimensions(target, '%2$I, '),
        batchwork_private.for_amounts(amount_periods, 'sum(%1$I) as %1$I'),
        batchwork_private.for_amounts(amount_periods, '(%2$s, %1$I)'));
end $$;

create or replace function batchwork_private.stage_rows(
    file_id bigint, target regclass, amount_periods date[]
) returns void
language plpgsql as $$
begin
    -- Dimensions are staged as text, which every type reads back.
    execute format(
        'select count(batchwork_private.stage_cells($1, periods, dimensions, amounts))
         from (
             select array[%s] as periods, array_agg(dimensions) as dimensions, array[%s] as amounts
             from (
                 select *, row_number() over (partition by period) / 1000 as part,
                     jsonb_object(array[%s]::text[]) as dimensions
                 from pg_temp.batchwork_rows order by period, part
             ) numbered
             group by period, part
         ) parts',
        batchwork_private.for_amounts(amount_periods, '%2$s'),
        batchwork_private.for_amounts(amount_periods, 'array_agg(%1$I)'),
        rtrim(batchwork_private.for_dimensions(target, '%1$L, %2$I::text,'), ','))
    using file_id;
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
    periods text := array(select jsonb_array_elements_text(plan -> 'periods'));
    point_of_view text := format(
        'target.location = %L and target.category = %L and target.period = any(%L::date[])',
        plan ->> 'location', plan ->> 'category', periods);
    cells text := batchwork_private.file_cells_sql(target, amount_periods);
    method text := plan ->> 'method';
begin
    if method like '_A' then
        perform batchwork_private.accumulate_cells(target, point_of_view, plan, cells);
        return;
    elsif method = 'AR' then
        cells := format(
            'select %s period, sum(amount) as amount
             from (
                 select %s period, cell.amount
                 from batchwork_private.staged_for(%s, %L) staged,
                     unnest(staged.dimensions, staged.amounts) cell (dimensions, amount)
                 where cell.amount is not null
             ) staged group by %1$s period',
            batchwork_private.for_dimensions(target, '%2$I, '),
            batchwork_private.for_dimensions(target, '(cell.dimensions ->> %1$L)::%3$s as %2$I, '),
            file_id, periods);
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
    perform batchwork_private.begin_staging(file_id,
        array(select jsonb_array_elements_text(plan -> 'periods')::date));
    perform batchwork_private.stage_rows(file_id, target, amount_periods);
    perform batchwork_private.write_target(file_id, target, plan, amount_periods);
end $$;

-- The target refused a file as a whole. Trying this on a few rows at a time shows which, and its
-- cost does not grow with the point of view.
create or replace function batchwork_private.trial_sql(target regclass, plan jsonb, amount_periods date[])
returns text
language sql stable as $$
    select batchwork_private.insert_cells_sql(
        target, plan, batchwork_private.file_cells_sql(target, amount_periods)) || ' on conflict do nothing'
$$;

call batchwork_private.expose('dimension_columns', 'for_dimensions', 'for_amounts', 'prepare_rows',
    'count_amounts', 'file_cells_sql', 'stage_rows', 'accumulate_cells', 'write_target', 'merge_rows',
    'insert_cells_sql', 'trial_sql');
