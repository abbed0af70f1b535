-- Follows PL/pgSQL's blocks, conditions and loops, to tell its commands from names that look like them.

-- A row for each stretch of a script up to a semicolon.
--   unit        the number of the top-level statement that it is part of
--   verb        the first word after any BEGIN, IF ... THEN and the like. Null in a declaration or an END
--   verb_at     which word that is
--   nested      whether it is part of a block, a condition or a loop
--   is_plpgsql  whether only PL/pgSQL can run it
--   misplaced   whether, inside a larger program, it would leave the script or swallow what follows
create or replace function batchwork_private.read_statements(script text)
returns table (
    piece batchwork_private.statement, unit integer, verb text, verb_at integer, nested boolean,
    is_plpgsql boolean, misplaced boolean
)
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    begins_transaction constant text := '^begin( work| transaction)?( (isolation|read|deferrable|not)\M[a-z ,]*)?$';
    pieces batchwork_private.statement[] := array(select part from batchwork_private.split_statements(script) part);
    enclosing text[] := array[]::text[];  -- innermost first
    words text[];
    depth integer;
    closer text;
begin
    unit := 0;
    for piece_no in 1 .. cardinality(pieces) loop
        piece := pieces[piece_no];
        words := string_to_array(piece.words, ' ');
        nested := enclosing <> '{}';
        unit := unit + (not nested)::integer;
        verb_at := 1;
        loop
            verb := words[verb_at];
            if enclosing[1] = 'declare' and verb <> 'begin' then
                verb := null;
                exit;
            elsif verb in ('#', '<') then  -- a compiler option or a label
                verb_at := verb_at + case verb when '#' then 2 else 4 end;
            elsif verb = 'declare' then
                -- SQL declares cursors too, but no block follows.
                if not nested and verb_at = 1 and piece.outline ~ '^declare \S+ (\w+ )*cursor ' then
                    exit when not exists (
                        select from unnest(pieces[piece_no:]) later
                        where later.outline like 'begin %' and later.outline !~ begins_transaction);
                end if;
                enclosing := verb || enclosing;
            elsif verb = 'begin' then
                exit when not nested and piece.outline ~ begins_transaction;
                enclosing := verb || enclosing[1 + (enclosing[1] is not distinct from 'declare')::integer:];
            elsif verb in ('if', 'case', 'elsif', 'elseif', 'when', 'loop', 'while', 'for', 'foreach') then
                closer := case when verb in ('loop', 'while', 'for', 'foreach') then 'loop' else 'then' end;
                if verb not in ('elsif', 'elseif', 'when') then
                    enclosing := closer || enclosing;
                end if;
                depth := 0;
                while words[verb_at] <> closer or depth > 0 and verb_at <= cardinality(words) loop
                    depth := depth + (words[verb_at] in ('(', '['))::integer - (words[verb_at] in (')', ']'))::integer;
                    verb_at := verb_at + 1;
                end loop;
            elsif verb = 'end' and enclosing <> '{}' then
                enclosing := enclosing[2:];
                verb := null;
                exit;
            elsif verb is null or verb not in ('else', 'exception') then
                exit;
            end if;
            verb_at := verb_at + 1;
        end loop;
        if verb not in ('select', 'perform') and words[verb_at + 1] in (':', '=', '[', '.') then
            verb := ':=';
        end if;
        nested := nested or verb_at > 1;
        is_plpgsql := nested or verb in (
            ':=', 'assert', 'continue', 'exit', 'get', 'null', 'open', 'perform', 'raise', 'return');
        misplaced := words[cardinality(words)] = '''''' or coalesce(
            verb = 'return' and verb_at < cardinality(words)
            or verb in ('exit', 'continue') and coalesce(words[verb_at + 1], 'when') = 'when'
                and 'loop' <> all(enclosing), false);
        return next;
    end loop;
end $$;

-- The source of the DO statement that starts at word `verb_at`, if it is in PL/pgSQL.
create or replace function batchwork_private.quoted_block(piece batchwork_private.statement, verb_at integer default 1)
returns text
language sql immutable set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.unquote(case
        when form = 'do ''' then tokens[2]
        when form ~ '^do '' language \S+$' and lower(batchwork_private.unquote(tokens[4])) = 'plpgsql' then tokens[2]
        when form ~ '^do language \S+ ''$' and lower(batchwork_private.unquote(tokens[3])) = 'plpgsql' then tokens[4]
    end)
    from (values (array_to_string((string_to_array(piece.words, ' '))[verb_at:], ' '), piece.tokens[verb_at:]))
        command (form, tokens)
$$;

-- Whether a script has a COMMIT or ROLLBACK of its own, and the procedures that it calls, at any depth.
create or replace function batchwork_private.find_commits(script text, out commits boolean, out procedures text[])
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    part record;
    words text[];
    name_at integer;
    block record;
begin
    commits := false;
    procedures := '{}';
    for part in
        select * from batchwork_private.read_statements(script) where verb in ('commit', 'rollback', 'call', 'do')
    loop
        words := string_to_array((part.piece).words, ' ');
        if part.verb = 'call' then
            name_at := part.verb_at + 1;
            while words[name_at + 1] = '.' loop
                name_at := name_at + 2;
            end loop;
            procedures := procedures || (
                select string_agg(quote_ident(nullif(case words[number]
                    when '"' then batchwork_private.unquote((part.piece).tokens[number]) else words[number]
                end, '')), '.' order by number)
                from generate_series(greatest(part.verb_at + 1, name_at - 2), name_at, 2) number);
        elsif part.verb = 'do' then
            select * into block from batchwork_private.find_commits(
                batchwork_private.quoted_block(part.piece, part.verb_at));
            -- The other languages commit by calling a function.
            commits := commits or coalesce(block.commits, (part.piece).statement ~* '(commit|rollback)\s*\(');
            procedures := procedures || block.procedures;
        else
            commits := commits or 'to' <> all(words[part.verb_at:]);
        end if;
    end loop;
    procedures := array(
        select distinct name collate "C" from unnest(procedures) name where name is not null order by 1);
end $$;

-- Whether calling these procedures may end the transaction. Null if that depends on which of several
-- with one name is meant: only the session that calls it knows its search_path and argument types.
create or replace function batchwork_private.procedure_commits(names text[], callers text[] default '{}')
returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    called text;
    commits boolean := false;
begin
    foreach called in array names loop
        continue when called = any(callers);
        commits := commits or (
            select case when count(*) = 0 or bool_and(verdict is false) then false
                when bool_and(verdict is true) then true end
            from (
                select case
                    when prosecdef or proconfig is not null then false
                    when lanname not in ('sql', 'plpgsql') then true
                    when prosrc !~* '(commit|rollback|call)\M' then false
                    else (
                        select own.commits or batchwork_private.procedure_commits(own.procedures, callers || called)
                        from batchwork_private.find_commits(prosrc) own)
                end as verdict
                from parse_ident(called) part, pg_proc join pg_language on pg_language.oid = prolang
                where proname = part[cardinality(part)]::name and prokind = 'p'
                    and (cardinality(part) = 1 or pronamespace = to_regnamespace(quote_ident(part[1])))
                offset 0) candidate);
    end loop;
    return commits;
end $$;

call batchwork_private.expose('read_statements', 'quoted_block', 'find_commits', 'procedure_commits');
