-- Bodies that run outside a transaction. Their values are written into the statements as literals,
-- which outlast a COMMIT, a ROLLBACK or a DISCARD ALL. Never call these as a definer.

-- A query for the one row that a record's text form stands for.
create or replace function batchwork_private.item_query(item_columns text, item text) returns text
language sql immutable strict set search_path = pg_catalog, pg_temp as $$
    select 'select ' || coalesce(string_agg(format('%L::%s as %s', case
            when field[1] like '"%' then regexp_replace(left(substr(field[1], 2), -1), '["\\](.)', '\1', 'g')
            else nullif(field[1], '')
        end, definition[2], definition[1]), ', ' order by place), '')
    from regexp_matches(item_columns, '((?:"[^"]*")+|[^ ,"]+) ((?:"[^"]*"|\([^)]*\)|[^,"(])+)', 'g')
        with ordinality columns (definition, place)
    join regexp_matches(left(substr(item, 2), -1) || ',', '("(?:[^"\\]|""|\\.)*"|[^,"]*),', 'g')
        with ordinality fields (field, place) using (place)
$$;

-- What is lost between the statements of such a body, or null.
create or replace function batchwork_private.outside_problem(body text) returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select 'the body runs outside a transaction, a statement at a time, so RETURN and FOUND work only inside one block'
    from (
        select verb, is_plpgsql, (piece).words, unit < max(unit) over () as is_followed,
            unit > lag(unit) over (order by ordinality) as follows
        from batchwork_private.read_statements(body) with ordinality
    ) part
    where verb = 'return' and is_followed or is_plpgsql and follows and words ~ '(?<!\.) found\M'
    limit 1
$$;

-- What stands for a reference such as `param.days` or `item.*`. `source` is the variable's query.
create or replace function batchwork_private.quote_reference(
    reference text, variable text, source text, is_name boolean
) returns text
language plpgsql as $$
declare
    quoted text;
    fields text[];
begin
    if reference like '%*' then
        execute pg_catalog.format(
            'select array(select pg_catalog.json_object_keys(pg_catalog.to_json(whole.*))) from (%s) whole', source)
        into fields;
        return pg_catalog.array_to_string(array(
            select batchwork_private.quote_reference(
                pg_catalog.format('%s.%I', variable, field), variable, source, is_name)
            from pg_catalog.unnest(fields) field), ', ');
    end if;
    execute pg_catalog.format('select batchwork_private.%s from (%s) %s', pg_catalog.format(
        case when is_name then 'quote_name(%1$s, %1$L)' else 'quote_value(%s)' end, reference), source, variable)
    into quoted;
    return quoted;
end $$;

-- One statement with its values. `sources` has a query for each variable that exists. Null is
-- nothing to send.
create or replace function batchwork_private.bind_statement(piece batchwork_private.statement, sources jsonb)
returns text
language plpgsql as $$
declare
    block record := batchwork_private.inline_block(piece, guard_commits => false);
    variables text[] := array(
        select variable from pg_catalog.jsonb_object_keys(sources) variable
        where batchwork_private.reads_variable(coalesce(block.words, piece.words), variable));
    from_list text := (
        select pg_catalog.string_agg(pg_catalog.format('(%s) %s', sources ->> variable, variable), ', ')
        from pg_catalog.jsonb_object_keys(sources) variable);
    code text := block.code;
    part record;
    bound text;
begin
    if batchwork_private.executes_text(piece.outline) then
        if piece.outline !~ ' (into|using) ' then
            execute pg_catalog.format('select (%s)::pg_catalog.text from %s',
                pg_catalog.substr(piece.statement, 8), from_list)
            into bound;
            return bound;
        end if;
        code := piece.statement || ';';
    elsif variables = '{}' then
        return piece.statement;
    -- A whole record has no literal, and only PL/pgSQL refuses a name that could also be a column.
    elsif exists (
        select from batchwork_private.split_values(piece)
        where variable = any(variables) and not is_name
            and (shadowed or reference = variable or reference like '%*' and before ~* 'json\w*\s*\(\s*$')
    ) or batchwork_private.has_plan(piece.outline) and exists (
        select from pg_catalog.unnest(variables) variable
        where piece.words ~ ('[(,=] ' || variable || '( [),:]|$)')
    ) then
        code := case when piece.outline like 'call %' then piece.statement || ';'
            else (batchwork_private.compile_statement(piece)).code end;
    end if;

    if code is not null then
        return pg_catalog.format('do %L', pg_catalog.format(
            e'#variable_conflict error\ndeclare batchwork_row_count bigint; %s begin %s %s\nend',
            pg_catalog.string_agg(variable || ' record;', ' '),
            pg_catalog.string_agg(
                pg_catalog.format('select * into %s from (%s) batchwork_row;', variable, sources ->> variable), ' '),
            code))
        from pg_catalog.unnest(variables) variable;
    end if;
    for part in select * from batchwork_private.split_values(piece) loop
        bound := pg_catalog.concat(bound, part.before, case
            when sources ? part.variable and not (part.shadowed and piece.outline ~ ' (as|using) ')
            then batchwork_private.quote_reference(
                part.reference, part.variable, sources ->> part.variable, part.is_name)
            else part.reference end);
    end loop;
    return bound;
end $$;

-- What to send, one by one. `item` is a record's text form, and null without items.
create or replace function batchwork_private.outside_statements(
    body text, params jsonb, param_types jsonb, item_columns text, item text
) returns text[]
language plpgsql as $$
declare
    sources jsonb := pg_catalog.jsonb_strip_nulls(pg_catalog.jsonb_build_object(
        'item', batchwork_private.item_query(item_columns, item),
        'param', pg_catalog.format('select * from pg_catalog.jsonb_to_record(%L) batchwork_p (%s)',
            coalesce(params, '{}'),
            batchwork_private.param_columns(coalesce(params, '{}'), coalesce(param_types, '{}')))));
begin
    perform batchwork_private.fail('BW002', problem, 'Write the whole body as BEGIN ... END, or use only_if.')
    from batchwork_private.outside_problem(body) problem where problem is not null;
    return pg_catalog.array_remove(array(
        select batchwork_private.bind_statement(piece, sources)
        from pg_catalog.unnest((batchwork_private.compile_body(body)).statements)
            with ordinality listed (source, place),
            batchwork_private.split_statements(source) piece
        order by place), null);
end $$;

call batchwork_private.expose('item_query', 'outside_problem', 'quote_reference', 'bind_statement',
    'outside_statements');
