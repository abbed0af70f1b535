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

-- Adds to the message of a file that this step has recorded.
create or replace function batchwork_private.warn_of_file(file_id bigint, warning text) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    update batchwork_private.files set message = left(concat_ws('; ', warning, message), 2000), has_warning = true
    where id = file_id and (run_id, step_no) = (select run_id, step_no from batchwork_private.file_step())
$$;

-- Why loading this file would count its rows twice, or null. `facts` are as for record_file. A ledger file
-- may come again once an RR file has replaced all of its periods.
create or replace function batchwork_private.repeat_problem(facts jsonb) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    file batchwork_private.files := jsonb_populate_record(null::batchwork_private.files, facts);
begin
    perform batchwork_private.file_step();
    return (
        select format('it is a repeat: the same content was loaded as %s in batch %s. '
            'To load it again, set allow_repeats', name, batch_id)
        from batchwork_private.files earlier
        where sha256 = file.sha256 and target_table = file.target_table and outcome <> 'refused' and rows > 0
            and (file.location is null or (location, category) = (file.location, file.category)
                and first_period <= file.last_period and last_period >= file.first_period
                and not exists (
                    select from batchwork_private.files
                    where id > earlier.id and method = 'RR' and outcome = 'loaded' and sha256 <> file.sha256
                        and (target_table, location, category) = (file.target_table, file.location, file.category)
                        and first_period <= earlier.first_period and last_period >= earlier.last_period))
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

-- A step that finds no file. One that is resumed after it refused a file stays failed until a file loads.
create or replace function batchwork_private.missing_files_outcome(
    step batchwork_private.steps, finding text, out result text, out message text
)
language sql stable as $$
    with recursive earlier (run_id) as (
        select (batchwork_private.step_at(step.run_id, 0)).resumed_from
        union
        select (batchwork_private.step_at(run_id, 0)).resumed_from from earlier
    )
    select case when refused.name is not null then 'error' else coalesce(
            (select batchwork_private.options_with_defaults(p) ->> 'if_missing' from batchwork.processes p
             where id = step.process_id),
            case (batchwork_private.parent_group(step.run_id, step.parent_no)).kind when 'group' then 'error' end,
            'success') end,
        concat(finding, ', and ' || refused.name || ', which run ' || refused.run_id || ' refused, has not come again')
    from (select) always left join lateral (
        select name, run_id from earlier join batchwork_private.files using (run_id)
        where step_no = step.step_no and outcome <> 'loaded' order by id desc limit 1) refused on true
$$;

-- What became of a batch, including what a lost attempt did. `finding` is what to say if it has no files.
create or replace function batchwork_private.file_batch_outcome(
    batch text, finding text, out result text, out message text
)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.file_step();
begin
    select
        case
            when count(*) filter (where outcome <> 'loaded') > 0 then 'error'
            when sum(rejected) > 0 or bool_or(has_warning) then 'warning'
            else 'success'
        end,
        concat_ws('; ',
            format('batch %s: loaded %s of %s %s, %s %s', batch,
                count(*) filter (where outcome = 'loaded'), count(*),
                case count(*) when 1 then 'file' else 'files' end,
                sum(rows), case sum(rows) when 1 then 'row' else 'rows' end),
            nullif(array_to_string((array_agg(file.name || ': ' || file.message
                order by outcome = 'loaded', not has_warning, file.id) filter (where file.message is not null))[:3],
                '; '), ''))
    into result, message
    from batchwork_private.files file
    where batch_id = batch and run_id = step.run_id and step_no = step.step_no having count(*) > 0;
    if not found then
        select * into result, message from batchwork_private.missing_files_outcome(step, finding);
    end if;
end $$;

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
    'loaded or refused. Release 0.1.0 also had partial: it kept the rows before a bad one.';
comment on column batchwork.loaded_files.folder is 'Where the file was found, below --files.';
comment on column batchwork.loaded_files.method is
    'An open batch''s method, such as RR, or an import''s mode.';
comment on column batchwork.loaded_files.rejected is 'How many of its rows are in rejected_records.';
comment on column batchwork.loaded_files.sha256 is 'Of the file''s content, by which a second delivery is known.';
comment on column batchwork.loaded_files.path is 'The process that took it.';

grant select on batchwork.loaded_files to public;
call batchwork_private.expose('open_file_batch', 'record_file', 'repeat_problem', 'files_to_archive',
    'mark_archived', 'warn_of_file', 'file_batch_outcome');
