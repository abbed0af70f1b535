-- Who sees which steps: their owners, and watchers. A watcher's privilege is on the step's process, wherever
-- that has moved since, or lies in the recycle bin.

-- The exclusions that went to the bin with a process still count.
create or replace function batchwork_private.permitted_in_bin(who oid, wanted text)
returns setof batchwork_private.binned
language plpgsql stable as $$
declare
    login oid := batchwork_private.other_login(who);
    granted text[];
    barred text[];
begin
    if not exists (select from batchwork_private.binned) then
        return;
    end if;
    granted := batchwork_private.role_branches(who, wanted, false);
    barred := batchwork_private.role_branches(who, wanted, true) || array(
        select batchwork_private.branch(binned.path)
        from batchwork_private.binned,
            jsonb_populate_recordset(null::batchwork_private.permissions, binned.permissions) permission
        join batchwork_private.live_roles role on role.id = permission.role_id
        where excluded and batchwork_private.decides(privilege, excluded, wanted)
            and batchwork_private.applies_to(who, login, role.oid, excluded)
            and not (select batchwork_private.role_is_admin(who)));
    return query select * from batchwork_private.binned where batchwork_private.covers(path, granted, barred);
end $$;

-- The processes whose steps the caller may `view` or `inspect`, of all or `among` some. None for an
-- administrator, who has every owner's steps anyway.
create or replace function batchwork_private.watched_ids(
    who batchwork_private.caller, privilege text, among integer[] default null
) returns setof integer
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off rows 100 as $$
declare
    me oid := batchwork_private.role_oid(who);
    granted text[] := batchwork_private.role_branches(me, privilege, false);
    excluded text[];
begin
    if granted = '{}' or batchwork_private.role_is_admin(me) then
        return;
    end if;
    excluded := batchwork_private.branches(who, privilege, true);
    return query
    select id from (
        select id from batchwork.processes where batchwork_private.covers(path, granted, excluded)
        union all
        select process_id from batchwork_private.permitted_in_bin(me, privilege) binned
        left join batchwork_private.edits using (process_id)
        where batchwork_private.covers(coalesce(approved ->> 'path', binned.path), granted, excluded)
    ) covered
    where among is null or id = any(among);
end $$;

-- The columns that hold no data.
create or replace view batchwork_private.step_outlines with (security_invoker) as
select run_id, step_no, parent_no, last_no, about_no, job_id, owner_id, process_id, path, root, kind, request_type,
    state, waits_for, status, result, attempts, runner, backend_pid, due_at, started_at, retried_at, finished_at,
    items_total, items_done, items_failed, row_count, resumed_from
from batchwork_private.steps;

-- The processes whose data a step may hold: it gets parameters from the steps above it, and quotes those below.
-- A step that renders a report has those of the step that it is about.
create or replace view batchwork_private.step_sources as
select step.run_id, step.step_no, source.process_id
from batchwork_private.steps step, lateral (
    with recursive above as (
        select step_no, last_no, parent_no, process_id from batchwork_private.steps
        where run_id = step.run_id and step_no = coalesce(step.about_no, step.step_no)
        union all
        select parent.step_no, null, parent.parent_no, parent.process_id
        from above join batchwork_private.steps parent
            on parent.run_id = step.run_id and parent.step_no = above.parent_no
    )
    select coalesce(process_id, 0) from above
    union all
    select below.process_id from above, lateral (
        select process_id from batchwork_private.steps
        where run_id = step.run_id and step_no > above.step_no and step_no <= above.last_no offset 0) below
    where below.process_id is not null
) source (process_id);

-- The columns that can hold data, for owners and inspectors. Nobody may read them in the table, since a policy
-- cannot hide a column.
create or replace view batchwork_private.step_details with (security_barrier) as
select run_id, step_no, params, computed_params, message from batchwork_private.steps step
where owner_id = any((select batchwork_private.own_role_ids(current_user))::integer[])
    or (select batchwork_private.has_permit(current_user, 'inspect')) and not exists (
        select from batchwork_private.step_sources source
        where run_id = step.run_id and step_no = step.step_no
            and process_id not in (select * from batchwork_private.watched_ids(current_user, 'inspect'))
        offset 0);

alter table batchwork_private.steps enable row level security;
drop policy if exists owners_and_watchers on batchwork_private.steps;
create policy owners_and_watchers on batchwork_private.steps for select
using (
    owner_id = any((select batchwork_private.own_role_ids(current_user))::integer[])
    or process_id in (select * from batchwork_private.watched_ids(current_user, 'view'))
);

do $$
declare
    name text;
begin
    foreach name in array array['attempts', 'rejects'] loop
        execute format(
            'alter table batchwork_private.%1$I enable row level security;
             drop policy if exists owners_and_inspectors on batchwork_private.%1$I;
             create policy owners_and_inspectors on batchwork_private.%1$I for select using (exists (
                 select from batchwork_private.step_details
                 where run_id = %1$I.run_id and step_no = %1$I.step_no offset 0))', name);
    end loop;
end $$;

call batchwork_private.expose('watched_ids', 'step_outlines', 'step_details', 'attempts', 'rejects');
call batchwork_private.expose_columns('steps', 'batchwork_private.step_outlines');
