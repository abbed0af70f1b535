-- Seeing and restarting runners.

-- A runner that was killed has no backend, though no other may be up to notice.
create or replace view batchwork_private.live_runners as
select runner.* from batchwork_private.runners runner, batchwork.settings
where not lost and seen_at > batchwork_private.clock() - lease
    and exists (select from pg_catalog.pg_stat_get_activity(runner.backend_pid));

create or replace view batchwork.runners with (security_barrier) as
select name, queues, crew.workers, crew.busy, started_at, seen_at, ticked_at
from batchwork_private.live_runners runner, lateral (
    select count(*) as workers, count(claim_id) as busy from batchwork_private.workers
    where runner_id = runner.id and gone_at is null
) crew
where (select batchwork_private.is_user(current_user));
comment on view batchwork.runners is 'The runners that are up.';
comment on column batchwork.runners.name is 'Its host and process id.';
comment on column batchwork.runners.queues is 'The queues that it serves.';
comment on column batchwork.runners.workers is 'How many steps it can work on at a time.';
comment on column batchwork.runners.busy is 'How many of its workers have work in hand.';
comment on column batchwork.runners.started_at is 'When it started.';
comment on column batchwork.runners.seen_at is 'Its last heartbeat.';
comment on column batchwork.runners.ticked_at is 'When it last looked for due jobs.';

create or replace view batchwork.error_log with (security_barrier) as
select logged_at, level, runner, message from batchwork_private.events
where (select batchwork_private.is_admin(current_user));
comment on view batchwork.error_log is
    'For administrators: starts, stops, restarts, lost runners, failed logins and deliveries.';
comment on column batchwork.error_log.logged_at is 'When it happened.';
comment on column batchwork.error_log.level is 'info, warning or error.';
comment on column batchwork.error_log.runner is 'The runner that it concerns, if any.';
comment on column batchwork.error_log.message is 'What happened.';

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
            select unnest(run_ids) from batchwork_private.workers
            where cardinality(run_ids) = 1 or step_nos[1] <> 0))
        order by run_id for no key update);
    perform batchwork_private.cancel_run(run_id, format('canceled by %s, who restarted the services', who))
    from unnest(running) run_id;
    update batchwork_private.workers set revoked = 'shutdown' where revoked is null;
    perform pg_notify('batchwork_tick', 'revoked');
    perform batchwork_private.log_event('warning', null,
        format('services restarted by %s; runs canceled: %s', who, cardinality(running)));
    return cardinality(running);
end $$;

create or replace function batchwork.restart_services() returns integer
language sql as $$
    select batchwork_private.restart_for(current_user)
$$;
comment on function batchwork.restart_services is
    'For administrators: cancels what is running and replaces every runner''s workers. '
    'Pending runs stay. Returns how many runs it canceled.';

-- What the next jobs will need of a runner.
create or replace view batchwork_private.coming_work as
select compiled.needs, known.id as owner_id, min(job.job_name) as path
from (
    (select job_name, owner from batchwork.scheduled_jobs
     where next_at is not null order by next_at limit 5000)
    union
    (select job_name, owner from batchwork.scheduled_jobs
     where next_at is not null and (priority <> 0 or repeat is not null) order by next_at limit 5000)
) job
join batchwork_private.roles known on known.name = job.owner
join batchwork.processes process on process.path = job.job_name and process.enabled,
lateral (
    select process.id
    union all
    select id from batchwork_private.reach(process.id) where process.kind in ('group', 'call') and enabled
) step
join batchwork_private.compiled on compiled.process_id = step.id
group by 1, 2;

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

grant select on batchwork.runners, batchwork.error_log to public;
call batchwork_private.expose('restart_for', 'coming_owners', 'report_login');
