-- Turns what users write into PL/pgSQL. Nothing here runs it.

-- The value that a SET or RESET leaves statement_timeout with, given the one before. Null is the default.
create or replace function batchwork_private.timeout_after(piece batchwork_private.statement, earlier text)
returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select case
        when piece.outline = 'reset all' then null
        when lower(batchwork_private.unquote(piece.tokens[name_at])) is distinct from 'statement_timeout'
            or words[name_at + 1] not in ('=', 'to') then earlier
        when words[name_at + 2] <> 'default' then (
            select string_agg(batchwork_private.unquote(token), '') from unnest(piece.tokens[name_at + 2:]) token)
    end
    from string_to_array(piece.words, ' ') words,
        lateral (values (case when words[2] in ('local', 'session') then 3 else 2 end)) setting (name_at)
$$;

-- A DO statement's block as code that sees `param` and `item`. Null if it must stay a DO.
create or replace function batchwork_private.inline_block(
    piece batchwork_private.statement, guard_commits boolean, has_items boolean default false,
    out code text, out words text
)
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
    select block.code, block.words into code, words
    from batchwork_private.compile_body(batchwork_private.quoted_block(piece), guard_commits, has_items) block
    where block.words ~ '^(< <|declare|begin) ' and cardinality(block.statements) = 1
        and block.statements[1] like 'do %';
end $$;

--   code                 PL/pgSQL statements, which may stand in a loop: control always reaches their
--                        end. They set batchwork_row_count, which the program around them declares
--   statements           the top-level statements, for outside_statements
--   outside_transaction  true if the text shows that the body cannot run in a transaction
--   isolation, statement_timeout   what its leading SET statements ask for
--   procedures           those that it calls, for procedure_commits
--   prelude              its leading LOCK statements and the SETs among them. A program takes its snapshot
--                        when it starts, so under REPEATABLE READ they must be sent before it
-- With `guard_commits`, what the body calls cannot commit, at the cost of a subtransaction. Code
-- that runs inside a function or a subtransaction needs no guard. With `has_items` it may read the array `items`.
create or replace function batchwork_private.compile_body(
    body text, guard_commits boolean default true, has_items boolean default false,
    out code text, out statements text[], out outside_transaction boolean, out isolation text,
    out words text, out statement_timeout text, out procedures text[], out prelude text
)
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    part record;
    piece batchwork_private.statement;
    compiled record;
    level text;
    piece_code text;
    unit_codes text[] := array[]::text[];
    codes text[] := array[]::text[];
    all_words text[] := array[]::text[];
    verbs text[] := array[]::text[];
    is_leading boolean := true;
    leading_text text := '';
    is_block boolean;
    counts boolean := false;
    has_plpgsql boolean := false;
    has_misplaced boolean := false;
    needs_guard boolean := false;
    needs_own_transaction boolean := false;
