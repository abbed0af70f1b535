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
    elsif not found_role.rolcanlogin then
        perform batchwork_private.fail('BW002',
            format('role "%s" cannot own a job, because it has no LOGIN', owner),
            'A run logs in as its owner. Choose another owner, or ALTER ROLE ... LOGIN.');
    end if;
    return owner_oid;
end $$;

-- Raises unless the owner may run the process. Returns what the caller must still check, since a
-- definer may not cast to a user's type; or null if no parameter is declared:
--   closed  whether unknown names are refused     types  [{name, type}]
--   required  the names that nothing but the job can give a value
create or replace function batchwork_private.admit(
    who batchwork_private.caller, target text, owner text, is_new_owner boolean
) returns jsonb
language plpgsql as $$
declare
    me oid := batchwork_private.role_oid(who);
    owner_oid oid := batchwork_private.role_oid(owner);
    process record;
    refusal text;
    may_cast boolean;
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
    select id, kind, editors, exists (select from batchwork.process_parameters where path = target) as declares
    into process from batchwork.processes where path = target for key share;
    if not found then
        perform batchwork_private.fail('BW001', format('process "%s" does not exist', target),
            'batchwork.menu lists what you may run.');
    elsif process.kind = 'category' then
        perform batchwork_private.fail('BW002', format('"%s" is a category, which cannot run', target),
            'Run one of the groups or processes in it.');
    end if;

    if owner_oid <> me or process.editors <> '{}' then
        refusal := batchwork_private.refusal(owner_oid, target, process.editors);
    end if;
    may_cast := batchwork_private.untrusted_editor(process.editors, me) is null;
    if refusal is null and process.kind in ('group', 'call') then
        select min(batchwork_private.refusal(owner_oid, path, editors))
                filter (where batchwork_private.untrusted_editor(editors, owner_oid) is not null),
            bool_and(batchwork_private.untrusted_editor(editors, me) is null) is not false
        into refusal, may_cast
        from batchwork_private.reach(process.id) where editors <> '{}';
    end if;
    if refusal is not null then
        perform batchwork_private.fail('42501', refusal);
    end if;
    if not process.declares and process.kind not in ('group', 'call') then
        return null;
    end if;
    return (
        with below as (
            select path, kind, options from batchwork_private.reach(process.id)
        ), declared as (
            select parameter.* from below join batchwork.process_parameters parameter using (path)
        )
        select jsonb_build_object('closed', process.declares,
            'types', jsonb_agg(distinct
                jsonb_build_object('name', name, 'type', case when may_cast then type else 'jsonb' end)),
            'required', array(
                select name from declared where required
                except select name from declared where num_nonnulls(default_value, default_sql) > 0
                except select name from below, jsonb_object_keys(nullif(options -> 'params', 'null')) name
                where kind = 'call'))
        from declared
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
language plpgsql as $$
declare
    parameter record;
begin
    perform batchwork_private.fail('BW003',
        pg_catalog.format('process "%s" has no parameter "%s"', path, name),
        (select 'Its parameters are: ' || pg_catalog.string_agg(distinct known ->> 'name', ', ')
         from pg_catalog.jsonb_array_elements(declared -> 'types') known))
    from (
        select distinct name from pg_catalog.unnest(given) params, pg_catalog.jsonb_object_keys(params) name
    ) used
    where declared -> 'closed' = 'true' and not declared -> 'types'
        @> pg_catalog.jsonb_build_array(pg_catalog.jsonb_build_object('name', name));

    for parameter in
        select known.name, known.type, pg_catalog.array_agg(params -> known.name) as candidates
        from pg_catalog.jsonb_to_recordset(declared -> 'types') known (name text, type text),
            pg_catalog.unnest(given) params
        where params ? known.name
        group by known.name, known.type
    loop
        perform batchwork_private.check_values(parameter.name, parameter.type, parameter.candidates);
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
        select job_name, owner, batchwork_private.admit_job(current_user, job_name, owner, true) as declared
        from (select distinct job_name, owner from inserted) wanted
    loop
        if admitted.declared is not null then
            perform batchwork_private.check_params(admitted.job_name, admitted.declared, array(
                select params from inserted
                where job_name = admitted.job_name and owner = admitted.owner));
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
        or after.next_at is not null and after.next_at is distinct from before.next_at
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
    on_holiday on batchwork.scheduled_jobs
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

call batchwork_private.grant_writes('batchwork.scheduled_jobs', 'id', 'next_at', 'last_due_at');
call batchwork_private.expose('check_params', 'admit_job', 'admit_change');
