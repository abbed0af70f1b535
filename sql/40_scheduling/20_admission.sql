-- Who may save which job, and with which parameters.

create or replace function batchwork_private.admit_owner(me oid, owner text) returns oid
language plpgsql as $$
declare
    owner_oid oid := batchwork_private.role_oid(owner);
    found_role record;
begin
    select rolcanlogin, exists (select from batchwork_private.roles where name = owner and role = owner_oid) as is_known
    into found_role from pg_roles where oid = owner_oid;
    if found_role.is_known is not true then
        perform batchwork_private.register_role(owner);
    end if;
    if not batchwork_private.can_act_as(me, owner_oid) then
        perform batchwork_private.fail('42501', format(
            'permission denied: role "%s" cannot act as "%s", so cannot make a job for it',
            pg_get_userbyid(me), owner));
    elsif not has_database_privilege(owner_oid, current_database(), 'connect') then
        perform batchwork_private.fail('42501', format(
            'permission denied: role "%s" cannot own a job, because it has no CONNECT on the database', owner));
    elsif not found_role.rolcanlogin then
        perform batchwork_private.fail('BW002',
            format('role "%s" cannot own a job, because it has no LOGIN', owner),
            'A run logs in as its owner. Choose another owner, or ALTER ROLE ... LOGIN.');
    end if;
    return owner_oid;
end $$;

-- Raises unless the owner may run the process. Returns what the caller must still check, since a
-- definer may not cast to a user's type; or null if no parameter is declared:
--   closed  whether unknown names are refused     types  for each name, those that it must fit
--   required  the names that nothing but the job can give a value
create or replace function batchwork_private.admit(
    who batchwork_private.caller, target text, owner text, is_new_owner boolean
) returns jsonb
language plpgsql as $$
declare
    me oid := batchwork_private.role_oid(who);
    owner_oid oid := batchwork_private.role_oid(owner);
    process batchwork.processes;
    compiled batchwork_private.compiled;
    refusal text;
    may_cast boolean := true;
    below integer[];
    passed text[] := array[]::text[];
begin
    -- Before anything else, so that a stranger cannot learn which paths exist.
    if batchwork_private.role_may(me, 'run', target) is not true then
        perform batchwork_private.fail('42501',
            format('permission denied: role "%s" may not run "%s"', who, target),
            'An administrator can call batchwork.permit.');
    end if;
    if is_new_owner or not batchwork_private.role_is_admin(me) then
        owner_oid := batchwork_private.admit_owner(me, owner);
    end if;
    select * into process from batchwork.processes where path = target for key share;
    if not found then
        perform batchwork_private.fail('BW001', format('process "%s" does not exist', target),
            'batchwork.menu lists what you may run.');
    elsif process.kind = 'category' then
        perform batchwork_private.fail('BW002', format('"%s" is a category, which cannot run', target),
            'Run one of the groups or processes in it.');
    end if;
    select * into compiled from batchwork_private.compiled where process_id = process.id;

    if owner_oid <> me or process.editors <> '{}' or compiled.inherits_from <> '{}' then
        refusal := batchwork_private.run_refusal(owner_oid, process);
        may_cast := batchwork_private.run_refusal(me, process) is null;
    end if;
    if process.lock_name is not null or process.kind in ('group', 'call') then
        refusal := coalesce(refusal, batchwork_private.login_refusal(owner_oid, process),
            batchwork_private.lock_refusal(process, false));
    end if;
    if refusal is null and process.kind in ('group', 'call') then
        select min(batchwork_private.approval_problem(owner_oid, path, editors)),
            may_cast and bool_and(batchwork_private.untrusted_editor(editors, me) is null) is not false
        into refusal, may_cast
        from batchwork.processes where editors <> '{}' and id = any(array(
            select unnest(node.id || own.inherits_from)
            from batchwork_private.reach(process.id) node
            join batchwork_private.compiled own on own.process_id = node.id));
    end if;
    if refusal is not null then
        perform batchwork_private.fail('42501', refusal);
    end if;
    if compiled.param_types = '{}' and process.kind not in ('group', 'call') then
        return null;
    elsif process.kind in ('group', 'call') then
        below := array(select id from batchwork_private.reach(process.id));
        passed := array(
            select jsonb_object_keys(nullif(options -> 'params', 'null')) from batchwork.processes
            where id = any(below) and kind = 'call');
    end if;
    return (
        with declared as (
            select name, type, name = any(own.required_params) as is_required,
                own.param_defaults ? name or own.default_queries @> jsonb_build_array(jsonb_build_object('name', name))
                    as has_default
            from batchwork_private.compiled own, jsonb_each_text(own.param_types) parameter (name, type)
            where own.process_id = any(coalesce(below, array[process.id]))
        )
        select jsonb_build_object('closed', compiled.declares, 'types', jsonb_object_agg(name, types),
            'required', array_agg(name) filter (where is_required))
        from (
            select name, case when may_cast then jsonb_agg(distinct type) else '[]' end as types,
                bool_or(is_required) and not bool_or(has_default) and name <> all(passed) as is_required
            from declared group by name
        ) merged
        having count(*) > 0
    );
