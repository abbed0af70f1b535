-- There is no cluster-wide role to grant to, so every role may enter both schemas. Row security
-- and the functions themselves decide the rest.
grant usage on schema batchwork, batchwork_private to public;

-- Opens private routines, tables and views to every role. The grants are made by
-- 99_install/90_grants.sql, after it has revoked what default privileges gave away.
-- A definer function on this list must check who is calling.
create or replace procedure batchwork_private.expose(variadic names text[])
language sql as $$
    select set_config('batchwork.exposed',
        concat_ws(',', nullif(current_setting('batchwork.exposed', true), ''), array_to_string(names, ',')), true)
$$;

call batchwork_private.expose('installation');

-- The same for those columns of a table that a view has.
create or replace procedure batchwork_private.expose_columns(name text, view regclass)
language sql as $$
    select set_config('batchwork.exposed_columns', concat(current_setting('batchwork.exposed_columns', true), format(
        'grant select (%s) on batchwork_private.%I to public;', string_agg(quote_ident(attname), ', '), name)), true)
    from pg_attribute where attrelid = view and attnum > 0
$$;

-- Lets every role write a public table, under row security, except for the columns that Batchwork keeps.
create or replace procedure batchwork_private.grant_writes(relation regclass, variadic kept text[])
language plpgsql as $$
begin
    execute (
        select format('grant select, delete, insert (%1$s), update (%1$s) on %2$s to public',
            string_agg(quote_ident(attname), ', '), relation)
        from pg_attribute where attrelid = relation and attnum > 0 and not attisdropped and attname <> all(kept));
end $$;
