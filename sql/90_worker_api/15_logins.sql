-- The sessions that workers open as jobs' owners.

-- Changes with ALTER ROLE ... SET and ALTER DATABASE ... SET, which only a new session sees.
create or replace function batchwork_private.role_settings(role oid) returns text
language plpgsql stable as $$
begin
    return array(
        select setconfig::text from pg_catalog.pg_db_role_setting where setrole in (0, role)
        order by setdatabase, setrole);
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
        substring(backend.application_name from '^batchwork worker \d+$'),
        batchwork_private.role_settings(role.oid)
    from batchwork_private.live_roles role, pg_stat_get_activity(session_pid) backend
    where role.id = owner and backend.usesysid = role.oid and backend.pid = session_pid
        and backend.datid = (select oid from pg_database where datname = current_database());
    if not found then
        perform batchwork_private.fail('28000', 'the login led to another role, database or server');
    end if;
    delete from batchwork_private.login_failures where runner_id = worker.runner_id and owner_id = owner;
    perform batchwork_private.add_backend(of_worker, owner, session_pid);
end $$;

create or replace function batchwork_private.close_session(of_worker integer, session_pid integer)
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    delete from batchwork_private.sessions
    where worker_id = (select id from batchwork_private.own_worker(of_worker)) and backend_pid = session_pid;
    select batchwork_private.remove_backend(of_worker, session_pid);
$$;

create or replace function batchwork_private.note_login_failure(of_runner integer, owner integer, reason text)
returns void
language plpgsql as $$
declare
    explanation text := format(
        'the runner cannot log in as role "%s": %s. Give the role LOGIN and CONNECT, and the runner its '
        'credentials: a line in the password file (~/.pgpass or PGPASSFILE), peer or a certificate',
        (select name from batchwork_private.live_roles where id = owner), left(reason, 2000));
begin
    perform batchwork_private.log_event('error', name, explanation) from batchwork_private.runners
    where id = of_runner and not exists (
        select from batchwork_private.login_failures where runner_id = of_runner and owner_id = owner);
    insert into batchwork_private.login_failures values (of_runner, owner, batchwork_private.clock(), explanation)
    on conflict (runner_id, owner_id) do update set failed_at = excluded.failed_at, message = explanation;
end $$;

create or replace function batchwork_private.report_login_failure(of_worker integer, owner integer, reason text)
returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.note_login_failure(runner_id, owner, reason)
    from batchwork_private.own_worker(of_worker)
$$;

-- The roles that a runner should try to log in as now, so that a missing password shows before
-- the night on which it is needed. As {name: id}.
create or replace function batchwork_private.coming_owners(who batchwork_private.caller, of_runner integer)
returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
begin
    if not exists (select from batchwork_private.live_roles where name <> who) then
        return '{}'::json;
    end if;
    return (
        select coalesce(json_object_agg(name, id), '{}') from batchwork_private.live_roles
        where name <> who and id = any(array(
            select owner_id from batchwork_private.coming_work
            where split_part(needs, '/', 1) = any(runner.queues))));
end $$;

-- `failure` is null if the login worked.
create or replace function batchwork_private.report_login(
    who batchwork_private.caller, of_runner integer, owner integer, failure text
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.own_runner(who, of_runner);
    if failure is null then
        delete from batchwork_private.login_failures where runner_id = of_runner and owner_id = owner;
    else
        perform batchwork_private.note_login_failure(of_runner, owner, failure);
    end if;
end $$;

call batchwork_private.expose('open_session', 'close_session', 'report_login_failure', 'coming_owners', 'report_login');
