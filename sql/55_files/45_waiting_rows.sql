-- A ledger file's rows wait in pg_temp.batchwork_rows: dimensions d1, d2..., amounts a1, a2..., `period`,
-- `line`, and the columns that are passed over. A dimension that is mapped arrives as source_d1 and so on.
--
-- `amount_periods` gives each amount column's period; it is {null} where each row gives its own. `plan` is as
-- from plan_load, with `mapped` cut down to the file's own dimensions, and `others`: the name of each column
-- that is passed over, and whether it `is_currency`.

create or replace function batchwork_private.dimension_columns(target regclass)
returns table (name text, slot text, type text, kind text, scale integer, default_sql text)
language sql stable as $$
    select name, 'd' || row_number() over (), type, kind, scale, default_sql
    from batchwork_private.fillable_columns(target)
    where name not in ('location', 'category', 'period', 'amount') and not is_own
$$;

-- Fills a pattern's %1$I (name), %2$I (slot), %3$s (type) and %4$s (default) for each dimension.
create or replace function batchwork_private.for_dimensions(
    target regclass, pattern text, plan jsonb default null, pattern_if_mapped text default null
) returns text
language plpgsql stable as $$
begin
    return (
        select coalesce(string_agg(format(case when plan -> 'mapped' ? name then pattern_if_mapped else pattern end,
            name, slot, type, coalesce(default_sql, 'null')), ''), '')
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

create or replace function batchwork_private.rows_to_merge(plan jsonb) returns text
language sql immutable
return case when plan -> 'mapped' = '[]' then 'pg_temp.batchwork_rows' else 'pg_temp.batchwork_mapped' end;

create or replace function batchwork_private.prepare_rows(target regclass, plan jsonb, amount_periods date[])
returns void
language plpgsql as $$
begin
    execute format(
        'create temp table batchwork_rows (%s %s, period date, line integer, location text, category text %s)
         on commit drop',
        batchwork_private.for_dimensions(target, '%2$I %3$s default %4$s, ', plan, '%2$I %3$s, source_%2$s text, '),
        batchwork_private.for_amounts(amount_periods, '%1$I numeric'),
        (select string_agg(format(', %I text', name), '') from jsonb_object_keys(plan -> 'others') name));
end $$;

-- How many rows and amounts the file has, and their sum.
create or replace function batchwork_private.count_amounts(
    plan jsonb, amount_periods date[], out rows bigint, out cells bigint, out total text
)
language plpgsql as $$
begin
    execute format(
        'select min(rows), sum(cells), sum(total)
         from (select count(*), array[%s], array[%s] from %s) sums (rows, counts, totals),
             unnest(counts, totals) amount (cells, total)',
        batchwork_private.for_amounts(amount_periods, 'count(%1$I)'),
        batchwork_private.for_amounts(amount_periods, 'sum(%1$I)'), batchwork_private.rows_to_merge(plan))
    into rows, cells, total;
end $$;

call batchwork_private.expose(
    'dimension_columns', 'for_dimensions', 'for_amounts', 'rows_to_merge', 'prepare_rows', 'count_amounts');
