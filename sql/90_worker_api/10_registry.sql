-- This folder is all that a runner calls to run steps, and runner/batchwork/protocol.py is its other side.
-- Here: runners and their workers.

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
    perform batchwork_private.check_identity();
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

-- Why a runner could not go on, for `health`. Its next tick clears it.
create or replace function batchwork_private.report_trouble(
    who batchwork_private.caller, of_runner integer, reason text
) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    update batchwork_private.runners set trouble = left(reason, 2000)
    where id = (select id from batchwork_private.own_runner(who, of_runner))
$$;

call batchwork_private.expose('register_runner', 'report_trouble', 'register_worker');
