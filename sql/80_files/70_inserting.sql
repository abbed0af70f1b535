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
