-- Applies a dump. It fills temporary tables, and finish_load writes only what differs, with the
-- caller's own rights. Dumps are kept for years: the names that they use must not change.

create or replace function batchwork.begin_load() returns void
language plpgsql as $$
declare
    name text;
begin
    foreach name in array array[
        'processes', 'process_parameters', 'process_reports', 'reports', 'scheduled_jobs', 'calendars', 'holidays'
    ] loop
        execute pg_catalog.format(
            'create temp table %I (like batchwork.%I including defaults) on commit drop', 'dumped_' || name, name);
    end loop;
    alter table pg_temp.dumped_processes drop id, drop parent_id, drop editors,
        alter position drop not null, alter description drop not null, add primary key (path);
    alter table pg_temp.dumped_scheduled_jobs drop next_at, drop last_due_at, alter id drop not null;
    create temp table dumped_folders (like pg_temp.dumped_processes including defaults) on commit drop;
end $$;
comment on function batchwork.begin_load is 'The first call of a dump: makes the temporary tables that it fills.';

-- A dumped table's columns as a list, each after a prefix.
create or replace function batchwork_private.dumped_columns(name text, prefix text, left_out text[] default '{}')
returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select string_agg(prefix || quote_ident(attname), ', ' order by attnum) from pg_attribute
    where attrelid = to_regclass('pg_temp.dumped_' || name) and attnum > 0 and not attisdropped
        and attname <> all(left_out)
$$;

-- Inserts or updates the dumped rows that differ from what is there. `key` also orders them.
create or replace function batchwork_private.load_rows(name text, key text) returns void
language plpgsql as $$
begin
    execute pg_catalog.format(
        'insert into batchwork.%1$I (%3$s)
         select * from (select %3$s from pg_temp.%2$I except select %3$s from batchwork.%1$I) changed order by %5$s
         on conflict (%5$s) do update set (%3$s) = row(%4$s)',
        name, 'dumped_' || name, batchwork_private.dumped_columns(name, ''),
        batchwork_private.dumped_columns(name, 'excluded.'), key);
end $$;

create or replace function batchwork_private.load_processes(top text) returns void
language plpgsql as $$
declare
    stray text;
    category text;
begin
    select min(path) into stray from pg_temp.dumped_processes where not batchwork_private.is_within(path, top);
    if stray is not null then
        perform batchwork_private.fail('BW002',
            pg_catalog.format('the dump of "%s" has "%s", which is outside it', top, stray));
    end if;
    execute pg_catalog.format($sql$
        insert into batchwork.processes (%s) select * from pg_temp.dumped_folders folder
        where not exists (select from batchwork.processes where path = folder.path) and batchwork_private.covers(path,
            batchwork_private.branches(current_user, 'edit', false),
            batchwork_private.branches(current_user, 'edit', true))
        order by path $sql$, batchwork_private.dumped_columns('processes', ''));
    update pg_temp.dumped_processes dumped
    set description = coalesce(description, split_part(path, '/', -1)),
        position = coalesce(position, (select position from batchwork.processes where path = dumped.path));
    delete from batchwork.processes process where batchwork_private.is_within(path, top)
        and not exists (select from pg_temp.dumped_processes where path = process.path);
    -- No category may be inside a group even for a moment, so categories give way from the bottom up.
    for category in
        select path from batchwork.processes process join pg_temp.dumped_processes dumped using (path)
        where process.kind = 'category' and dumped.kind <> 'category' order by path desc
    loop
        update batchwork.processes set kind = 'group' where path = category;
    end loop;
    perform batchwork_private.load_rows('processes', 'path');
end $$;

-- A job is the same job by its owner and name. One without a name is by its owner and process, and
-- its start or its rule, the most alike first.
create or replace function batchwork_private.load_jobs() returns void
language plpgsql as $$
declare
    pair record;
begin
    with created as (
        insert into batchwork.calendars select * from pg_temp.dumped_calendars
        where name not in (select name from batchwork.calendars) returning name
    )
    delete from pg_temp.dumped_holidays where calendar not in (select name from created);
    update pg_temp.dumped_scheduled_jobs dumped
    set id = (select id from batchwork.scheduled_jobs where (owner, name) = (dumped.owner, dumped.name))
    where batchwork_private.is_own_job(dumped.owner);
    perform batchwork_private.load_rows('holidays', 'calendar, day');
    for pair in
        select dumped.ctid as row_id, job.id
        from pg_temp.dumped_scheduled_jobs dumped join batchwork.scheduled_jobs job using (job_name, owner)
        where dumped.id is null and job.name is null and job.repeat is not null and batchwork_private.is_own_job(owner)
            and (job.fired_at = dumped.fired_at or job.repeat = dumped.repeat)
        order by (select count(*) from (
            select pg_catalog.jsonb_each(pg_catalog.to_jsonb(job))
            intersect select pg_catalog.jsonb_each(pg_catalog.to_jsonb(dumped))) alike) desc, job.id
    loop
        update pg_temp.dumped_scheduled_jobs set id = pair.id
        where ctid = pair.row_id and not exists (select from pg_temp.dumped_scheduled_jobs where id = pair.id);
    end loop;
    execute pg_catalog.format(
        'update batchwork.scheduled_jobs job set (%1$s) = (%2$s) from pg_temp.dumped_scheduled_jobs dumped
         where job.id = dumped.id and (%3$s) is distinct from (%2$s);
         insert into batchwork.scheduled_jobs (%1$s) select %1$s from pg_temp.dumped_scheduled_jobs where id is null',
        batchwork_private.dumped_columns('scheduled_jobs', '', '{id}'),
        batchwork_private.dumped_columns('scheduled_jobs', 'dumped.', '{id}'),
        batchwork_private.dumped_columns('scheduled_jobs', 'job.', '{id}'));
end $$;

create or replace function batchwork.finish_load(top text) returns void
language plpgsql set jit = off as $$
begin
    perform batchwork_private.require_edit(current_user, top);
    analyze pg_temp.dumped_processes, pg_temp.dumped_process_parameters;
    perform batchwork_private.load_rows('reports', 'name');
    perform batchwork_private.load_processes(top);
    delete from batchwork.process_parameters own where batchwork_private.is_within(path, top)
        and not exists (select from pg_temp.dumped_process_parameters where (path, name) = (own.path, own.name));
    delete from batchwork.process_reports own where batchwork_private.is_within(path, top)
        and not exists (select from pg_temp.dumped_process_reports where (path, report) = (own.path, own.report));
    perform batchwork_private.load_rows('process_parameters', 'path, name');
    perform batchwork_private.load_rows('process_reports', 'path, report');
    perform batchwork_private.load_jobs();
    drop table pg_temp.dumped_folders, pg_temp.dumped_processes, pg_temp.dumped_process_parameters,
        pg_temp.dumped_process_reports, pg_temp.dumped_reports, pg_temp.dumped_scheduled_jobs,
        pg_temp.dumped_calendars, pg_temp.dumped_holidays;
end $$;
comment on function batchwork.finish_load is
    'The last call of a dump: makes the subtree at a path what the temporary tables say.';

call batchwork_private.expose('dumped_columns', 'load_rows', 'load_processes', 'load_jobs');
