-- Noticing lost runners and workers, and recovering their work.

-- Marks workers as gone. One whose row is locked is claiming, and is marked on a later call.
create or replace function batchwork_private.mark_gone(
    of_runner integer, number integer, why text, reason text
) returns boolean
language plpgsql as $$
begin
    update batchwork_private.workers
    set revoked = coalesce(revoked, why), lost_because = reason, gone_at = batchwork_private.clock()
    where id = any(array(
        select id from batchwork_private.workers
        where runner_id = of_runner and worker_no = coalesce(number, worker_no) and gone_at is null
        for no key update skip locked));
    return not exists (
        select from batchwork_private.workers
        where runner_id = of_runner and worker_no = coalesce(number, worker_no) and gone_at is null);
end $$;

-- False if the runner must report it again. `first` and `count` are the records that its handler was called for.
create or replace function batchwork_private.report_exit(
    who batchwork_private.caller, of_runner integer, number integer, reason text, first bigint, count integer
) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
begin
    perform batchwork_private.log_event('warning', runner.name, reason) from batchwork_private.workers
    where runner_id = of_runner and worker_no = number and revoked is null
        and id in (select worker_id from batchwork_private.claims);
    update batchwork_private.workers set crashed_in = int8range(first, first + count)
    where runner_id = of_runner and worker_no = number and count > 0;
    return batchwork_private.mark_gone(of_runner, number, 'lost', reason);
end $$;

create or replace function batchwork_private.find_lost_runners(me batchwork_private.runners) returns void
language plpgsql as $$
declare
    runner record;
begin
    for runner in
        select id, name, seen_at < batchwork_private.clock() - settings.lease as is_silent
        from batchwork_private.runners, batchwork.settings
        where id <> me.id and not lost and (seen_at < batchwork_private.clock() - settings.lease
            or pg_try_advisory_xact_lock_shared(hashtext('batchwork runner'), id))
        for no key update of runners skip locked
    loop
        update batchwork_private.runners set lost = true where id = runner.id;
        perform batchwork_private.log_event('warning', runner.name, 'lost: '
            || case when runner.is_silent then 'its lease ran out' else 'its connection has closed' end);
    end loop;
    perform batchwork_private.mark_gone(id, null, 'lost', format('runner %s was lost', name))
    from batchwork_private.runners where lost;
end $$;

-- Backends that may still be doing work which nobody wants. Only their own role can end them.
-- A restored copy's rows name the original's backends, and a pooler hands its backends on.
create or replace view batchwork_private.orphans as
select worker.id as worker_id, worker.runner_id, session.backend_pid, session.backend_start,
    backend.usesysid as role
from batchwork_private.workers worker
join batchwork_private.sessions session on session.worker_id = worker.id and worker.revoked is not null
    and session.backend_pid = any(
        array(select unnest(backend_pids) from batchwork_private.claims where worker_id = worker.id)),
pg_catalog.pg_stat_get_activity(session.backend_pid) backend
where worker.revoked is not null and backend.usesysid = session.backend_role
    and coalesce(backend.backend_start = session.backend_start, true)
    and backend.datid = (select oid from pg_catalog.pg_database where datname = current_database())
    and coalesce(backend.application_name = session.pooled_name, true);

-- Work goes on elsewhere once its old backend has ended, or after a wait: it is fenced anyway. The
-- claim is that fence, so it stays for as long as the backend does.
-- What is locked, or slow to commit, is left for the next call; the order is random so that it cannot
-- keep the rest out of the slice.
create or replace function batchwork_private.recover_work() returns void
language plpgsql set lock_timeout = '10ms' as $$
declare
    worker record;
    claim batchwork_private.claims;
begin
    for worker in
        select id, gone_at, id in (select worker_id from batchwork_private.orphans) as has_backend
        from batchwork_private.workers where gone_at is not null order by random() limit 20
    loop
        begin
            for claim in select * from batchwork_private.claims where worker_id = worker.id loop
                if not worker.has_backend then
                    perform batchwork_private.recover_claim(claim);
                    perform batchwork_private.delete_claim(claim);
                elsif not claim.recovered and worker.gone_at < batchwork_private.clock() - interval '3 seconds' then
                    perform batchwork_private.recover_claim(claim);
                end if;
            end loop;
            delete from batchwork_private.workers where id = worker.id and not worker.has_backend;
        exception when lock_not_available or deadlock_detected then
            null;
        end;
    end loop;
    delete from batchwork_private.runners where id = any(array(
        select id from batchwork_private.runners runner
        where lost and not exists (select from batchwork_private.workers where runner_id = runner.id)
        for update skip locked));
end $$;

-- A runner's call twice a second. It waits for nothing that a job or a user can lock.
create or replace function batchwork_private.heartbeat(who batchwork_private.caller, of_runner integer)
returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.own_runner(who, of_runner);
    update batchwork_private.runners set seen_at = batchwork_private.clock() where id = of_runner;
    return json_build_object(
        'lease', (select extract(epoch from lease) from batchwork.settings),
        'digest', (select digest from batchwork_private.installation));
end $$;

-- The call after each heartbeat.
--   revoked     its workers that must stop          orphans  backends to end, as their role
--   recovering  whether to call again soon
create or replace function batchwork_private.recover(who batchwork_private.caller, of_runner integer) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.find_lost_runners(batchwork_private.own_runner(who, of_runner));
    perform batchwork_private.recover_work();
    perform batchwork_private.reclaim_unserved_locks();
    perform batchwork_private.enforce_rights(of_runner);
    return json_build_object(
        'revoked', array(
            select worker_no from batchwork_private.workers
            where runner_id = of_runner and revoked is not null and gone_at is null),
        'orphans', array(
            select json_build_object('pid', backend_pid, 'started', backend_start, 'role', pg_get_userbyid(role))
            from batchwork_private.orphans),
        'recovering', exists (
            select from batchwork_private.workers worker where revoked is not null and (gone_at is null
                or exists (select from batchwork_private.claims where worker_id = worker.id and not recovered))));
end $$;

-- For a claim that is taking long, or whose worker has died. `current` is the step that it was at.
create or replace function batchwork_private.split_slow_claim(
    who batchwork_private.caller, of_runner integer, claim bigint, current integer
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '10ms' as $$
begin
    perform batchwork_private.own_runner(who, of_runner);
    perform batchwork_private.split_claim(slow, current) from batchwork_private.claims slow
    where id = claim and size > 1;
end $$;

-- The end of a graceful stop's grace: what is still in hand is given back without blame.
create or replace function batchwork_private.revoke_runner(who batchwork_private.caller, of_runner integer)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
    workers integer[] := array(select id from batchwork_private.workers where runner_id = runner.id);
begin
    perform batchwork_private.revoke_claims(
        array(select id from batchwork_private.claims where worker_id = any(workers)), 'shutdown');
    update batchwork_private.workers set revoked = 'shutdown' where runner_id = runner.id and revoked is null;
end $$;

-- True once all of the runner's work has been given back.
create or replace function batchwork_private.retire_runner(who batchwork_private.caller, of_runner integer)
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
begin
    if exists (select from batchwork_private.workers where runner_id = of_runner) then
        return false;
    end if;
    delete from batchwork_private.runners where id = of_runner;
    perform batchwork_private.log_event('info', runner.name, 'stopped');
    return true;
end $$;

call batchwork_private.expose('report_exit', 'heartbeat', 'recover', 'split_slow_claim', 'revoke_runner',
    'retire_runner');