begin
    statements := '{}';
    procedures := '{}';
    outside_transaction := false;
    for part in
        select *, lead(unit) over (order by ordinality) as next_unit, max(unit) over () as units
        from batchwork_private.read_statements(body) with ordinality order by ordinality
    loop
        piece := part.piece;
        is_block := coalesce(is_block,
            part.units = 1 and part.nested and split_part(piece.words, ' ', 1) in ('<', 'declare', 'begin'));
        is_leading := is_leading and not part.nested and part.verb in ('set', 'reset');
        has_plpgsql := has_plpgsql or part.is_plpgsql;
        has_misplaced := has_misplaced or part.misplaced;
        all_words := all_words || piece.words;
        verbs := verbs || part.verb;
        piece_code := piece.statement || ';';
        counts := false;
        level := null;

        if is_leading then
            statement_timeout := batchwork_private.timeout_after(piece, statement_timeout);
            level := (regexp_match(piece.outline,
                '^set (?:local |session )?transaction (?:(?:read write|(?:not )?deferrable) (?:, )?)*isolation level '
                '(serializable|repeatable read|read committed)(?:(?: ,)? (?:read write|(?:not )?deferrable))*$'))[1];
        end if;
        if level is not null then
            isolation := level;
            piece_code := null;
        elsif is_block or part.verb_at > 1 or part.verb is null or part.is_plpgsql and not part.nested then
            counts := part.verb = 'perform' and not part.nested and part.next_unit is null;
            piece_code := piece_code
                || case when counts then ' get diagnostics batchwork_row_count = row_count;' else '' end;
        elsif part.verb = 'do' then
            compiled := batchwork_private.inline_block(piece, guard_commits, has_items);
            if part.units = 1 and not part.nested and compiled.code is not null then
                piece_code := compiled.code;
                all_words := array[compiled.words];
            -- Inline, it sees `param` and `item`.
            elsif compiled.words ~ '\m(param|item) \.|json\w* \( (param|item) \)'
                or has_items and compiled.words ~ '\mitems\M'
            then
                piece_code := compiled.code;
            end if;
        else
            compiled := batchwork_private.compile_statement(piece, part.nested, part.next_unit is null, has_items);
            piece_code := compiled.code;
            counts := compiled.counts;
        end if;
        leading_text := leading_text || case when level is not null then ''
            when part.verb in ('set', 'reset', 'lock') and not part.nested and piece.words !~ '\m(param|item) \.'
                then piece.statement || ';' end;
        prelude := coalesce(case when part.verb = 'lock' then leading_text end, prelude);
        needs_guard := needs_guard or part.verb = 'call' or part.verb = 'do' and piece_code = piece.statement || ';';

        if not part.is_plpgsql then
            statements := statements || piece.statement;
            outside_transaction := outside_transaction or batchwork_private.refuses_transaction(piece);
            needs_own_transaction := needs_own_transaction or level is null and part.verb in ('savepoint', 'set')
                and piece.outline
                    ~ '^(savepoint|set (local |session )?transaction(_isolation|_read_only|_deferrable)?) ';
        else
            unit_codes := unit_codes || case when counts then piece.statement || ';' else piece_code end;
            if part.next_unit is distinct from part.unit then
                statements := statements || format('do %L', format(
                    case when is_block then '%s' else e'begin %s\nend' end, array_to_string(unit_codes, e'\n')));
                unit_codes := '{}';
            end if;
        end if;
        if part.verb = 'return' then
            piece_code := array_to_string(piece.tokens[:part.verb_at - 1], '')
                || ' batchwork_row_count := null; exit batchwork_body;';
        end if;
        codes := codes || piece_code;
    end loop;

    words := nullif(array_to_string(all_words, ' ; '), '');
    if has_misplaced or is_block and words ~ ' param\M'
        and not batchwork_private.reads_variable(words, 'param') and not batchwork_private.reads_variable(words, 'item')
        and not has_items
    then
        -- Apart from the program around it, the server reports the fault, and `param` can be a column.
        code := case when is_block then statements[1]
            else format('do %L', format(e'begin %s\n;end', rtrim(body, e'; \t\r\n'))) end || ';';
    elsif has_plpgsql then
        code := format(e'found := false; <<batchwork_body>> begin %s\nend;', array_to_string(codes, e'\n'));
    else
        code := array_to_string(codes, e'\n');
    end if;
    if counts is not true then
        code := code || ' batchwork_row_count := null;';
    end if;

    if verbs && '{call,do,commit,rollback}' then
        compiled := batchwork_private.find_commits(body);
        procedures := compiled.procedures;
        outside_transaction := outside_transaction or compiled.commits;
        if guard_commits and needs_guard and not outside_transaction then
            code := format(e'begin %s\nexception when sqlstate ''BW000'' then raise; end;', code);
        end if;
    end if;
    -- These refuse a transaction if their table is partitioned, and have nothing to gain from one.
    outside_transaction := outside_transaction
        or verbs && '{reindex,cluster}' and verbs <@ '{reindex,cluster,set}' and words !~ '\mset local ';
    -- Savepoints and the other transaction modes need a transaction that is the body's own.
    if needs_own_transaction and not outside_transaction then
        outside_transaction := true;
        statements := 'begin'::text || statements || 'commit'::text;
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

create or replace function batchwork_private.reads_param(code text) returns boolean
language sql immutable
return code ~* '\mparam"?\s*\.|[(,=]\s*param\s*[),;]';

-- `code` as a block in which it sees `param`. Values reach it through a setting, never as text.
create or replace function batchwork_private.with_params(code text, columns text, source text) returns text
language sql stable
return case when batchwork_private.reads_param(code) then format(
    e'declare param record; begin select * into param from pg_catalog.jsonb_to_record(%s) batchwork_p (%s); %s\nend;',
    source, columns, code) else code end;

-- A whole PL/pgSQL program around `code`.
create or replace function batchwork_private.compile_program(
    code text, params jsonb, param_types jsonb, declarations text default '',
    params_from text default 'pg_catalog.current_setting(''batchwork.params'')::pg_catalog.jsonb'
) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
    return format(e'#variable_conflict error\ndeclare batchwork_row_count bigint; %s begin %s\nend', declarations,
        batchwork_private.with_params(code,
            case when batchwork_private.reads_param(code)
                then batchwork_private.param_columns(params, param_types) end, params_from));
end $$;

-- The settings make the text form of every value exact.
create or replace function batchwork_private.exact_json(value anyelement) returns text
language plpgsql stable set datestyle = 'ISO' set intervalstyle = 'postgres' set extra_float_digits = 1 as $$
begin
    return pg_catalog.jsonb_build_array(value);
end $$;

-- Code that leaves the value of a one-value query in the setting batchwork.value, in a JSON array.
create or replace function batchwork_private.compile_value(query text, type text) returns text
language sql stable strict set search_path = pg_catalog, pg_temp as $$
    select (batchwork_private.compile_statement(piece)).code
    from batchwork_private.split_statements(format(
        'select pg_catalog.set_config(''batchwork.value'', batchwork_private.exact_json((%s)::%s), true)',
        query, type)) piece
$$;

call batchwork_private.expose('timeout_after', 'inline_block', 'compile_body', 'single_query', 'param_columns',
    'reads_param', 'with_params', 'compile_program', 'exact_json', 'compile_value');
