-- What the reader needs to know about a user's table.

create or replace function batchwork_private.qualified_name(relation regclass) returns text
language sql stable
return (pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity;

-- The columns that a file can fill. `scale` is the most decimals that one keeps, and `is_own` says
-- that the table makes up its values itself, as with an id or a time stamp.
create or replace function batchwork_private.fillable_columns(relation regclass)
returns table (
    name text, type text, kind text, scale integer, default_sql text, is_own boolean, is_required boolean
)
language sql stable as $$
    select attname::text, pg_catalog.format_type(atttypid, atttypmod),
        case
            when base in ('smallint', 'integer', 'bigint', 'numeric', 'money') then 'number'
            when base in ('real', 'double precision') then 'float'
            when base in ('date', 'timestamp', 'timestamptz') then 'date'
            else 'text'
        end,
        case
            when base in ('smallint', 'integer', 'bigint') then 0
            when base = 'money'::regtype then 2
            -- The low 11 bits hold the scale, which may be negative.
            when base = 'numeric'::regtype and modifier >= 0
            then greatest(0, (((modifier - 4) & 2047) # 1024) - 1024)
        end,
        default_sql,
        attidentity <> '' or coalesce(default_sql ~ '^[^'']*(\(|CURRENT_|LOCALTIME|_USER)', false),
        attnotnull and attidentity = '' and default_sql is null and typdefault is null
    from pg_catalog.pg_attribute
    join pg_catalog.pg_type on pg_type.oid = atttypid
    left join pg_catalog.pg_attrdef on (adrelid, adnum) = (attrelid, attnum),
    lateral (values (
        coalesce(nullif(typbasetype, 0), atttypid)::regtype,
        greatest(atttypmod, typtypmod),
        pg_catalog.pg_get_expr(adbin, adrelid)
    )) derived (base, modifier, default_sql)
    where attrelid = relation and attnum > 0 and not attisdropped and attgenerated = ''
    order by attnum
$$;

-- The primary key, or else the only unique key, that is made of the given columns.
create or replace function batchwork_private.key_among(relation regclass, given text[]) returns text[]
language sql stable as $$
    select columns
    from (
        select columns, indisprimary, pg_catalog.count(*) over () as rivals
        from pg_catalog.pg_index,
        lateral (values (array(
            select attname::text collate "default" from pg_catalog.pg_attribute
            where attrelid = indrelid and attnum = any((indkey::smallint[])[:indnkeyatts - 1])
        ))) key (columns)
        where indrelid = relation and indisunique and indimmediate and indisvalid
            and indpred is null and indexprs is null and columns <@ given
    ) usable
    where indisprimary or rivals = 1
$$;

call batchwork_private.expose('qualified_name', 'fillable_columns', 'key_among');
