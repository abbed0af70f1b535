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

-- The plain SQL that ends a stretch of a PL/pgSQL block, or null.
create or replace function batchwork_private.sql_in(stretch text) returns text
language sql immutable
return regexp_replace(regexp_replace(
    substr(stretch, nullif(regexp_instr(stretch,
        '(?:^|\m(?:begin|then|else|loop)\s+)(insert|update|delete|merge|select|perform|with|call|truncate)\M',
        1, 1, 0, 'i', 1), 0)),
    '^perform\M', 'select', 'i'),
    '(?<!(?:insert|merge)\s+)\minto\s+(strict\s+)?[\w.]+(\s*,\s*[\w.]+)*', '', 'i');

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
--   params, types  as for run_code      items  the query behind `item`
--   open           whether it may be given parameters that nobody declares
--   made           as from names_made_by      variables  those of the block that it was cut from
create or replace function batchwork_private.plan_problem(statement text, context jsonb) returns text
language plpgsql as $$
declare
    known jsonb := (context -> 'params') || (context -> 'types');
    code text := pg_catalog.format('explain %s into batchwork_plan;', statement);
    guessed boolean := false;
    name text;
begin
    if context ->> 'items' is not null then
        code := pg_catalog.format(
            'select * into batchwork_item from (%s) batchwork_row where false; '
            'declare item record := batchwork_item; begin %s end;', context ->> 'items', code);
    end if;
    for name in
        select used[1] from pg_catalog.regexp_matches(code, '\mparam\s*\.\s*(\w+|"[\w -]+")', 'gi') used
        where context -> 'open' = 'true' and not known ? (pg_catalog.parse_ident(used[1]))[1]
    loop
        code := pg_catalog.regexp_replace(code, '\mparam\s*\.\s*' || name || '(?!\w)', '(null)', 'gi');
        guessed := true;
    end loop;
    if statement ~* '^(\(|(select|insert|update|delete|merge|with|values|table)\M)'
        or statement ~* '^create\s+(\w+\s+)?table\s+[^(]*\mas\M'
    then
        perform batchwork_private.run_code(code, context -> 'params', context -> 'types',
            'batchwork_plan text; batchwork_item record;');
    else
        perform batchwork_private.check_utility(statement);
    end if;
    return null;
exception
    when lock_not_available or deadlock_detected then
        raise;
    when others then
        return case
            when sqlstate = '42P07' then null
            when sqlstate in ('42P01', '42703', '42704', '42883', '3F000') and context -> 'made'
                ?| batchwork_private.words_in(case when sqlstate = '42703' then code else sqlerrm end) then null
            -- A block has been parsed whole, so these come from cutting the statement out of it.
            when context ? 'variables' and (sqlstate not in ('42P01', '42703', '42883', '42501', '3F000')
                or context -> 'variables' ?| batchwork_private.words_in(sqlerrm)) then null
            -- And these from the nulls that stand in for values.
            when guessed and sqlstate not in ('42P01', '42703', '42501', '3F000')
                and (sqlstate <> '42883' or sqlerrm like '%unknown%') then null
            when sqlstate ~ '^(2[23]|P0)' and sqlstate <> '22P02' and code ~* '\m(param|item)\M' then null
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

-- `form` is 'body' for statements or a block, 'rows' for a query, or else the type of a value.
create or replace function batchwork_private.sql_problems(source text, form text, context jsonb)
returns setof text
language plpgsql as $$
declare
    body record;
    piece record;
    problem text;
begin
    if form <> 'body' then
        source := pg_catalog.format(
            case when form = 'rows' then 'select * from (%s) batchwork_row' else 'select (%s)::%s' end,
            batchwork_private.single_query(source, 'it'), form);
    end if;
    body := batchwork_private.compile_body(source);
    problem := case when not body.outside_transaction then batchwork_private.syntax_problem(body.code) end;
    if problem is not null then
        return next problem;
        return;
    elsif pg_catalog.cardinality(body.statements) = 1 and body.statements[1] ~* '^do\M' then
        source := body.code;
        context := context || pg_catalog.jsonb_build_object('variables', batchwork_private.variables_in(body.words));
    end if;
    for piece in select * from batchwork_private.split_statements(source) loop
        if piece.outline ~ '^(begin )?set (local |session )?search_path ' then
            execute pg_catalog.substring(piece.statement, '(?i)\mset\s+(?:\w+\s+)?search_path.*');
        elsif piece.outline ~ '(^| )set (local |session )?(role|session authorization) [^=]' then
            return;
        elsif context ? 'variables' then
            return query select batchwork_private.plan_problem(cut, context)
            from batchwork_private.sql_in(piece.statement) cut where cut is not null;
        elsif piece.outline !~ '^(begin|start|commit|end|rollback|abort|savepoint|release)\M' then
            problem := case when body.outside_transaction then batchwork_private.syntax_problem(
                batchwork_private.compile_statement(piece.statement, piece.outline, piece.into_at)) end;
            return next coalesce(problem, batchwork_private.plan_problem(case
                when piece.outline ~ '^(select|with) ' and piece.outline !~ '\m(insert|merge) into '
                    and piece.into_at is not null
                then pg_catalog.rtrim(batchwork_private.compile_statement(piece.statement, piece.outline, piece.into_at), ';')
                else piece.statement
            end, context));
        end if;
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
    'check_utility', 'plan_problem', 'syntax_problem', 'sql_problems', 'harmless_sql_problems');
