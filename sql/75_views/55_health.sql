create or replace function batchwork_private.health_for(who batchwork_private.caller)
returns setof batchwork_private.finding
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    moment timestamptz := batchwork_private.clock();
    owners integer[] := batchwork_private.own_role_ids(who);
    watches_all boolean := batchwork_private.role_may(batchwork_private.role_oid(who), 'view', '');
    -- Some findings name processes.
    is_vague boolean := watches_all and batchwork_private.branches(who, 'view', true) <> '{}';
begin
    if not batchwork_private.may_monitor(who) then
        return next ('permission'::text, false, null::numeric, format(
            'permission denied: role "%s" may not see health. An administrator can call batchwork.permit(%L, %L, %L)',
            who, who, '', 'view'))::batchwork_private.finding;
        return;
    elsif watches_all then
        owners := array(select id from batchwork_private.roles);
    end if;
    return query select * from batchwork_private.check_runners(moment, is_vague or not watches_all);
    return query select * from batchwork_private.check_backlog(moment, owners);
    return query
    select aspect, healthy, value,
        case when is_vague and not healthy then 'an administrator can see why' else message end
    from (
        select * from batchwork_private.check_schedules(moment, owners)
        union all
        select * from batchwork_private.check_service(owners)) finding;
    return next batchwork_private.check_delivery(moment, owners);
    return next batchwork_private.check_horizon(moment);
end $$;

create or replace view batchwork.health with (security_invoker) as
select aspect, healthy, value, message from batchwork_private.health_for(current_user);
comment on view batchwork.health is 'A row per aspect of health. All is well when every row is healthy.';
comment on column batchwork.health.aspect is
    'runners, last_tick, paused, backlog, overdue_jobs, schedules and unserved (each a row per cause), '
    'notifications, old_transaction, or permission for a role that may see none of them.';
comment on column batchwork.health.healthy is 'False when somebody should act.';
comment on column batchwork.health.value is
    'A count; seconds for last_tick; for old_transaction, the transactions begun since.';
comment on column batchwork.health.message is 'The finding in words, with the remedy.';

grant select on batchwork.health to public;
call batchwork_private.expose('health_for');
