-- For an import or an extract that cannot COPY straight into its table: an upsert, a view, or row
-- security. Makes pg_temp.batchwork_rows, and returns the statement that moves its rows on.
-- With `last_wins`, an upsert's key may occur in several rows.
create or replace function batchwork_private.prepare_insert(
    target regclass, given text[], options jsonb, last_wins boolean
) returns text
language plpgsql as $$
declare
    columns text := (select string_agg(quote_ident(name), ', ') from unnest(given) name);
    key text[] := array(select jsonb_array_elements_text(nullif(options -> 'key', 'null')));
    key_columns text;
    changes text;
    source text := 'pg_temp.batchwork_rows';
    on_conflict text;
begin
    if to_regclass(source) is not null then
        execute 'drop table pg_temp.batchwork_rows';
    end if;
    execute format(
        'create temp table batchwork_rows on commit drop as select %s from %s with no data', columns, target);

    if options ->> 'mode' = 'upsert' then
        key := coalesce(nullif(key, '{}'), batchwork_private.key_among(target, given));
        if key is null or not key <@ given then
            perform batchwork_private.fail('BW002', format(
                'upsert needs a primary key or one unique key of %s among the loaded columns', target),
                'To choose between several, set key.');
        end if;
        select string_agg(quote_ident(name), ', ') filter (where name = any(key)),
            string_agg(format('%1$I = excluded.%1$I', name), ', ') filter (where name <> all(key))
        into key_columns, changes from unnest(given) name;
        on_conflict := format(
            'on conflict (%s) do %s', key_columns, coalesce('update set ' || changes, 'nothing'));
        if last_wins then
            execute 'alter table pg_temp.batchwork_rows add batchwork_place bigserial';
            source := format(
                '(select *, max(batchwork_place) over (partition by %1$s) as batchwork_last from %2$s) ranked
                 where batchwork_place = batchwork_last or num_nulls(%1$s) > 0 order by batchwork_place',
                key_columns, source);
        end if;
    end if;
    return format('insert into %1$s (%2$s) overriding system value select %2$s from %3$s %4$s',
        target, columns, source, on_conflict);
end $$;

-- Why `destination`, a table with its columns, refuses each of the rows before the first that it
-- would take. `next_step` runs after each insert. Nothing is kept.
create or replace function batchwork_private.leading_refusals(destination text, rows jsonb, next_step text)
returns table (state text, message text)
language plpgsql as $$
declare
    literals text;
    hint text;
    detail text;
begin
    for literals in
        select (select string_agg(quote_nullable(nullif(cell, '')), ', ')
                from jsonb_array_elements_text(cells) cell)
        from jsonb_array_elements(rows) cells
    loop
        begin
            execute format('insert into %s overriding system value values (%s); %s',
                destination, literals, next_step);
            raise sqlstate 'BWUND';
        exception
            when data_exception or integrity_constraint_violation or with_check_option_violation
                or raise_exception
            then
                get stacked diagnostics hint = pg_exception_hint, detail = pg_exception_detail;
                state := sqlstate;
                message := concat(sqlerrm, ' (' || nullif(hint, '') || ')', ': ' || nullif(detail, ''));
                return next;
            -- The row passed, or the error is one for COPY to meet and report.
            when others then
                return;
        end;
    end loop;
end $$;

call batchwork_private.expose('prepare_insert', 'leading_refusals');
