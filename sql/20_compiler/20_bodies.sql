-- Turns what users write into PL/pgSQL. Nothing here runs it.

-- For a statement that PL/pgSQL would read its own way. `param` and `item` values are bound.
create or replace function batchwork_private.compile_dynamic(statement text) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format('execute %L%s;',
        string_agg(case when is_value then '$' || value_no else piece end, '' order by place),
        ' using ' || string_agg(piece, ', ' order by place) filter (where is_value))
    from (
        select atom[1] as piece, atom[2] is not null as is_value, place,
            count(atom[2]) over (order by place) as value_no
        from regexp_matches(statement,
            $re$(e'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|((?:param|item)\s*\.\s*(?:\w+|(?:"[^"]*")+))|\w+|.)$re$, 'gi')
            with ordinality atoms (atom, place)
    ) pieces
$$;

-- The PL/pgSQL inside a DO statement's dollar quotes, or null.
create or replace function batchwork_private.quoted_block(statement text, outline text) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select block[2] from regexp_match(statement, '^[^$'']*(\$\w*\$)(.*)\1') block
    where outline ~ '^do (language plpgsql )?''( language plpgsql)?$' and block[2] ~ '^\s*[^\s#]'
$$;

-- Rows that a statement returns are computed and thrown away, as psql's `\o /dev/null` would.
create or replace function batchwork_private.compile_statement(
    statement text, outline text, into_at integer
) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    verb text := (regexp_match(outline, '\m(select|values|table|insert|update|delete|merge)\M'))[1];
    target text[];
    block record;
begin
    if outline ~ '^(select|with) ' and verb = 'select' and into_at is not null then
        target := regexp_match(substr(statement, into_at),
            '^into\s+((?:local\s+|global\s+)?(?:temp|temporary|unlogged)\s+)?(?:table\s+)?((?:[\w$.]|"[^"]*")+)(.*)', 'i');
        return format('create %s table %s as %s %s;',
            target[1], target[2], left(statement, into_at - 1), target[3]);
    elsif outline ~ '^select\M' then
        return format('perform %s;', substr(statement, length('select') + 1));
    elsif outline ~ '^(\(|(values|table|show|explain)\M)'
        or outline ~ '^with ' and verb in ('select', 'values', 'table')
        or outline ~ '^(with|insert|update|delete|merge) .* returning '
    then
        return format('declare batchwork_row record; begin for batchwork_row in %s loop end loop; end;',
            case when outline ~ '\mloop\M' then '(' || statement || ')' else statement end);
    -- A CALL with OUT arguments (written as null), prepared statements and cursors. Dollar quotes
    -- would hide from compile_dynamic what is text.
    elsif outline ~ '^(call |fetch |move |close |declare \S+ (\w+ )*cursor |execute (?!format )\w+( \( \))?$)'
        and (statement !~* '\m(param|item)\s*\.'
            or strpos(statement, '$') = 0 and (outline !~ '^call ' or statement ~* '[(,>=]\s*null\M'))
    then
        return batchwork_private.compile_dynamic(statement);
    elsif outline ~ '^do ' then
        select * into block from batchwork_private.compile_body(batchwork_private.quoted_block(statement, outline));
        -- Inline, it sees `param` and `item`; but RETURN would leave the whole body.
        if block.words ~ '\m(param|item) \.' and block.words !~ '\mreturn\M' then
            return block.code;
        end if;
    end if;
    return statement || ';';
end $$;

--   code                 PL/pgSQL statements
--   statements           what to send one by one if the body cannot run in a transaction
--   outside_transaction  true if that is plain from its text; otherwise the server will say so
create or replace function batchwork_private.compile_body(
    body text,
    out code text, out statements text[], out outside_transaction boolean, out isolation text,
    out words text
)
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    outlines text[];
    compiled text[];
    quoted_block text;
begin
    select array_agg(part.statement), array_agg(part.outline), string_agg(part.words, ' ; '),
        array_agg(batchwork_private.compile_statement(part.statement, part.outline, part.into_at))
    into statements, outlines, words, compiled
    from batchwork_private.split_statements(body) part;

    if cardinality(outlines) = 1 and outlines[1] ~ '^do ' then
        quoted_block := batchwork_private.quoted_block(statements[1], outlines[1]);
    end if;
    if quoted_block is not null then
        select inner_body.code, inner_body.words into code, words
        from batchwork_private.compile_body(quoted_block) inner_body;
        outside_transaction := false;
    elsif outlines[1] ~ '^(< <|declare\M|begin )'
        and outlines[1] !~ '^begin (work|transaction|isolation|read|deferrable|not)\M'
        and outlines[cardinality(outlines)] ~ '\mend( \S+)?$'
    then
        code := array_to_string(statements, e';\n') || ';';
        statements := array[format('do %L', code)];
        outside_transaction := false;
    else
        isolation := (regexp_match(outlines[1],
            '^set transaction (?:read write (?:, )?)?isolation level (serializable|repeatable read|read committed)'
            '(?:(?: ,)? (?:read write|(?:not )?deferrable))*$'))[1];
        code := coalesce(array_to_string(compiled[1 + num_nonnulls(isolation):], e'\n'), '');
        outside_transaction := exists (
            select from unnest(outlines) outline
            where outline ~ '^(begin|start transaction|commit|rollback|abort|vacuum|alter system)\M'
                and outline !~ '^begin (?!work|transaction|isolation|read|deferrable|not)'
                and outline !~ '^rollback (\w+ )?to '
                or outline ~ '^(create|drop|reindex) .*\mconcurrently\M'
        );
        -- Savepoints and the other transaction modes need a transaction that is the body's own.
        if not outside_transaction and exists (
            select from unnest(outlines[1 + num_nonnulls(isolation):]) outline
            where outline ~ '^(savepoint|set transaction) '
        ) then
            outside_transaction := true;
            statements := 'begin'::text || statements || 'commit'::text;
        end if;
    end if;
end $$;

-- A query or an expression, fit to stand between brackets.
create or replace function batchwork_private.single_query(query text, field text) returns text
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    statements text[] := array(select statement from batchwork_private.split_statements(query));
begin
    if cardinality(statements) <> 1 then
        perform batchwork_private.fail('BW002',
            format('%s must be one query, but has %s statements', field, cardinality(statements)));
    end if;
    return statements[1];
end $$;

-- The columns of `param`: the declared types, else the types of the JSON values.
create or replace function batchwork_private.param_columns(params jsonb, param_types jsonb)
returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    return (
        select coalesce(string_agg(format('%I %s', name, coalesce(param_types ->> name,
            case jsonb_typeof(params -> name)
                when 'number' then 'numeric'
                when 'boolean' then 'boolean'
                when 'object' then 'jsonb'
                when 'array' then 'jsonb'
                else 'text'
            end)), ', '), 'batchwork_no_parameters boolean')
        from jsonb_object_keys(params || param_types) name
        where octet_length(name) between 1 and 63
    );
end $$;

-- A whole PL/pgSQL program around `code`. Values reach it through a setting, never as text.
create or replace function batchwork_private.compile_program(
    code text, params jsonb, param_types jsonb, declarations text default ''
) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    if code ~* '\mparam"?\s*\.|[(,=]\s*param\s*[),;]' then
        declarations := 'param record; ' || declarations;
        code := format(
            'select * into param from pg_catalog.jsonb_to_record('
            'pg_catalog.current_setting(''batchwork.params'')::pg_catalog.jsonb) batchwork_p (%s); %s',
            batchwork_private.param_columns(params, param_types), code);
    end if;
    return format(e'#variable_conflict error\ndeclare %s begin %s\nend', declarations, code);
end $$;

call batchwork_private.expose('compile_statement', 'compile_dynamic', 'quoted_block', 'compile_body',
    'single_query', 'param_columns', 'compile_program');
