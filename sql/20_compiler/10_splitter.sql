-- The one place that reads SQL text. It knows quotes, dollar quotes and nested comments.

--   statement  the text without comments or its semicolon
--   words      its words and signs in lower case, a space apart, with a quote for each quoted text
--   outline    the same, without what is inside brackets
--   tokens     the text of each word, with the white space before it
create type batchwork_private.statement as (statement text, outline text, words text, tokens text[]);

-- Where the comment or the quoted text that may start at `first` ends, and what stands for it:
-- a space for a comment, a quote for quoted text, and two quotes for either if it is never closed.
-- Any other atom stands for itself.
create or replace function batchwork_private.scan_enclosed(
    atoms text[], first integer, out last integer, out token text
)
language plpgsql immutable as $$
declare
    total integer := cardinality(atoms);
    tag text[];
    nesting integer;
    escapes boolean;
begin
    last := first;
    token := atoms[first];
    if token = '-' and atoms[first + 1] = '-' then
        while atoms[last + 1] not in (e'\n', e'\r') loop
            last := last + 1;
        end loop;
        token := ' ';
    elsif token = '/' and atoms[first + 1] = '*' then
        last := first + 1;
        nesting := 1;
        while nesting > 0 and last < total loop
            last := last + 1;
            if atoms[last] || atoms[last + 1] in ('/*', '*/') then
                nesting := nesting + case atoms[last] when '/' then 1 else -1 end;
                last := last + 1;
            end if;
        end loop;
        -- An unclosed comment stays in, for the server to report.
        token := case when nesting = 0 then ' ' else '''''' end;
    elsif token in ('''', '"') then
        escapes := token = '''' and lower(atoms[first - 1]) is not distinct from 'e';
        loop
            last := last + 1;
            exit when last > total or atoms[last] = token and atoms[last + 1] is distinct from token;
            if atoms[last] = token or escapes and atoms[last] = chr(92) then
                last := last + 1;
            end if;
        end loop;
    elsif token = '$' then
        tag := case
            when atoms[first + 1] = '$' then array['$', '$']
            when atoms[first + 2] = '$' and atoms[first + 1] ~ '^[^\s\d[:punct:]]|^_'
                then array['$', atoms[first + 1], '$']
        end;
        if tag is not null then
            last := first + cardinality(tag);
            while last <= total and not (
                atoms[last] = '$' and atoms[last + 1] = tag[2]
                and atoms[last + cardinality(tag) - 1] = '$'
            ) loop
                last := last + 1;
            end loop;
            last := last + cardinality(tag) - 1;
            token := '''';
        end if;
    end if;
    if last > total then
        last := total;
        token := '''''';
    end if;
end $$;

create or replace function batchwork_private.split_statements(script text)
returns setof batchwork_private.statement
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    atoms text[] := array(
        select atom[1] from regexp_matches(regexp_replace(script collate "C", '^\uFEFF', ''),
            '\d+\.(?!\.)\d*|[\w\u0080-\U0010ffff]+|[ \t]+|.', 'g') atom);
    total integer := cardinality(atoms);
    first integer := 1;
    last integer;
    word text;
    token text;
    space text := '';
    previous text;
    depth integer := 0;
    atomic_depth integer := 0;
    parts text[];
    tokens text[] := array[]::text[];
    outer_words text[] := array[]::text[];
    all_words text[] := array[]::text[];
    scanned record;
begin
    while first <= total + 1 loop
        last := first;
        token := atoms[first];
        word := lower(token collate "C");
        if word in ('-', '/', '''', '"', '$') or word = 'e' and atoms[first + 1] = '''' then
            scanned := batchwork_private.scan_enclosed(atoms, first + (word = 'e')::integer);
            last := scanned.last;
            word := scanned.token;
        elsif atoms[first + 1] = '$' and word collate "C" ~ '^[a-z_\u0080-\U0010ffff]' then
            while atoms[last + 1] collate "C" ~ '^[\w$\u0080-\U0010ffff]' loop
                last := last + 1;
                word := word || lower(atoms[last] collate "C");
            end loop;
        end if;

        if word is null or word = ';' and depth = 0 and atomic_depth = 0 then
            if all_words <> '{}' then
                return next (array_to_string(tokens, ''), array_to_string(outer_words, ' '),
                    array_to_string(all_words, ' '), tokens)::batchwork_private.statement;
            end if;
            tokens := '{}';
            outer_words := '{}';
            all_words := '{}';
            previous := null;
            space := '';
        elsif btrim(word, e' \t\r\n\f') = '' then
            if previous is not null then
                space := space || word;
            end if;
        else
            if last > first then
                parts := '{}';
                for atom_no in first .. last loop
                    parts := parts || atoms[atom_no];
                end loop;
                token := array_to_string(parts, '');
            end if;
            -- Quoted or not, these name PL/pgSQL's variables.
            if token in ('"param"', '"item"', '"found"') then
                word := btrim(token, '"');
            -- PL/pgSQL finds a field that is named like one of its keywords only in quotes.
            elsif previous = '.' and all_words[cardinality(all_words) - 1] in ('item', 'param') and word = any(
                '{all,begin,by,case,declare,else,end,execute,for,foreach,from,if,in,into,loop,not,"null",or,'
                'strict,then,to,using,when,while}'::text[])
            then
                token := '"' || word || '"';
                word := '"';
            elsif word = 'atomic' and previous = 'begin' and 'create' = any(all_words)
                or word = 'case' and atomic_depth > 0
            then
                atomic_depth := atomic_depth + 1;
            elsif word = 'end' and atomic_depth > 0 then
                atomic_depth := atomic_depth - 1;
            end if;
            tokens := tokens || (space || token);
            all_words := all_words || word;
            depth := depth - (word = ')')::integer;
            if depth = 0 then
                outer_words := outer_words || word;
            end if;
            depth := depth + (word = '(')::integer;
            previous := word;
            space := '';
        end if;
        first := last + 1;
    end loop;
end $$;

-- The text in a quoted token, and any other token as it is. Null if it has escapes by number.
create or replace function batchwork_private.unquote(token text) returns text
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    bare text := ltrim(token, e' \t\r\n\f');
    quote text := left(bare, 1);
    tag_length integer;
begin
    if quote = '$' then
        tag_length := strpos(substr(bare, 2), '$') + 1;
        return left(substr(bare, tag_length + 1), -tag_length);
    elsif quote in ('''', '"') then
        return replace(left(substr(bare, 2), -1), quote || quote, quote);
    elsif lower(left(bare, 2)) = 'e''' then
        return (
            select case when not bool_or(part[1] ~ '^\\[0-7xuU]') then string_agg(case
                when part[1] = '''''' then ''''
                when left(part[1], 1) = chr(92) then translate(right(part[1], 1), 'bfnrt', e'\b\f\n\r\t')
                else part[1]
            end, '' order by place) end
            from regexp_matches(left(substr(bare, 3), -1), $re$\\.|''|[^\\']+$re$, 'g')
                with ordinality parts (part, place));
    end if;
    return bare;
end $$;

call batchwork_private.expose('scan_enclosed', 'split_statements', 'unquote');
