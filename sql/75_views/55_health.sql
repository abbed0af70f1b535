create or replace function batchwork_private.health_for(who batchwork_private.caller)
returns setof batchwork_private.finding
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    moment timestamptz := batchwork_private.clock();
    owners integer[] := batchwork_private.own_role_ids(who);
begin
    if batchwork_private.is_user(who) then
        return query select * from batchwork_private.check_runners(moment);
        return query select * from batchwork_private.check_backlog(moment, owners);
        return query select * from batchwork_private.check_schedules(moment, owners);
        return query select * from batchwork_private.check_service(owners);
        return next batchwork_private.check_horizon(moment);
    end if;
end $$;

create or replace view batchwork.health with (security_invoker) as
select aspect, healthy, value, message from batchwork_private.health_for(current_user);
comment on view batchwork.health is 'A row per aspect of health. All is well when every row is healthy.';
comment on column batchwork.health.aspect is
    'runners, last_tick, paused, backlog, overdue_jobs, schedules and unserved (each a row per cause), '
    'or old_transaction.';
comment on column batchwork.health.healthy is 'False when somebody should act.';
comment on column batchwork.health.value is
    'A count; seconds for last_tick; for old_transaction, the transactions begun since.';
comment on column batchwork.health.message is 'The finding in words, with the remedy.';

grant select on batchwork.health to public;
call batchwork_private.expose('health_for');
