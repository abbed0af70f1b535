-- Why a file's waiting rows must not be merged. Each function gives null if they may be.

-- Rows of one cell are summed, but not if they differ in a column that is passed over. Codes that a mapping
-- brings together may differ in anything but their currency.
create or replace function batchwork_private.summing_problem(
    target regclass, plan jsonb, out line integer, out problem text
)
language plpgsql set jit = off as $$
declare
    other record;
begin
    for other in select key as slot, value ->> 'name' as name, value -> 'is_currency' = 'true' as is_currency
        from jsonb_each(plan -> 'others')
    loop
        execute format($sql$
            select max(line), format($1, min(line), $2, min(value), max(value))
            from (select *, coalesce(%I, '') collate "C" as value from %s) waiting
            group by %s period having min(value) <> max(value) order by 1 limit 1 $sql$,
            other.slot, batchwork_private.rows_to_merge(plan),
            batchwork_private.for_dimensions(target, '%2$I, ', plan,
                case when other.is_currency then '%2$I, ' else 'source_%2$s, ' end))
        into line, problem
        using 'it would be added to line %s, but the rows differ in "%s" ("%s" and "%s"). '
            'To add them all the same, name that column in ignore_columns', other.name;
        exit when problem is not null;
    end loop;
end $$;

create or replace function batchwork_private.balance_problem(plan jsonb, amount_periods date[]) returns text
language plpgsql set jit = off as $$
declare
    problem text;
begin
    execute format($sql$
        select string_agg(format('%%s is off by %%s', to_char(period, 'YYYY-MM-DD'), amount), ', ' order by period)
        from (
            select cell.period, sum(cell.amount) as amount
            from (select period, %s from %s group by period) summed, lateral (values %s) cell (period, amount)
            group by cell.period
        ) periods where amount <> 0 $sql$,
        batchwork_private.for_amounts(amount_periods, 'sum(%1$I) as %1$I'), batchwork_private.rows_to_merge(plan),
        batchwork_private.for_amounts(amount_periods, '(%2$s, %1$I)'))
    into problem;
    return 'the amounts do not sum to zero, as must_balance asks: period ' || problem;
end $$;

call batchwork_private.expose('summing_problem', 'balance_problem');
