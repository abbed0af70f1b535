-- For an import or an extract that cannot COPY straight into its table: an upsert, a view, or row security.
-- Makes pg_temp.batchwork_rows, and returns the statement that moves its rows on.
create or replace function batchwork_private.prepare_insert(target regclass, given text[], options jsonb)
returns text
language plpgsql as $$
declare
    columns text := (select string_agg(quote_ident(name), ', ') from unnest(given) name);
    key text[] := array(select jsonb_array_elements_text(nullif(options -> 'key', 'null')));
    on_conflict text;
begin
    if options ->> 'mode' = 'upsert' then
        key := coalesce(nullif(key, '{}'), batchwork_private.key_among(target, given));
        if key is null or not key <@ given then
            perform batchwork_private.fail('BW002', format(
                'upsert needs a primary key or one unique key of %s among the loaded columns', target),
                'To choose between several, set key.');
        end if;
        select format('on conflict (%s) do %s',
            string_agg(quote_ident(name), ', ') filter (where name = any(key)),
            coalesce('update set ' || string_agg(format('%1$I = excluded.%1$I', name), ', ')
                filter (where name <> all(key)), 'nothing'))
        into on_conflict from unnest(given) name;
    end if;
    if to_regclass('pg_temp.batchwork_rows') is not null then
        execute 'drop table pg_temp.batchwork_rows';
    end if;
    execute format(
        'create temp table batchwork_rows on commit drop as select %s from %s with no data', columns, target);
    return format(
        'insert into %1$s (%2$s) overriding system value select %2$s from pg_temp.batchwork_rows %3$s',
        target, columns, on_conflict);
end $$;
