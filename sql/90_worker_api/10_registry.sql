-- Runners, their workers, and the sessions that those open as jobs' owners.

-- The advisory lock lasts as long as the runner's connection, so a killed runner is noticed at
-- once. With `known_id`, a runner that has reconnected takes its place again; null if it is lost.
create or replace function batchwork_private.register_runner(
    who batchwork_private.caller, runner_name text, served_queues text[], own_interval interval,
    known_id integer
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moment timestamptz := batchwork_private.clock();
    runner_id integer;
begin
    perform batchwork_private.require_admin(who, 'start a runner');
    if known_id is null then
        insert into batchwork_private.runners (name, queues, backend_pid, started_at, seen_at, poll_interval)
        values (runner_name, served_queues, pg_backend_pid(), moment, moment, own_interval)
        returning id into runner_id;
        perform batchwork_private.log_event('info', runner_name, 'started');
    else
        update batchwork_private.runners set backend_pid = pg_backend_pid(), seen_at = moment
        where id = known_id and not lost
        returning id into runner_id;
    end if;
    return case when pg_try_advisory_lock(hashtext('batchwork runner'), runner_id) then runner_id end;
end $$;

-- A runner's calls are accepted only on the connection that holds its lock.
create or replace function batchwork_private.own_runner(who batchwork_private.caller, wanted integer)
returns batchwork_private.runners
language plpgsql as $$
declare
    runner batchwork_private.runners;
begin
    perform batchwork_private.require_admin(who, 'act as a runner');
    select * into runner from batchwork_private.runners
    where id = wanted and backend_pid = pg_backend_pid() and not lost;
    if not found then
        perform batchwork_private.fail('BW007', 'this runner was given up as lost');
    end if;
    return runner;
end $$;

create or replace function batchwork_private.register_worker(
    who batchwork_private.caller, of_runner integer, number integer, kinds text[], handlers text[]
) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker_id integer;
begin
    perform batchwork_private.require_admin(who, 'start a worker');
    insert into batchwork_private.workers (runner_id, worker_no, backend_pid, backend_role, serves)
    select runner.id, number, pg_backend_pid(), batchwork_private.role_oid(session_user), array['*'] || array(
        select batchwork_private.need(queue, kind) from unnest(runner.queues) queue, unnest(kinds) kind
        union all
        select batchwork_private.need(queue, 'python', handler)
        from unnest(runner.queues) queue, unnest(handlers) handler)
    from batchwork_private.runners runner where runner.id = of_runner and not runner.lost
    for key share
    returning id into worker_id;
    if worker_id is null then
        perform batchwork_private.fail('BW007', 'this runner was given up as lost');
    end if;
    return worker_id;
end $$;

-- A worker's calls are accepted only on the connection that an administrator registered.
create or replace function batchwork_private.own_worker(wanted integer) returns batchwork_private.workers
language plpgsql as $$
declare
    worker batchwork_private.workers;
begin
    select * into worker from batchwork_private.workers
    where id = wanted and backend_pid = pg_backend_pid()
        and backend_role = batchwork_private.role_oid(session_user);
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return worker;
end $$;

-- Gives a worker a new id, between two claims. While an old snapshot is open no version of its row
-- can be removed, and each look-up by id would read all of them.
create or replace function batchwork_private.renew_worker(of_worker integer) returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
begin
    update batchwork_private.workers set id = default where id = worker.id and revoked is null
    returning id into worker.id;
    return coalesce(worker.id, of_worker);
end $$;

-- A session behind a pooler names its worker in application_name, for as long as it is that worker's.
create or replace function batchwork_private.open_session(
    of_worker integer, owner integer, session_pid integer, session_start timestamptz
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
begin
    insert into batchwork_private.sessions
    select of_worker, owner, session_pid, role.oid, session_start,
        substring(backend.application_name from '^batchwork worker \d+$')
    from batchwork_private.live_roles role, pg_stat_get_activity(session_pid) backend
    where role.id = owner and backend.usesysid = role.oid and backend.pid = session_pid
        and backend.datid = (select oid from pg_database where datname = current_database());
    if not found then
        perform batchwork_private.fail('28000', 'the login led to another role, database or server');
    end if;
    delete from batchwork_private.login_failures where runner_id = worker.runner_id and owner_id = owner;
    update batchwork_private.workers set owner_pids = owner_pids || session_pid
    where id = of_worker and owner_id = owner;
end $$;

create or replace function batchwork_private.close_session(of_worker integer, session_pid integer)
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    delete from batchwork_private.sessions
    where worker_id = (select id from batchwork_private.own_worker(of_worker)) and backend_pid = session_pid;
    update batchwork_private.workers set owner_pids = array_remove(owner_pids, session_pid)
    where id = of_worker and claim_id is not null;
$$;

create or replace function batchwork_private.note_login_failure(of_runner integer, owner integer, reason text)
returns void
language plpgsql as $$
declare
    told text := format(
        'the runner cannot log in as role "%s": %s. Give the role LOGIN, and the runner its '
        'credentials: a line in the password file (~/.pgpass or PGPASSFILE), peer or a certificate',
        (select name from batchwork_private.live_roles where id = owner), left(reason, 2000));
begin
    perform batchwork_private.log_event('error', name, told) from batchwork_private.runners
    where id = of_runner and not exists (
        select from batchwork_private.login_failures where runner_id = of_runner and owner_id = owner);
    insert into batchwork_private.login_failures values (of_runner, owner, batchwork_private.clock(), told)
    on conflict (runner_id, owner_id) do update set failed_at = excluded.failed_at, message = told;
end $$;

create or replace function batchwork_private.report_login_failure(of_worker integer, owner integer, reason text)
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.note_login_failure(runner_id, owner, reason)
    from batchwork_private.own_worker(of_worker)
$$;

call batchwork_private.expose('register_runner', 'register_worker', 'open_session', 'close_session',
    'report_login_failure', 'renew_worker');
