-- A DELETE puts each row into the bin as it goes, those that the cascade takes included. When the
-- statement ends, those rows become one deletion.

create or replace function batchwork_private.put_in_bin() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set intervalstyle = 'postgres' as $$
begin
    insert into batchwork_private.binned (
        process_id, parent_id, path, keep_history, process, parameters, reports, permissions)
    values (old.id, old.parent_id, old.path, old.keep_history, to_jsonb(old),
        (select jsonb_agg(own) from batchwork.process_parameters own where path = old.path),
        (select jsonb_agg(own) from batchwork.process_reports own where path = old.path),
        (select jsonb_agg(own) from batchwork_private.permissions own where process_id = old.id));
    return old;
end $$;

create or replace trigger a_put_in_bin before delete on batchwork.processes
for each row execute function batchwork_private.put_in_bin();

-- Who deletes is noted row by row: from PostgreSQL 18 on, the end of a statement that has
-- cascaded runs as the table's owner.
create or replace function batchwork_private.admit_deletion(
    who batchwork_private.caller, target text, target_id integer
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(who) then
        perform batchwork_private.admit_removal(who, target);
    end if;
    update batchwork_private.binned set deleted_by = who where process_id = target_id and deleted_by is null;
end $$;

create or replace function batchwork_private.check_deletion() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.admit_deletion(current_user, old.path, old.id);
    return old;
end $$;

create or replace trigger b_check_deletion before delete on batchwork.processes
for each row execute function batchwork_private.check_deletion();

create or replace function batchwork_private.finish_deletion() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    -- The rows that the cascade took are the installer's.
    who text := (
        select deleted_by from (select distinct deleted_by from batchwork_private.binned where deletion is null) signed
        order by batchwork_private.role_is_admin(batchwork_private.role_oid(deleted_by)),
            batchwork_private.role_oid(deleted_by) = batchwork_private.installer()
        limit 1);
    me oid := batchwork_private.role_oid(who);
    moment timestamptz := batchwork_private.clock();
    gone record;
begin
    select array_agg(process_id) as ids, array_agg(parent_id) as parents, array_agg(path) as paths
    into gone from batchwork_private.binned where deletion is null;
    if gone.ids is null then
        return null;
    end if;
    if not batchwork_private.role_is_admin(me) then
        perform batchwork_private.mark_groups(who, gone.parents);
        -- An edit only holds up a job that is disabled, stopped or far off, but this would delete it.
        perform batchwork_private.fail('42501', format(
            'permission denied: "%s" cannot be deleted by "%s" while role "%s" has %s for it',
            job.job_name, who, role.name, batchwork_private.job_label(job.id)))
        from batchwork.scheduled_jobs job join batchwork_private.live_roles role on role.known_as = job.owner
        where job.job_name = any(gone.paths) and (job.repeat is not null or job.last_due_at is null)
            and (not job.enabled or job.next_at is not null or (batchwork_private.state_of(job.id)).problem is not null)
            and not batchwork_private.can_act_as(me, role.oid);
    end if;
    perform batchwork_private.fail('BW005',
        format('"%s" cannot be deleted while run %s may need its undo', step.path, step.run_id),
        'Cancel the run, and wait for it to end.')
    from batchwork_private.unfinished_runs run join batchwork_private.batches batch using (run_id),
        batchwork_private.step_at(batch.run_id, batch.step_no) step
    where step.process_id = any(gone.ids) and step.finished_at is null
        and batch.definition @> '{"transaction_mode": "rollback"}' and batch.definition ->> 'undo' is not null;
    perform batchwork_private.cancel_run(run_id, 'its process was deleted')
    from (
        select run_id from batchwork_private.unfinished_runs
        where status = 'pending' and process_id = any(gone.ids) order by run_id desc
    ) pending;
    delete from batchwork.scheduled_jobs where job_name = any(gone.paths);

    with recursive deleted as (
        select process_id, path as top from batchwork_private.binned
        where deletion is null and (parent_id is null or parent_id <> all(gone.ids))
        union all
        select child.process_id, deleted.top
        from deleted join batchwork_private.binned child on child.parent_id = deleted.process_id
        where child.deletion is null
    )
    update batchwork_private.binned
    set deletion = (select nextval('batchwork_private.deletions')), top = deleted.top, deleted_at = moment,
        deleted_by = who
    from deleted where binned.process_id = deleted.process_id;
    return null;
end $$;

create or replace trigger finish_deletion after delete on batchwork.processes
for each statement execute function batchwork_private.finish_deletion();

create or replace function batchwork_private.bin_of(who batchwork_private.caller)
returns setof batchwork_private.binned
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select * from batchwork_private.permitted_in_bin(batchwork_private.role_oid(who), 'edit')
$$;

create or replace view batchwork.recycle_bin with (security_invoker) as
select path, process ->> 'kind' as kind, process ->> 'description' as description, process ->> 'body' as body,
    top as deleted_with, deleted_at, deleted_by
from batchwork_private.bin_of(current_user)
order by deletion desc, path;
comment on view batchwork.recycle_bin is 'Deleted processes, latest first. batchwork.restore brings them back.';
comment on column batchwork.recycle_bin.deleted_with is 'The top of the subtree that it was deleted in.';

create or replace function batchwork_private.restore_for(who batchwork_private.caller, target text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    latest batchwork_private.binned;
    new_parent integer;
    ids integer[];
    was_maintaining boolean;
begin
    perform batchwork_private.require_edit(who, target);
    lock table batchwork.processes in share row exclusive mode;
    select * into latest from batchwork_private.bin_of(who) where path = target order by deletion desc limit 1;
    if not found then
        perform batchwork_private.fail('BW001', format('"%s" is not in the recycle bin', target));
    end if;
    new_parent := batchwork_private.admit_place(
        jsonb_populate_record(null::batchwork.processes, latest.process), target);
    was_maintaining := batchwork_private.set_maintenance(true);
    with taken as (
        delete from batchwork_private.binned
        where deletion = latest.deletion and batchwork_private.is_within(path, target)
        returning *
    ), processes as (
        insert into batchwork.processes overriding system value
        select kept.* from taken, jsonb_populate_record(null::batchwork.processes, taken.process
            || jsonb_build_object('path', taken.path, 'parent_id',
                case when taken.path = target then new_parent else taken.parent_id end)) kept
    ), parameters as (
        insert into batchwork.process_parameters
        select kept.* from taken, jsonb_array_elements(taken.parameters) own, jsonb_populate_record(
            null::batchwork.process_parameters, own || jsonb_build_object('path', taken.path)) kept
    ), reports as (
        insert into batchwork.process_reports (path, report, attach)
        select taken.path, kept.report, kept.attach
        from taken, jsonb_populate_recordset(null::batchwork.process_reports, taken.reports) kept
        where kept.report in (select name from batchwork.reports)
    )
    insert into batchwork_private.permissions
    select kept.* from taken, jsonb_populate_recordset(null::batchwork_private.permissions, taken.permissions) kept
    where kept.role_id in (select id from batchwork_private.live_roles);
    perform batchwork_private.compile_process(path) from batchwork_private.subtree(target);
    if not batchwork_private.is_admin(who) then
        -- All of it is new to a reviewer, but the history of its runs is still kept as approved.
        ids := array(select id from batchwork_private.subtree(target));
        perform batchwork_private.keep_approved(ids);
        update batchwork_private.edits set approved = jsonb_strip_nulls(jsonb_build_object('path', approved -> 'path'))
        where process_id = any(ids) and approved is not null;
    end if;
    perform batchwork_private.finish_placement(who, target);
    perform batchwork_private.set_maintenance(was_maintaining);
end $$;

create or replace function batchwork.restore(path text) returns void
language sql as $$
    select batchwork_private.restore_for(current_user, path)
$$;
comment on function batchwork.restore is
    'Brings the subtree that was last deleted at a path back from the recycle bin, without its jobs.';

create or replace function batchwork_private.empty_bin_for(who batchwork_private.caller, target text)
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.require_admin(who, 'empty the recycle bin');
    with forgotten as (
        delete from batchwork_private.binned where batchwork_private.is_within(path, target) returning process_id, path
    ), edits as (
        delete from batchwork_private.edits where process_id in (select process_id from forgotten)
    )
    select batchwork_private.log_audit(
        'empty_recycle_bin', target, null, jsonb_build_object('paths', array_agg(path)), null)
    from forgotten having count(*) > 0;
$$;

create or replace function batchwork.empty_recycle_bin(path text default '') returns void
language sql as $$
    select batchwork_private.empty_bin_for(current_user, path)
$$;
comment on function batchwork.empty_recycle_bin is
    'Forgets for good what was deleted at a path and below it. Administrators only.';

grant select on batchwork.recycle_bin to public;
call batchwork_private.expose('admit_deletion', 'bin_of', 'restore_for', 'empty_bin_for');