end $$;

create or replace function batchwork_private.admit_job(
    who batchwork_private.caller, target text, owner text, is_new_owner boolean
) returns jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    declared jsonb := batchwork_private.admit(who, target, owner, is_new_owner);
begin
    perform batchwork_private.wake('batchwork_tick'), batchwork_private.wake('batchwork_work');
    return declared;
end $$;

create or replace function batchwork_private.check_params(path text, declared jsonb, given jsonb[])
returns void
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    names text[] := array(select pg_catalog.jsonb_object_keys(declared -> 'types'));
    name text;
    types jsonb;
begin
    if declared -> 'closed' = 'true' then
        select pg_catalog.jsonb_object_keys(params - names) into name
        from pg_catalog.unnest(given) params where params - names <> '{}' limit 1;
        if found then
            perform batchwork_private.fail('BW003', pg_catalog.format('process "%s" has no parameter "%s"', path, name),
                'Its parameters are: ' || pg_catalog.string_agg(known, ', ' order by known))
            from pg_catalog.unnest(names) known;
        end if;
    end if;
    foreach name in array names loop
        types := declared -> 'types' -> name;
        for number in 0 .. pg_catalog.jsonb_array_length(types) - 1 loop
            perform batchwork_private.check_values(name, types ->> number, given);
        end loop;
    end loop;
end $$;

-- The two triggers keep the caller's search_path, in which parameters' types are found. So they
-- leave every decision about rights to a definer function.
create or replace function batchwork_private.check_new_jobs() returns trigger
language plpgsql as $$
declare
    admitted record;
begin
    if batchwork_private.in_maintenance() then
        return null;
    end if;
    for admitted in
        select job_name, batchwork_private.admit_job(current_user, job_name, owner, true) as declared,
            pg_catalog.array_agg(params) as given
        from inserted group by job_name, owner
    loop
        if admitted.declared is not null then
            perform batchwork_private.check_params(admitted.job_name, admitted.declared, admitted.given);
        end if;
    end loop;
    return null;
end $$;

create or replace trigger check_new_jobs after insert on batchwork.scheduled_jobs
referencing new table as inserted
for each statement execute function batchwork_private.check_new_jobs();

-- A job can always be disabled or described, whatever its owner has lost the right to.
create or replace function batchwork_private.admit_change(
    who batchwork_private.caller, before batchwork.scheduled_jobs, after batchwork.scheduled_jobs
) returns jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if (before.job_name, before.owner, before.params) <> (after.job_name, after.owner, after.params)
        or after.next_at is not null and (
            after.next_at is distinct from before.next_at or not batchwork_private.is_admin(who)
                and to_jsonb(after) - '{name,description}'::text[] <> to_jsonb(before) - '{name,description}'::text[])
    then
        return batchwork_private.admit_job(who, after.job_name, after.owner, before.owner <> after.owner);
    end if;
    return null;
end $$;

create or replace function batchwork_private.check_changed_job() returns trigger
language plpgsql as $$
begin
    perform batchwork_private.check_params(new.job_name, declared, array[new.params])
    from batchwork_private.admit_change(current_user, old, new) declared
    where declared is not null;
    return null;
end $$;

create or replace trigger check_changed_job
after update of job_name, owner, params, fired_at, enabled, repeat, until, time_zone, calendar,
    on_holiday, priority, alert_after, on_missed, on_overlap on batchwork.scheduled_jobs
for each row when (not batchwork_private.in_maintenance())
execute function batchwork_private.check_changed_job();

create or replace trigger follow_roles
before insert or update of job_name, owner, params, fired_at, enabled, repeat, until, time_zone,
    calendar, on_holiday on batchwork.scheduled_jobs
for each statement execute function batchwork_private.follow_roles_first();

alter table batchwork.scheduled_jobs enable row level security;
drop policy if exists owners_and_administrators on batchwork.scheduled_jobs;
create policy owners_and_administrators on batchwork.scheduled_jobs
using (
    (select batchwork_private.is_admin(current_user))
    or owner = any((select batchwork_private.own_role_names(current_user))::text[])
);

-- For code that is about to write a job, which a watcher may only see.
create or replace function batchwork_private.is_own_job(owner text) returns boolean
language sql
return batchwork_private.is_admin(current_user) or owner = any(batchwork_private.own_role_names(current_user));


-- A policy cannot hide a column, so a watcher sees a job with parameters only in the view `jobs`.
drop policy if exists watchers_read on batchwork.scheduled_jobs;
do $$
begin
    execute format(
        'create policy watchers_read on batchwork.scheduled_jobs for select using (%s or %s and params = %L)',
        batchwork_private.permitted_sql('inspect', 'job_name'), batchwork_private.permitted_sql('view', 'job_name'),
        '{}');
end $$;

call batchwork_private.grant_writes('batchwork.scheduled_jobs', 'id', 'next_at', 'last_due_at');
call batchwork_private.expose('is_own_job', 'check_params', 'admit_job', 'admit_change');
