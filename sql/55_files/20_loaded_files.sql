-- The record of every file that `import` and `open_batch` take. A file's row commits with its
-- data, and stays `not archived` until the file is known to have left the inbox.

create or replace function batchwork_private.file_step() returns batchwork_private.steps
language plpgsql stable as $$
declare
    step batchwork_private.steps := batchwork_private.current_step();
begin
    if step.kind not in ('import', 'open_batch') then
        perform batchwork_private.fail('42501', 'permission denied: this step does not load files');
    end if;
    return step;
end $$;

-- A step that starts again goes on with its batch, unless that already has a file of such a name.
create or replace function batchwork_private.open_file_batch(waiting text[]) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.file_step();
begin
    return coalesce(
        (select batch_id from batchwork_private.files
         where run_id = step.run_id and step_no = step.step_no
         group by batch_id having not bool_or(name = any(waiting))
         order by max(id) desc limit 1),
        to_char(batchwork_private.clock() at time zone 'UTC', 'YYYYMMDD-HH24MISS-')
            || nextval('batchwork_private.file_batch_numbers'));
end $$;

create or replace function batchwork_private.record_file(facts jsonb) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.file_step();
    file_id bigint;
begin
    insert into batchwork_private.files (
        batch_id, run_id, step_no, path, owner_id, folder, name, version, sha256, target_table,
        target_application, rule, location, category, first_period, last_period, method,
        rows, rejected, total, outcome, message, loaded_at)
    select batch_id, step.run_id, step.step_no, step.path, step.owner_id, folder, name, version,
        sha256, target_table, target_application, rule, location, category, first_period,
        last_period, method, coalesce(rows, 0), coalesce(rejected, 0), total, outcome,
        left(message, 2000), batchwork_private.clock()
    from jsonb_populate_record(null::batchwork_private.files, facts)
    returning id into file_id;
    return file_id;
end $$;

-- Why loading this file again would count it twice, or null.
create or replace function batchwork_private.repeat_problem(
    target text, file_name text, content text
) returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    perform batchwork_private.file_step();
    return (
        select format('it is a repeat: the same name and content were already loaded in batch %s',
            batch_id)
        from batchwork_private.files
        where sha256 = content and lower(name) = lower(file_name) and target_table = target
            and outcome <> 'refused'
        limit 1
    );
end $$;

create or replace function batchwork_private.files_to_archive(of_folder text)
returns table (id bigint, name text, version text, sha256 text, batch_id text, outcome text)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.file_step();
    select id, name, version, sha256, batch_id, outcome
    from batchwork_private.files where folder = of_folder and not archived order by id;
$$;

create or replace function batchwork_private.mark_archived(file_ids bigint[]) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.file_step();
    update batchwork_private.files set archived = true where id = any(file_ids);
$$;

-- What became of a batch, including what a lost attempt did.
create or replace function batchwork_private.file_batch_outcome(
    batch text, out result text, out message text
)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select
        case
            when count(*) = 0 then 'empty'
            when count(*) filter (where outcome <> 'loaded') > 0 then 'error'
            when sum(rejected) > 0 then 'warning'
            else 'success'
        end,
        case when count(*) = 0 then 'no files were waiting' else concat_ws('; ',
            format('batch %s: loaded %s of %s %s, %s %s', batch,
                count(*) filter (where outcome = 'loaded'), count(*),
                case count(*) when 1 then 'file' else 'files' end,
                sum(rows), case sum(rows) when 1 then 'row' else 'rows' end),
            array_to_string((array_agg(file.name || ': ' || file.message
                order by outcome = 'loaded', file.id) filter (where file.message is not null))[:3], '; '))
        end
    from batchwork_private.files file
    where batch_id = batch
        and (run_id, step_no) = (select run_id, step_no from batchwork_private.file_step())
$$;

create or replace view batchwork.loaded_files with (security_barrier) as
select batch_id, name, location, category, first_period, last_period, method, rows, rejected, total,
    outcome, message, target_application, rule, target_table, folder, sha256, run_id, path, loaded_at
from batchwork_private.files
where owner_id = any((select batchwork_private.own_role_ids(current_user))::integer[])
    or (select batchwork_private.is_admin(current_user))
    or exists (
        select from batchwork_private.step_details where run_id = files.run_id and step_no = files.step_no offset 0);

comment on view batchwork.loaded_files is 'Every file that an import or an open batch took. Never pruned.';
comment on column batchwork.loaded_files.batch_id is 'Names the subfolder that the file was moved to.';
comment on column batchwork.loaded_files.rows is 'How many of the file''s rows were loaded.';
comment on column batchwork.loaded_files.total is 'The sum of the amounts that an open batch loaded.';
comment on column batchwork.loaded_files.outcome is
    'loaded, refused, or partial: an import that stopped at a bad row and kept those before it.';
comment on column batchwork.loaded_files.folder is 'Where the file was found, below --files.';
comment on column batchwork.loaded_files.method is
    'An open batch''s method, such as RR, or an import''s mode.';
comment on column batchwork.loaded_files.rejected is 'How many of its rows are in rejected_records.';
comment on column batchwork.loaded_files.sha256 is 'Of the file''s content, by which a second delivery is known.';
comment on column batchwork.loaded_files.path is 'The process that took it.';

grant select on batchwork.loaded_files to public;
call batchwork_private.expose('open_file_batch', 'record_file', 'repeat_problem', 'files_to_archive',
    'mark_archived', 'file_batch_outcome');
