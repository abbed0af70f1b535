-- Turns one SQL statement into PL/pgSQL that does what psql would.

-- Whether PL/pgSQL would take a column for one of its variables.
create or replace function batchwork_private.names_variable(words text) returns boolean
language sql immutable
return words ~ '((?<!\.) found|(?<![.)]) batchwork_\w+)(?! \.)( |$)';

-- An EXECUTE clause, which hides a statement from PL/pgSQL. `param` and `item` values are bound.
create or replace function batchwork_private.compile_dynamic(
    piece batchwork_private.statement, has_items boolean default false
) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format('execute %L%s',
        string_agg(before || case
            when not bound then coalesce(reference, '')
            when reference like '%*' then format('($%s).*', value_no)
            else '$' || value_no
        end, '' order by place),
        ' using ' || string_agg(format('(%s)', case when reference like '%*' then variable else reference end),
            ', ' order by place) filter (where bound))
    from (
        select *, count(*) filter (where bound) over (order by place) as value_no
        from batchwork_private.split_values(piece, has_items), lateral (
            values (reference is not null and not shadowed and not is_name)) binding (bound)
    ) parts
$$;

-- Under EXECUTE, `item.id` means the column where there is a table `item`. This raises PL/pgSQL's
-- own error if it could also mean a variable's field.
create or replace function batchwork_private.compile_conflict_check(piece batchwork_private.statement) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select string_agg(distinct format(
        'begin perform %s from (select null as %s) %s; '
        'exception when undefined_column or object_not_in_prerequisite_state then null; end; ',
        reference, substring(reference, '\.(.*)'), variable), '')
    from batchwork_private.split_values(piece)
    where shadowed and not is_name and reference like '%.%' and reference not like '%*'
$$;

-- A query as it must stand between FOR ... IN and LOOP, where `found` may name a column.
create or replace function batchwork_private.compile_rows(query text) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    if query !~* '\mfound\M' then
        return (query);
    end if;
    return (
        select case when batchwork_private.compile_conflict_check(piece) is null
            then batchwork_private.compile_dynamic(piece) else query end
        from batchwork_private.split_statements(query) piece);
end $$;

-- For a command such as ANALYZE item.name. A schema called `param` or `item` keeps its meaning.
create or replace function batchwork_private.compile_naming(piece batchwork_private.statement) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select format('if pg_catalog.to_regnamespace(%L) is null then execute pg_catalog.concat(%s); else %s; end if;',
        min(variable), string_agg(quote_literal(before) || case when reference is null then ''
            else format(', batchwork_private.quote_name(%1$s, %1$L)', reference) end, ', ' order by place),
        piece.statement)
    from batchwork_private.split_values(piece)
    having count(reference) > 0
$$;

-- Rows that a statement returns are computed and thrown away, as psql's `\o /dev/null` would.
--   nested   it is inside a PL/pgSQL condition, loop or block, whose variables it may use
--   counted  its row count is wanted in batchwork_row_count
--   counts   whether `code` sets that
create or replace function batchwork_private.compile_statement(
    given batchwork_private.statement, nested boolean default false, counted boolean default false,
    has_items boolean default false, out code text, out counts boolean
)
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    count_rows constant text := ' get diagnostics batchwork_row_count = row_count;';
    piece batchwork_private.statement :=
        case when nested then given else batchwork_private.replace_select_into(given) end;
    main text := batchwork_private.main_clause(piece.outline);
    verb text := split_part(main, ' ', 1);
    planned boolean := batchwork_private.has_plan(piece.outline);
    performs boolean := split_part(piece.outline, ' ', 1) = 'select';
    loops boolean := not performs and (verb in ('(', 'select', 'values', 'table', 'show', 'explain')
        or verb in ('insert', 'update', 'delete', 'merge') and main ~ '(?<! \.| as) returning ');
    -- PL/pgSQL would read it its own way. It also wants a variable for each OUT argument of a CALL.
    is_dynamic boolean := verb in ('fetch', 'move', 'close', 'declare')
        or verb = 'execute' and not batchwork_private.executes_text(main)
        or verb = 'call' and piece.words !~ '^call [^(]+\( (param|item) \. \S+( , (param|item) \. \S+)* \)$'
        or verb <> 'execute' and (batchwork_private.names_variable(piece.words)
            or piece.words ~ '(?<!insert|merge) into\M| ; ' or loops and piece.outline ~ ' loop\M');
    -- Only the server can tell whether this `param` is the variable, a column or a table.
    is_unclear boolean := not nested and piece.words like '% param%' and (planned or verb = 'explain')
        and (piece.words ~ '(?<!\.) param(?! \.)( |$)' and piece.words ~ '\m(from|update|merge|returning)\M'
            or batchwork_private.names_relation(piece.words, 'param'));
    dynamic_code text;
begin
    counts := planned and main not like '% with no data' or verb in ('copy', 'fetch');
    if nested and is_dynamic then
        code := piece.statement || ';';
        return;
    elsif loops then
        code := format('declare batchwork_unused record; begin batchwork_row_count := 0; for batchwork_unused in %s '
            'loop batchwork_row_count := batchwork_row_count + 1; end loop; end;', piece.statement);
    else
        if verb in ('analyze', 'analyse', 'cluster', 'drop', 'lock', 'refresh', 'reindex', 'truncate') then
            code := batchwork_private.compile_naming(piece);
            is_dynamic := is_dynamic and code is null;
        end if;
        code := coalesce(code,
                case when performs then 'perform ' || substr(piece.statement, 7) else piece.statement end || ';')
            || case when counts and counted then count_rows else '' end;
    end if;
    if is_dynamic or is_unclear then
        dynamic_code := concat(batchwork_private.compile_conflict_check(piece),
            batchwork_private.compile_dynamic(piece, has_items),
            ';', case when counts then count_rows || ' found := batchwork_row_count > 0;' end);
        code := case when is_dynamic then dynamic_code else format(
            'declare batchwork_plan text; begin begin explain into batchwork_plan %s; '
            'exception when ambiguous_column or undefined_column or object_not_in_prerequisite_state then null; end; '
            'if batchwork_plan is null then %s else %s end if; end;',
            regexp_replace(piece.statement,
                '^explain(\s|analy[sz]e\M|verbose\M|\((?!\s*(\(|select|with|values|table))[^)]*\))*', '', 'i'),
            dynamic_code, code) end;
    end if;
end $$;

call batchwork_private.expose('names_variable', 'compile_dynamic', 'compile_conflict_check', 'compile_rows',
    'compile_naming', 'compile_statement');
