-- Writes a subtree as SQL. It reads with the caller's own rights. 65_loading.sql reads it back.

-- Dollar quotes around a text that does not hold them.
create or replace function batchwork_private.dollar_quoted(value text, tag text) returns text
language plpgsql immutable as $$
begin
    while strpos(value || '$', '$' || tag || '$') > 0 loop
        tag := tag || '_';
    end loop;
    return concat('$', tag, '$', value, '$', tag, '$');
end $$;

-- Control characters are escaped, since editors, version control and terminals alter or obey them.
create or replace function batchwork_private.readable_literal(value text) returns text
language sql immutable
return case
    when value ~ '[\x01-\x08\x0b-\x1f\x7f]' then (
        select 'e''' || string_agg(case when piece[1] ~ '^[\x01-\x08\x0b-\x1f\x7f''\\]'
            then '\x' || lpad(to_hex(ascii(piece[1])), 2, '0') else piece[1] end, '' order by place) || ''''
        from regexp_matches(value, '[^\x01-\x08\x0b-\x1f\x7f''\\]+|.', 'g') with ordinality pieces (piece, place))
    when value ~ '[''\\]' then batchwork_private.dollar_quoted(value, '')
    else '''' || value || ''''
end;

-- A table's columns in order, each with its default if that is a constant.
create or replace function batchwork_private.columns_of(relation regclass) returns jsonb
language plpgsql as $$
declare
    col record;
    usual jsonb;
    columns jsonb := '[]'::jsonb;
begin
    for col in
        select attname, atttypid::regtype as type, pg_get_expr(adbin, adrelid) as expression
        from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
        where attrelid = relation and attnum > 0 and not attisdropped order by attnum
    loop
        execute format('select to_jsonb((%s)::%s)',
            case when col.expression ~ '^(''|\d|true|false)' then col.expression else 'null' end, col.type)
        into usual;
        columns := columns || jsonb_build_object('name', col.attname, 'type', col.type, 'usual', usual);
    end loop;
    return columns;
end $$;

-- An INSERT of the values in `given` that are not their columns' defaults.
create or replace function batchwork_private.insert_of(target text, columns jsonb, given jsonb) returns text
language sql stable as $$
    select format(
        case when sum(length(literal) + 2) > 90 or bool_or(literal like e'%\n%')
            then e'insert into %1$s (%2$s) values (\n    %4$s);\n'
            else e'insert into %1$s (%2$s)\nvalues (%3$s);\n' end,
        target, string_agg(name, ', ' order by place), string_agg(literal, ', ' order by place),
        string_agg(literal, e',\n    ' order by place))
    from rows from (jsonb_to_recordset(columns) as (name text, type text, usual jsonb))
        with ordinality col (name, type, usual, place),
    lateral (values (case
        when type in ('integer', 'boolean') then given ->> name
        when type like '%[]' then
            batchwork_private.readable_literal(array(select jsonb_array_elements_text(given -> name))::text)
        else batchwork_private.readable_literal(given ->> name)
    end)) written (literal)
    where given -> name <> 'null' and given -> name is distinct from usual
$$;

-- Checks that the caller sees all of a subtree, since loading a part would delete the rest, and
-- could run it, since a file does not say who wrote what and applying it would approve an edit.
-- Returns what is above it, of which the caller may see nothing else.
create or replace function batchwork_private.folders_above(who batchwork_private.caller, top text)
returns setof jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.require_subtree(who, 'run', top);
    if top <> '' then
        perform batchwork_private.process_at(top);
    end if;
    perform batchwork_private.fail('42501',
        format('"%s" has an edit by "%s" that is not approved, so it cannot be dumped', path, editor),
        format('An administrator reads it, and calls batchwork.approve(%L).', path))
    from (
        select path, editor
        from batchwork.processes, batchwork_private.untrusted_editor(editors, batchwork_private.role_oid(who)) editor
        where editors <> '{}' and batchwork_private.is_within(path, top) and editor is not null
        order by path limit 1
    ) unapproved;
    return query
    select jsonb_build_object('path', path, 'kind', kind) || case
        when kind = 'category' or batchwork_private.role_may(batchwork_private.role_oid(who), 'run', path)
        then jsonb_build_object('description', nullif(description, batchwork_private.last_name(path)),
            'short_description', short_description, 'translations', translations)
        else '{}' end
    from batchwork.processes where path <> top and batchwork_private.is_within(top, path) order by path;
end $$;

create or replace function batchwork_private.dump_processes(top text) returns text
language plpgsql as $$
declare
    columns jsonb := batchwork_private.columns_of('batchwork.processes');
    parameter_columns jsonb := batchwork_private.columns_of('batchwork.process_parameters');
    link_columns jsonb := batchwork_private.columns_of('batchwork.process_reports');
begin
    return (
        with recursive tree as (
            select process, id, '{}'::integer[] as place, null::integer as position
            from batchwork.processes process where path = top
            union all
            select process, id, array[position, id], position
            from batchwork.processes process where top = '' and parent_id is null
            union all
            select child.process, child.id, tree.place || array[child.position, child.id], child.position
            from tree, lateral (
                select below as process, id, position from batchwork.processes below where parent_id = tree.id offset 0
            ) child
        ), numbered as (
            -- Ids break ties of position, and differ between databases.
            select process, place, position + (row_number() over siblings - dense_rank() over (
                partition by (process).parent_id order by position)) as position
            from tree window siblings as (partition by (process).parent_id order by position, id)
        )
        select string_agg(concat(e'\n',
            batchwork_private.insert_of('dumped_processes', columns,
                to_jsonb(process) - '{id,parent_id,editors}'::text[] || jsonb_build_object('position', position,
                    'description', nullif((process).description, split_part((process).path, '/', -1)))),
            (select string_agg(
                batchwork_private.insert_of('dumped_process_parameters', parameter_columns, to_jsonb(own)),
                '' order by name collate "C") from batchwork.process_parameters own where path = (process).path),
            (select string_agg(batchwork_private.insert_of('dumped_process_reports', link_columns, to_jsonb(own)),
                '' order by report collate "C") from batchwork.process_reports own where path = (process).path)
        ), '' order by place)
        from numbered);
end $$;

create or replace function batchwork_private.dump_reports(top text) returns text
language sql as $$
    select string_agg(e'\n' || batchwork_private.insert_of('dumped_reports', columns, to_jsonb(report)),
        '' order by name collate "C")
    from batchwork.reports report, batchwork_private.columns_of('batchwork.reports') columns
    where name in (
        select link.report from batchwork.process_reports link where batchwork_private.is_within(path, top)
        union all
        select body from batchwork.processes where kind = 'report' and batchwork_private.is_within(path, top))
$$;

-- Recurring jobs, and the calendars that they cannot be saved without.
create or replace function batchwork_private.dump_jobs(top text) returns text
language sql as $$
    with job as (
        select * from batchwork.scheduled_jobs
        where repeat is not null and batchwork_private.is_within(job_name, top) and batchwork_private.is_own_job(owner)
    )
    select concat((
        select string_agg(concat(e'\n', batchwork_private.insert_of('dumped_calendars', columns, to_jsonb(calendar)), (
            select string_agg(batchwork_private.insert_of('dumped_holidays', day_columns, to_jsonb(holiday)),
                '' order by day)
            from batchwork.holidays holiday where holiday.calendar = calendar.name)), '' order by name collate "C")
        from batchwork.calendars calendar, batchwork_private.columns_of('batchwork.calendars') columns,
            batchwork_private.columns_of('batchwork.holidays') day_columns
        where name in (select job.calendar from job)
    ), (
        select string_agg(e'\n' || statement, '' order by job_name, statement collate "C")
        from job, batchwork_private.columns_of('batchwork.scheduled_jobs') columns, batchwork_private.insert_of(
            'dumped_scheduled_jobs', columns, to_jsonb(job) - '{id,next_at,last_due_at}'::text[]) statement))
$$;

create or replace function batchwork_private.dump_permissions(top text) returns text
language sql as $$
    select batchwork_private.require_admin(current_user, 'dump permissions');
    select e'\n' || string_agg(
        format(e'perform batchwork.%s(%L, %L, %L);\n', case when excluded then 'exclude' else 'permit' end,
            role, path, privilege),
        '' order by path collate "C", role collate "C", privilege)
    from batchwork.permissions where batchwork_private.is_within(path, top)
$$;

-- The settings make the text the same from every session.
create or replace function batchwork.dump(path text, jobs boolean default false, permissions boolean default false)
returns text
language plpgsql set search_path = pg_catalog, pg_temp set timezone = 'UTC' set intervalstyle = 'postgres'
set jit = off as $$
declare
    above text := (
        select string_agg(e'\n' || batchwork_private.insert_of('dumped_folders', columns, folder), '')
        from batchwork_private.folders_above(current_user, dump.path) folder,
            batchwork_private.columns_of('batchwork.processes') columns);
begin
    return e'-- Batchwork processes. Apply with psql -f, as often as you like: it is one transaction.\ndo '
        || batchwork_private.dollar_quoted(concat(
            e' begin\nperform batchwork.begin_load();\n', above,
            batchwork_private.dump_processes(path), batchwork_private.dump_reports(path),
            case when jobs then batchwork_private.dump_jobs(path) end,
            format(e'\nperform batchwork.finish_load(%s);\n', batchwork_private.readable_literal(path)),
            case when permissions then batchwork_private.dump_permissions(path) end,
            'end '), 'dump') || e';\n';
end $$;
comment on function batchwork.dump is
    'A subtree as SQL that can be applied again and again, on request with its recurring jobs and permissions.';

call batchwork_private.expose('dollar_quoted', 'readable_literal', 'columns_of', 'insert_of', 'dump_processes',
    'dump_reports', 'dump_jobs', 'dump_permissions', 'folders_above');
