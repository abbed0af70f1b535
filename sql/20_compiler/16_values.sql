-- Finds `param` and `item` in a statement, and writes their values where nothing can be bound.

-- Whether some words may read a field of the record `variable`, or all of it.
create or replace function batchwork_private.reads_variable(words text, variable text) returns boolean
language sql immutable
return strpos(words, variable) > 0
    and words ~ replace('(?<!\.) @ \. |[(,=>] @( [),;:]|$)', '@', variable);

-- Whether some words may give `name` to a table, a view or a subquery.
create or replace function batchwork_private.names_relation(words text, name text) returns boolean
language sql immutable
return strpos(words, name) > 0 and words ~ replace(
    '(\m(from|join|update|into|using)( (?!(select|where|on|set|by|having|returning|and|or) )[\w$".,]+)*|\)( as)?)'
    ' @(?! \.)( |$)', '@', name);

-- A statement cut at each use of `param` and `item`, or `items` in its place. The last row has only the
-- text that remains.
--   before     the text since the last use
--   reference  such as `param.days`, `item.*` or `item`
--   shadowed   whether the statement has a relation of the variable's name
--   is_name    whether PostgreSQL takes no parameter there
create or replace function batchwork_private.split_values(
    piece batchwork_private.statement, has_items boolean default false
)
returns table (place integer, before text, reference text, variable text, shadowed boolean, is_name boolean)
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    words text[] := string_to_array(piece.words, ' ');
    values_from integer := case
        when batchwork_private.creates_from_query(piece.outline) then array_position(words, 'as')
        when batchwork_private.has_plan(piece.outline) or words[1:2] = '{copy,(}'
            or words[1] in ('call', 'declare', 'execute', 'explain', 'prepare') then 1
    end;
    relations text[] := array(
        select name from unnest('{param,item}'::text[]) name where batchwork_private.names_relation(piece.words, name));
    done integer := 0;
    last integer;
begin
    place := 1;
    for word_no in 2 .. cardinality(words) loop
        variable := words[word_no];
        continue when variable not in ('param', case when has_items then 'items' else 'item' end)
            or words[word_no - 1] = '.' and word_no - 2 <> done;
        is_name := coalesce(word_no < values_from, true);
        last := case
            when variable = 'items' then case
                when words[word_no - 1] in ('(', ',', '>') and words[word_no + 1] in (')', ',', '[', ':')
                then word_no end
            -- Before a bracket it is the schema of a function.
            when words[word_no + 1] = '.'
                then case when is_name or words[word_no + 3] is distinct from '(' then word_no + 2 end
            when words[1] = 'call' and words[word_no + 1] not in ('(', '=')
                    and words[word_no + 1 : word_no + 2] <> '{:,=}'
                or words[word_no - 2] in ('to_json', 'to_jsonb', 'row_to_json') and words[word_no + 1] = ')'
                then word_no
        end;
        continue when last is null;
        before := array_to_string(piece.tokens[done + 1:word_no - 1], '') || substring(piece.tokens[word_no], '^\s*');
        reference := variable || array_to_string(piece.tokens[word_no + 1:last], '');
        shadowed := variable = any(relations);
        return next;
        place := place + 1;
        done := last;
    end loop;
    return query select place, array_to_string(piece.tokens[done + 1:], ''), null, null, false, false;
end $$;

-- A value as SQL that means the same under any settings.
create or replace function batchwork_private.quote_value(value anyelement) returns text
language sql stable set search_path = pg_catalog, pg_temp
set datestyle = 'ISO' set intervalstyle = 'iso_8601' set extra_float_digits = 3 as $$
    select format('(%L::%s)', value, format_type(pg_typeof(value), -1))
$$;

-- A value as a name in a command. Text is read as SQL reads a name, with or without a schema; a
-- catalog's `name`, and text that SQL could not read, is the name itself. A whole number stays one.
create or replace function batchwork_private.quote_name(value anyelement, reference text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    name text := format('%s', value);
    parts text[] := array[name];
begin
    if name = '' then
        perform batchwork_private.fail('22004', format('%s stands for a name, but is null or empty', reference));
    elsif pg_typeof(value)::text in ('smallint', 'integer', 'bigint', 'numeric') and name ~ '^[0-9]+$' then
        return name;
    elsif pg_typeof(value)::text not in ('name', 'information_schema.sql_identifier') then
        begin
            parts := parse_ident(name);
        exception when invalid_parameter_value then
            null;
        end;
    end if;
    -- quote_ident would leave keywords such as CASCADE bare.
    return array_to_string(array(select '"' || replace(part, '"', '""') || '"' from unnest(parts) part), '.');
end $$;

call batchwork_private.expose('reads_variable', 'names_relation', 'split_values', 'quote_value', 'quote_name');
