-- Finds faults in users' SQL without running it: PL/pgSQL parses it, and EXPLAIN resolves its names
-- and checks privileges. Planning can call users' functions, so all of this runs as the caller.

-- A name as it is written in SQL, with or without its schema.
create or replace function batchwork_private.name_pattern() returns text
language sql immutable
return '((?:[\w$]+|"[^"]+")(?:\.(?:[\w$]+|"[^"]+"))*)';

create or replace function batchwork_private.words_in(phrase text) returns text[]
language sql immutable
return regexp_split_to_array(lower(phrase), '\W+');

-- The words in the names of what some SQL creates or alters. Until it has run they may be missing.
create or replace function batchwork_private.names_made_by(code text) returns setof text
language sql immutable as $$
    select pg_catalog.unnest(batchwork_private.words_in(pg_catalog.split_part(made[1], '.', -1)))
    from pg_catalog.regexp_matches(code,
        '\m(?:(?:create|alter)\s+(?:(?:or|replace|global|local|temp|temporary|unlogged|materialized|recursive|foreign)\s+)*'
        '(?:table|view|function|procedure|schema|type|domain|sequence)\s+(?:if\s+(?:not\s+)?exists\s+)?(?:only\s+)?'
        '|rename\s+to\s+)' || batchwork_private.name_pattern(), 'gi') made
$$;

-- The variables and labels of a PL/pgSQL block, from its words.
create or replace function batchwork_private.variables_in(words text) returns text[]
language sql immutable
return array['found', 'sqlerrm', 'sqlstate'] || array(
    select name[1] from regexp_matches(words, '\mdeclare\M(.*?)\mbegin\M', 'g') section,
        regexp_matches(section[1], '(?:^|;) (\w+)', 'g') name
    union all
    select name[1] from regexp_matches(words, '(?:\mfor|\mforeach|< <) (\w+)', 'g') name);

-- The plain SQL that starts at word `verb_at` of a stretch of a PL/pgSQL block, or null.
create or replace function batchwork_private.sql_in(stretch batchwork_private.statement, verb_at integer) returns text
language sql immutable as $$
    select pg_catalog.regexp_replace(pg_catalog.regexp_replace(command, '^\s*perform\M', 'select', 'i'),
        '(?<!(?:insert|merge)\s+)\minto\s+(strict\s+)?[\w.]+(\s*,\s*[\w.]+)*', '', 'i')
    from pg_catalog.array_to_string(stretch.tokens[verb_at:], '') command
    where command ~* '^\s*(insert|update|delete|merge|select|perform|with|call|truncate)\M'
$$;

-- Raises if the table or procedure that a statement names is missing or out of reach. For the
-- statements that EXPLAIN does not take.
create or replace function batchwork_private.check_utility(statement text) returns void
language plpgsql as $$
declare
    named text[] := pg_catalog.regexp_match(statement,
        '^(call|truncate|lock|analyze|vacuum|(?:refresh|alter|drop)\s+(?:materialized\s+view|table|view)'
        '|create\s+(?:unique\s+)?index\M[^(]*\mon)\s+(?:\([^)]*\)\s*)?'
        '(?:(?:table|only|concurrently|full|freeze|verbose|analyze)\M\s*)*' || batchwork_private.name_pattern(), 'i');
    verb text := pg_catalog.lower(pg_catalog.substring(named[1], '^\w+'));
    names text[];
    allowed boolean;
begin
    if named is null or pg_catalog.lower(named[2]) in ('if', 'all', 'full', 'freeze', 'verbose', 'analyze') then
        return;
    elsif verb = 'call' then
        names := pg_catalog.parse_ident(named[2]);
        select pg_catalog.bool_or(pg_catalog.has_function_privilege(oid, 'execute')) into allowed
        from pg_catalog.pg_proc
        where proname = names[pg_catalog.cardinality(names)] and prokind = 'p'
            and case when names[2] is null then pg_catalog.pg_function_is_visible(oid)
                else pronamespace = pg_catalog.to_regnamespace(pg_catalog.quote_ident(names[1])) end;
        if allowed is null then
            perform batchwork_private.fail('42883', pg_catalog.format('procedure %s does not exist', named[2]));
        end if;
    else
        select case
            when verb = 'truncate' then pg_catalog.has_table_privilege(oid, 'truncate')
            when verb in ('alter', 'create') then pg_catalog.pg_has_role(relowner, 'usage')
            else true
        end into allowed
        from pg_catalog.pg_class where oid = named[2]::pg_catalog.regclass;
    end if;
    if not allowed then
        perform batchwork_private.fail('42501', pg_catalog.format('permission denied to %s %s', verb, named[2]));
    end if;
end $$;

