-- An editor's mark stops a process from running for other roles. So an edit is refused while
-- another role counts on that process, and an administrator's approval clears the mark.

-- Raises if a live job or an unfinished run, of a role that the editor cannot act as, leads to one
-- of these processes.
create or replace function batchwork_private.protect_jobs(editor oid, edited integer[]) returns void
language plpgsql set jit = off as $$
declare
    others integer[] := array(
        select id from batchwork_private.live_roles where not batchwork_private.can_act_as(editor, oid));
    hit record;
begin
    with recursive affected as (
        select id, parent_id, path, path as cause from batchwork.processes
        where id = any(edited || array(
            select process_id from batchwork_private.compiled where inherits_from && edited))
        union
        select above.*, affected.cause from affected, lateral (
            select id, parent_id, path from batchwork.processes
            where id = affected.parent_id and kind = 'group'
            union all
            select id, parent_id, path from batchwork.processes
            where kind = 'call' and body = affected.path collate "default"
        ) above
    ), at_stake as (
        select job.id as job_id, null::bigint as run_id, role.id as owner_id, process.id as process_id
        from batchwork.scheduled_jobs job
        join batchwork_private.roles role on role.name = job.owner
        join batchwork.processes process on process.path = job.job_name
        where job.next_at is not null and role.id = any(others)
        union all
        select run.job_id, run.run_id, run.owner_id, step.process_id
        from batchwork_private.unfinished_runs run join batchwork_private.steps step using (run_id)
        where run.owner_id = any(others) and step.finished_at is null
    )
    select at_stake.*, affected.cause, affected.path into hit
    from at_stake join affected on affected.id = at_stake.process_id
    order by run_id nulls first, job_id limit 1;
    if found then
        perform batchwork_private.fail('42501', format(
            'permission denied: "%s" cannot be changed by "%s" while %s runs "%s" as role "%s"',
            hit.cause, pg_get_userbyid(editor),
            coalesce('run ' || hit.run_id || ' of ', '') || batchwork_private.job_label(hit.job_id), hit.path,
            (select name from batchwork_private.live_roles where id = hit.owner_id)),
            'An administrator can make the change. Or edit a copy.');
    end if;
end $$;

create or replace function batchwork_private.job_label(job_id bigint) returns text
language sql stable as $$
    select 'job ' || job_id
        || coalesce((select ' ("' || name || '")' from batchwork.scheduled_jobs where id = job_id), '')
$$;

-- Marks processes as an editor's, if no other role counts on them.
create or replace function batchwork_private.mark_processes(editor oid, edited integer[]) returns void
language plpgsql as $$
declare
    editor_id integer := batchwork_private.register_role(pg_get_userbyid(editor));
    was_maintaining boolean := batchwork_private.set_maintenance(true);
begin
    perform batchwork_private.protect_jobs(editor, edited);
    update batchwork.processes set editors = editors || editor_id
    where id = any(edited) and editor_id <> all(editors);
    perform batchwork_private.set_maintenance(was_maintaining);
end $$;

create or replace function batchwork_private.admit_edits(who batchwork_private.caller, paths text[])
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    granted text[] := batchwork_private.branches(who, 'edit', false);
    excluded text[] := batchwork_private.branches(who, 'edit', true);
begin
    perform batchwork_private.require_edit(who, path) from unnest(paths) path
    where batchwork_private.covers(path, granted, excluded) is not true;
    perform batchwork_private.protect_jobs(batchwork_private.role_oid(who),
        array(select id from batchwork.processes where path = any(paths)))
    where paths <> '{}';
end $$;

create or replace function batchwork_private.check_inserts() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(current_user) then
        perform batchwork_private.admit_edits(current_user, array(select path from saved));
    end if;
    return null;
end $$;

create or replace trigger check_inserts after insert on batchwork.processes
referencing new table as saved
for each statement execute function batchwork_private.check_inserts();

create or replace function batchwork_private.check_updates() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if not batchwork_private.is_admin(current_user) then
        perform batchwork_private.admit_edits(current_user, array(
            select substance ->> 'path' from (
                select batchwork_private.substance(to_jsonb(saved)) from saved
                except
                select batchwork_private.substance(to_jsonb(former)) from former
            ) changed));
    end if;
    return null;
end $$;

create or replace trigger check_updates after update on batchwork.processes
referencing old table as former new table as saved
for each statement execute function batchwork_private.check_updates();

create or replace function batchwork_private.approve_for(who batchwork_private.caller, target text)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    was_maintaining boolean;
begin
    perform batchwork_private.require_admin(who, 'approve an edit');
    if target is distinct from '' then
        perform batchwork_private.process_at(target);
    end if;
    was_maintaining := batchwork_private.set_maintenance(true);
    update batchwork.processes set editors = '{}'
    where editors <> '{}' and batchwork_private.is_within(path, target);
    perform batchwork_private.set_maintenance(was_maintaining);
end $$;

create or replace function batchwork.approve(path text) returns void
language sql as $$
    select batchwork_private.approve_for(current_user, path)
$$;
comment on function batchwork.approve is
    'Lets what editors wrote at a path and below it run for every permitted role. Administrators only.';

call batchwork_private.expose('approve_for', 'admit_edits');
