create or replace function batchwork_private.restart_for(who batchwork_private.caller) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    running bigint[];
begin
    perform batchwork_private.require_admin(who, 'restart the services');
    running := array(
        select run_id from batchwork_private.steps
        where step_no = 0 and status = 'running' and run_id = any(array(
            select run_id from batchwork_private.waiting_steps where step_no <> 0 or status = 'running'
            union
            -- Quick runs that share a claim have mostly not begun. They are given back instead.
            select run_id from batchwork_private.claims,
                unnest(run_ids, step_nos) with ordinality entry (run_id, step_no, index)
            where index = only_index or step_no <> 0))
        order by run_id for no key update);
    perform batchwork_private.cancel_run(run_id, format('canceled by %s, who restarted the services', who))
    from unnest(running) run_id;
    perform batchwork_private.revoke_claims(array(select id from batchwork_private.claims), 'shutdown');
    update batchwork_private.workers set revoked = 'shutdown' where revoked is null;
    perform pg_notify('batchwork_tick', 'revoked');
    perform batchwork_private.log_event('warning', null,
        format('services restarted by %s; runs canceled: %s', who, cardinality(running)));
    perform batchwork_private.log_audit('restart_services', null, null, null, jsonb_build_object('canceled', running));
    return cardinality(running);
end $$;

create or replace function batchwork.restart_services() returns integer
language sql as $$
    select batchwork_private.restart_for(current_user)
$$;
comment on function batchwork.restart_services is
    'For administrators: cancels what is running and replaces every runner''s workers. '
    'Pending runs stay. Returns how many runs it canceled.';

call batchwork_private.expose('restart_for');
