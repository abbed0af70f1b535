-- What kind of SQL command a statement is.

-- An outline without its WITH clause.
create or replace function batchwork_private.main_clause(outline text) returns text
language sql immutable
return case when outline not like 'with %' then outline else regexp_replace(outline,
    '^with( recursive)?(( ,)? \S+( \( \))? as( not)?( materialized)? \( \)'
    '( search \w+ first by \S+( , \S+)* set \S+)?( cycle \S+( , \S+)* set( (?!using )\S+)+ using \S+)?)+ ', '') end;

create or replace function batchwork_private.creates_from_query(outline text) returns boolean
language sql immutable
return outline like 'create %'
    and outline ~ '^create ((global|local|temp|temporary|unlogged) )*(table|materialized view) .* as ';

-- Whether EXPLAIN takes it.
create or replace function batchwork_private.has_plan(outline text) returns boolean
language sql immutable
return split_part(outline, ' ', 1) in ('(', 'select', 'values', 'table', 'with', 'insert', 'update', 'delete', 'merge')
    or batchwork_private.creates_from_query(outline);

-- Whether it is PL/pgSQL's EXECUTE of some text, as opposed to SQL's of a prepared statement.
create or replace function batchwork_private.executes_text(outline text) returns boolean
language sql immutable
return outline like 'execute %' and outline !~ '^execute (?!(format|concat|concat_ws|replace) )([\w$]+|")( \( \))?$';

-- SELECT INTO as CREATE TABLE AS, because PL/pgSQL would look for a variable. Others are unchanged.
create or replace function batchwork_private.replace_select_into(piece batchwork_private.statement)
returns batchwork_private.statement
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    target text[];
    into_at integer;
    name_at integer;
    last integer;
begin
    if piece.words not like '% into %'
        or split_part(batchwork_private.main_clause(piece.outline), ' ', 1) not in ('select', '(')
    then
        return piece;
    end if;
    into_at := nullif(regexp_instr(piece.words, '(?<! \.| as|[()] insert|[()] merge) into '), 0);
    target := regexp_match(substr(piece.words, into_at),
        '^ into ((?:(?:local |global )?temp(?:orary)? |unlogged )(?!(?:from|where|union|order|limit)\M|[.)]))?'
        '(table )?(\S+(?: \. \S+)*)');
    if target is null then
        return piece;
    end if;
    into_at := regexp_count(left(piece.words, into_at), ' ') + 1;
    name_at := into_at + 1 + regexp_count(concat(target[1], target[2]), ' ');
    last := name_at + regexp_count(target[3], ' ');
    return batchwork_private.split_statements(format('create %s table %s as %s %s', target[1],
        array_to_string(piece.tokens[name_at:last], ''), array_to_string(piece.tokens[:into_at - 1], ''),
        array_to_string(piece.tokens[last + 1:], '')));
end $$;

-- Whether it starts or ends a transaction, or PostgreSQL refuses it inside one.
create or replace function batchwork_private.refuses_transaction(piece batchwork_private.statement) returns boolean
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
    verb text := split_part(piece.outline, ' ', 1);
begin
    if verb in ('begin', 'start', 'commit', 'abort', 'vacuum') then
        return true;
    elsif verb in ('end', 'rollback', 'prepare', 'discard', 'cluster', 'reindex', 'create', 'drop', 'alter') then
        return piece.outline ~ (
            '^(end( work| transaction)?( and .*)?$|rollback(?! (\w+ )?to )|prepare transaction ''|discard all'
            '|cluster( verbose| \( \))?$|reindex (\( \) )?(schema|database|system|\w+ concurrently)\M'
            '|(create|drop) (database|tablespace|subscription|(unique )?index concurrently)\M'
            '|alter (system|database \S+ (set |with )?tablespace|table .* detach partition .* concurrently'
            '|subscription \S+ (refresh|(set|add|drop) publication))\M)')
            or verb = 'reindex' and piece.words ~ '[(,] concurrently (?!false|off|0)';
    elsif batchwork_private.executes_text(piece.outline)
        and piece.words ~ '^execute ((pg_catalog \. )?(format |concat )?\( )*'''
    then
        -- Judged by its literals, with a name in place of whatever is computed.
        return exists (
            select from batchwork_private.split_statements((
                select string_agg(case
                    when word = '''' then regexp_replace(batchwork_private.unquote(token), '%[\d$]*[sIL]', 'x', 'g')
                    when place > array_position(words, '''') and word not in ('|', ',', '(', ')') then ' x '
                end, '' order by place)
                from string_to_array(piece.words, ' ') words,
                    unnest(words, piece.tokens) with ordinality parts (word, token, place))) command
            where batchwork_private.refuses_transaction(command));
    end if;
    return false;
end $$;

call batchwork_private.expose('main_clause', 'creates_from_query', 'has_plan', 'executes_text',
    'replace_select_into', 'refuses_transaction');
