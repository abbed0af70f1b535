-- The one place that reads SQL text. It knows quotes, dollar quotes and nested comments.

-- Where the comment or the quoted text that may start at `first` ends, and what stands for it:
-- a space for a comment, else a quote. Any other atom stands for itself.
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
        token := case when nesting = 0 then ' ' else '''' end;
    elsif token in ('''', '"') then
        escapes := token = '''' and lower(atoms[first - 1]) is not distinct from 'e';
        loop
            last := last + 1;
            exit when last >= total or atoms[last] = token and atoms[last + 1] <> token;
            if atoms[last] = token or escapes and atoms[last] = chr(92) then
                last := last + 1;
            end if;
        end loop;
    elsif token = '$' and coalesce(atoms[first - 1], ' ') !~ '^[\w$]' then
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
end $$;

-- A row for each statement of a script.
--   statement  the text without comments or its semicolon
--   outline    its words and signs outside quotes and brackets, in lower case, a space apart
--   words      the same, inside brackets too
--   into_at    where its first INTO outside brackets starts
create or replace function batchwork_private.split_statements(script text)
returns table (statement text, outline text, words text, into_at integer)
language plpgsql immutable strict set search_path = pg_catalog, pg_temp as $$
declare
    atoms text[] := array(
        select atom[1]
        from regexp_matches(regexp_replace(script collate "C", '^\uFEFF', ''), '[\w\u0080-\U0010ffff]+|[ \t]+|.', 'g') atom);
    total integer := cardinality(atoms);
    first integer := 1;
    last integer;
    token text;
    previous text;
    depth integer := 0;
    atomic_depth integer := 0;
    kept text[] := array[]::text[];
    outer_words text[] := array[]::text[];
    all_words text[] := array[]::text[];
    scanned record;
begin
    while first <= total + 1 loop
        last := first;
        token := lower(atoms[first]);
        if token in ('-', '/', '''', '"', '$') then
            scanned := batchwork_private.scan_enclosed(atoms, first);
            last := scanned.last;
            token := scanned.token;
        end if;

        if token is null or token = ';' and depth = 0 and atomic_depth = 0 then
            if all_words <> '{}' then
                statement := rtrim(array_to_string(kept, ''), e' \t\r\n');
                outline := array_to_string(outer_words, ' ');
                words := array_to_string(all_words, ' ');
                return next;
            end if;
            kept := '{}';
            outer_words := '{}';
            all_words := '{}';
            into_at := null;
        elsif btrim(token, e' \t\r\n\f') = '' then
            if kept <> '{}' then
                kept := kept || token;
            end if;
        else
            -- PL/pgSQL finds a field that is named like one of its keywords only in quotes.
            if previous = '.' and all_words[cardinality(all_words) - 1] in ('item', 'param') and token = any(
                '{all,begin,by,case,declare,else,end,execute,for,foreach,from,if,in,into,loop,not,"null",or,'
                'strict,then,to,using,when,while}'::text[])
            then
                atoms[first] := '"' || token || '"';
                token := '"';
            end if;
            if token = 'into' and depth = 0 and into_at is null then
                into_at := length(array_to_string(kept, '')) + 1;
            elsif token = 'atomic' and previous = 'begin' or token = 'case' and atomic_depth > 0 then
                atomic_depth := atomic_depth + 1;
            elsif token = 'end' and atomic_depth > 0 then
                atomic_depth := atomic_depth - 1;
            end if;
            for atom_no in first .. least(last, total) loop
                kept := kept || atoms[atom_no];
            end loop;
            all_words := all_words || token;
            depth := depth - (token = ')')::integer;
            if depth = 0 then
                outer_words := outer_words || token;
            end if;
            depth := depth + (token = '(')::integer;
            previous := token;
        end if;
        first := case when token is null then total + 2 else least(last, total) + 1 end;
    end loop;
end $$;

call batchwork_private.expose('scan_enclosed', 'split_statements');