-- `context` has what the statement can see:
--   params, types  as for run_code      items  the query behind `item`, or `items` if `chunked`
--   open           whether it may be given parameters that nobody declares
--   made           as from names_made_by      variables  those of the block that it was cut from
create or replace function batchwork_private.plan_problem(statement text, context jsonb) returns text
language plpgsql as $$
declare
    known jsonb := (context -> 'params') || (context -> 'types');
    piece batchwork_private.statement :=
        batchwork_private.replace_select_into(batchwork_private.split_statements(case
            when context -> 'chunked' = 'true' and context ->> 'items' is not null
            then pg_catalog.regexp_replace(statement, '\munnest\s*\(\s*items\s*\)(?!\s*with\M)',
                '(' || pg_catalog.replace(context ->> 'items', '\', '\\') || ')', 'gi')
            else statement end));
    queries text[] := array[piece.statement, context ->> 'items'];
    code text;
    guessed boolean := false;
    name text;
begin
    if batchwork_private.executes_text(piece.outline) then
        queries[1] := case when piece.outline !~ ' (into|using) '
            then 'select ' || pg_catalog.substr(piece.statement, 8) end;
    elsif not batchwork_private.has_plan(piece.outline) then
        -- Of a command, only the values that it is given and the objects that it spells out can be checked.
        queries[1] := (
            select 'select ' || pg_catalog.string_agg(reference, ', ') from batchwork_private.split_values(piece)
            where not shadowed and (variable = 'param' or variable = 'item' and queries[2] is not null)
                and pg_catalog.to_regnamespace(variable) is null and pg_catalog.to_regclass(variable) is null);
        if queries[1] is null or piece.outline like 'call %' then
            perform batchwork_private.check_utility(piece.statement);
        end if;
    end if;
    -- The array's type exists only during a run, so only its use as a table can be checked.
    if queries[1] is null or context -> 'chunked' = 'true' and piece.words ~ '[(,] items [),[]' then
        return null;
    end if;
    for name in
        select used[1] from pg_catalog.regexp_matches(
            pg_catalog.array_to_string(queries, ' '), '\mparam\s*\.\s*(\w+|"[\w -]+")', 'gi') used
        where context -> 'open' = 'true' and not known ? (pg_catalog.parse_ident(used[1]))[1]
    loop
        queries := array(
            select pg_catalog.regexp_replace(query, '\mparam\s*\.\s*' || name || '(?!\w)', '(null)', 'gi')
            from pg_catalog.unnest(queries) query);
        guessed := true;
    end loop;
    code := (batchwork_private.compile_statement(batchwork_private.split_statements('explain ' || queries[1]))).code;
    if queries[2] is not null and context -> 'chunked' is distinct from 'true' then
        code := pg_catalog.format(
            'for batchwork_item in %s loop end loop; declare item record := batchwork_item; begin %s end;',
            batchwork_private.compile_rows(
                pg_catalog.format('select * from (%s) batchwork_row where false', queries[2])),
            code);
    end if;
    perform batchwork_private.run_code(code, context -> 'params', context -> 'types', 'batchwork_item record;');
    return null;
exception
    when lock_not_available or deadlock_detected then
        raise;
    when others then
        return case
            when sqlstate = '42P07' then null
            when sqlstate in ('42P01', '42703', '42704', '42883', '3F000') and context -> 'made'
                ?| batchwork_private.words_in(case
                    when sqlstate = '42703' then pg_catalog.concat_ws(' ', statement, queries[2]) else sqlerrm end)
                        then null
            -- A block has been parsed whole, so these come from cutting the statement out of it.
            when context ? 'variables' and (sqlstate not in ('42P01', '42703', '42883', '42501', '3F000')
                or context -> 'variables' ?| batchwork_private.words_in(sqlerrm)) then null
            -- And these from the nulls that stand in for values.
            when guessed and sqlstate not in ('42P01', '42703', '42501', '3F000')
                and (sqlstate <> '42883' or sqlerrm like '%unknown%') then null
            when sqlstate ~ '^(2[23]|P0)' and sqlstate <> '22P02'
                and (queries[2] is not null or queries[1] ~* '\m(param|item)\M') then null
            else sqlerrm
        end;
end $$;

create or replace function batchwork_private.syntax_problem(code text) returns text
language plpgsql set check_function_bodies = on as $$
begin
    perform batchwork_private.run_code('return; ' || code, '{}', '{}');
    return null;
exception when others then
    return sqlerrm;
end $$;

-- A block that starts with a compiler option cannot stand inside another, and is not checked.
create or replace function batchwork_private.block_syntax_problem(block text) returns text
language sql as $$
    select batchwork_private.syntax_problem(pg_catalog.string_agg(statement || ';', e'\n'))
    from batchwork_private.split_statements(block)
    having pg_catalog.string_agg(words, ' ') not like '#%'
$$;

-- A statement is parsed as it is written: EXECUTE would put that off until it runs. Where a value
-- stands for a name or a number, it is enough that one of those fits.
create or replace function batchwork_private.command_syntax_problem(piece batchwork_private.statement, outside boolean)
returns text
language plpgsql as $$
declare
    stand_in text;
    problem text;
begin
    if batchwork_private.executes_text(piece.outline) then
        return batchwork_private.syntax_problem(piece.statement || ';');
    end if;
    foreach stand_in in array case when outside then '{NULL,x,1}'::text[] else '{NULL}'::text[] end loop
        begin
            -- The server parses all of a string before it runs the first statement, which then stops it.
            execute (
                select 'select batchwork_private.fail(''BW102'', ''parsed''); ' || pg_catalog.string_agg(
                    pg_catalog.concat(before, case when is_name then coalesce(stand_in, reference) else reference end),
                    '' order by place)
                from batchwork_private.split_values(piece));
        exception
            when sqlstate 'BW102' then
                return null;
            when others then
                problem := coalesce(problem, sqlerrm);
        end;
    end loop;
    return problem;
end $$;

-- `form` is 'body' for statements or a block, 'rows' for a query, or else the type of a value.
create or replace function batchwork_private.sql_problems(source text, form text, context jsonb)
returns setof text
language plpgsql as $$
declare
    body record;
    outside boolean;
    piece batchwork_private.statement;
    block text;
    part record;
    command text;
    problem text;
begin
    if form <> 'body' then
        source := pg_catalog.format(
            case when form = 'rows' then 'select * from (%s) batchwork_row' else 'select (%s)::%s' end,
            batchwork_private.single_query(source, 'it'), form);
    end if;
    body := batchwork_private.compile_body(source);
    outside := body.outside_transaction or batchwork_private.procedure_commits(body.procedures) is true;
    problem := case when outside then batchwork_private.outside_problem(source)
        else batchwork_private.syntax_problem(body.code) end;
    if problem is not null then
        return next problem;
        return;
    end if;
    for piece in
        select parts.* from pg_catalog.unnest(body.statements) with ordinality listed (statement, place),
            batchwork_private.split_statements(listed.statement) parts
        order by place
    loop
        block := batchwork_private.quoted_block(piece);
        problem := case when block is null then batchwork_private.command_syntax_problem(piece, outside)
            else batchwork_private.block_syntax_problem(block) end;
        if problem is not null then
            return next problem;
            continue;
        end if;
        for part in
            select *, batchwork_private.variables_in(
                pg_catalog.string_agg((parts.piece).words, ' ; ') over ()) as variables
            from batchwork_private.read_statements(coalesce(block, piece.statement)) parts
        loop
            command := pg_catalog.array_to_string((part.piece).tokens[part.verb_at:], '');
            if part.verb = 'set' and command ~* '^\s*set\s+(local\s+|session\s+)?search_path\M' then
                -- Where the path comes from a value, nothing can be said of the names that follow.
                if (part.piece).words ~ ' (param|item) \. ' then
                    return;
                end if;
                execute command;
            elsif part.verb = 'set'
                and (part.piece).outline ~ '\mset (local |session )?(role|session authorization) '
            then
                return;
            elsif block is null then
                return next batchwork_private.plan_problem(piece.statement, context);
            elsif part.verb <> ':=' then
                return query select batchwork_private.plan_problem(
                    cut, context || pg_catalog.jsonb_build_object('variables', part.variables))
                from batchwork_private.sql_in(part.piece, part.verb_at) cut where cut is not null;
            end if;
        end loop;
    end loop;
end $$;

-- The same in a read-only subtransaction that is rolled back, with its locks and settings.
create or replace function batchwork_private.harmless_sql_problems(source text, form text, context jsonb)
returns text[]
language plpgsql as $$
declare
    problems text[];
begin
    perform pg_catalog.set_config('transaction_read_only', 'on', true),
        pg_catalog.set_config('client_min_messages', 'error', true);
    problems := array(
        select problem from batchwork_private.sql_problems(source, form, context) problem where problem is not null);
    raise sqlstate 'BW102';
exception
    when sqlstate 'BW102' then
        return problems;
    when sqlstate 'BW002' then
        return array[sqlerrm];
end $$;

call batchwork_private.expose('name_pattern', 'words_in', 'names_made_by', 'variables_in', 'sql_in',
    'check_utility', 'plan_problem', 'syntax_problem', 'block_syntax_problem', 'command_syntax_problem',
    'sql_problems', 'harmless_sql_problems');
