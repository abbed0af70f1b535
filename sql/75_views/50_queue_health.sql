-- Is all well? Each function checks one aspect, and none reads the history.

create type batchwork_private.finding as (aspect text, healthy boolean, value numeric, message text);

create or replace function batchwork_private.in_words(span interval) returns text
language sql immutable
return case
    when span < '1 minute' then round(greatest(extract(epoch from span), 0), 1) || ' s'
    when span < '2 hours' then round(extract(epoch from span) / 60) || ' min'
    when span < '2 days' then round(extract(epoch from span) / 3600) || ' hours'
    else round(extract(epoch from span) / 86400) || ' days'
end;

-- Null if nothing is paused.
create or replace function batchwork_private.why_paused() returns text
language sql stable as $$
    select case
        when batchwork_private.is_copy() then 'this database is a copy of another, so nothing starts and nothing '
            'is sent. To make it live: update batchwork.settings set paused = false'
        when paused then 'nothing new starts until settings.paused is false'
    end from batchwork.settings
$$;

create or replace function batchwork_private.check_runners(moment timestamptz, is_vague boolean)
returns setof batchwork_private.finding
language plpgsql as $$
declare
    settings batchwork.settings := (select s from batchwork.settings s);
    pause text := batchwork_private.why_paused();
    up record;
begin
    select count(*) as runners, moment - max(coalesce(ticked_at, started_at)) as since_tick,
        min(trouble) as trouble,
        bool_or(coalesce(ticked_at, started_at)
            > moment - coalesce(poll_interval, settings.poll_interval) - settings.lease) as is_ticking
    into up from batchwork_private.live_runners;
    return query values
        ('runners', up.runners > 0, up.runners::numeric,
            case when up.runners > 0 then up.runners || ' up' else 'none is up: start one with batchwork run' end),
        ('last_tick', up.is_ticking is not false, round(extract(epoch from up.since_tick), 3),
            coalesce(batchwork_private.in_words(up.since_tick) || ' ago', 'no runner is ticking') || case
                when up.trouble is null then ''
                when is_vague then '; an administrator can see what stops it'
                else '; stopped by: ' || up.trouble
            end),
        ('paused', pause is null, (pause is not null)::integer::numeric, coalesce(pause, 'no'));
end $$;

-- Counting stops at `most`, so that a flood does not slow the very check that should show it.
create or replace function batchwork_private.check_backlog(moment timestamptz, owners integer[])
returns setof batchwork_private.finding
language plpgsql as $$
declare
    most constant integer := 50000;
    steps record;
    jobs record;
begin
    select count(*) as ready, min(queued_at) as since into steps from (
        select step.queued_at from batchwork_private.queue_heads head, lateral (
            select queued_at from batchwork_private.steps
            where needs = head.needs and owner_id = head.owner_id and state = 'ready'
            order by needs, owner_id, queue_rank, queued_at limit most) step
        where head.owner_id = any(owners) limit most) ready;
    select count(*) as due, count(*) filter (where next_at < moment - interval '1 minute') as overdue,
        min(next_at) as since
    into jobs from (
        select next_at from batchwork.scheduled_jobs
        where next_at <= moment
            and owner = any(array(select name from batchwork_private.roles where id = any(owners)))
        order by next_at limit most) due;
    return query values
        ('backlog', true, (steps.ready + jobs.due)::numeric, case
            when steps.ready + jobs.due = 0 then 'nothing is waiting for a worker'
            else format('%s%s waiting for a worker; the oldest was due %s ago',
                case when most in (steps.ready, jobs.due) then 'at least ' end,
                to_char(steps.ready + jobs.due, 'FM999,999'),
                batchwork_private.in_words(moment - greatest(least(steps.since, jobs.since), '0001-01-01')))
        end),
        ('overdue_jobs', jobs.overdue = 0, jobs.overdue::numeric, case
            when jobs.overdue = 0 then 'none'
            else format('%s%s should have fired over a minute ago; see batchwork.upcoming',
                case when jobs.overdue = most then 'at least ' end, to_char(jobs.overdue, 'FM999,999'))
        end);
end $$;

-- A row for each reason why work, waiting or still to come, will find no worker.
create or replace function batchwork_private.check_service(owners integer[])
returns setof batchwork_private.finding
language plpgsql as $$
begin
    if not exists (select from batchwork_private.live_runners) or (select paused from batchwork.settings) then
        return query values ('unserved', true, 0::numeric, 'not judged while nothing can start');
        return;
    end if;
    return query
    select 'unserved', false, 1::numeric, format('"%s": %s', min(path), reason)
    from (
        select step.needs, step.owner_id, step.path
        from batchwork_private.queue_heads head join batchwork_private.steps step using (run_id, step_no)
        union all
        select needs, owner_id, path from batchwork_private.coming_work
    ) work, coalesce(
        case when owner_id not in (select id from batchwork_private.live_roles) then 'its owner has been dropped' end,
        regexp_replace(batchwork_private.obstacle(needs, owner_id), '^waiting for', 'needs')) reason
    where owner_id = any(owners) and reason is not null
    group by reason order by 4;
    if not found then
        return query values ('unserved', true, 0::numeric, 'all waiting and scheduled work has a runner');
    end if;
end $$;

-- Whatever keeps vacuum from removing this database's dead rows, and by how many transactions.
-- Only its own role sees when a session's transaction began.
create or replace view batchwork_private.horizons as
select greatest(age(backend_xmin), age(backend_xid)) as held, xact_start as since,
    format('the transaction of pid %s (role "%s"%s)', pid, usename,
        ', ' || nullif(application_name, '')) as holder
from pg_catalog.pg_stat_activity
where pid <> pg_backend_pid() and usesysid is not null and leader_pid is null
    and coalesce(datname = current_database(), true)
    and pid not in (select pid from pg_catalog.pg_stat_progress_vacuum)
union all
select age(transaction), prepared, format('prepared transaction "%s"', gid)
from pg_catalog.pg_prepared_xacts where database = current_database()
union all
select age(xmin), null, format('replication slot "%s"', slot_name) from pg_catalog.pg_replication_slots;

-- A transaction is too old by the work that has piled up behind it, not by the clock: when two
-- runs from thousands back both ended after it began.
create or replace function batchwork_private.check_horizon(moment timestamptz)
returns batchwork_private.finding
language plpgsql as $$
declare
    oldest record;
    newest_run bigint := (select max(run_id) from batchwork_private.steps);
    is_harmful boolean;
    finding text;
begin
    select * into oldest from batchwork_private.horizons where held is not null order by held desc limit 1;
    select oldest.held >= 100000 or count(*) filter (where written between 0 and oldest.held) = 2 into is_harmful
    from unnest(array[newest_run - 10000, newest_run - 5000]) wanted, lateral (
        select age(xmin) as written from batchwork_private.steps
        where run_id between wanted and wanted + 100 and step_no = 0 and finished_at is not null limit 1) witness;
    finding := format('%s has been open for %s', oldest.holder, coalesce(
        batchwork_private.in_words(moment - oldest.since), oldest.held || ' transactions'));
    return ('old_transaction'::text, is_harmful is not true, coalesce(oldest.held, 0)::numeric, case
        when is_harmful then finding || ', which keeps dead rows in the queue and slows claims: end it'
        when oldest.held >= 1000 or oldest.since < moment - interval '1 minute' then finding || ', harmless so far'
        else 'none'
    end)::batchwork_private.finding;
end $$;

create or replace function batchwork_private.unfinished_run_ids(who batchwork_private.caller) returns bigint[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set jit = off as $$
declare
    owners integer[] := batchwork_private.own_role_ids(who);
begin
    return array(
        select run_id from batchwork_private.unfinished_runs
        where owner_id = any(owners) or process_id in (select * from batchwork_private.watched_ids(who, 'view')));
end $$;

create or replace view batchwork.active_runs with (security_invoker) as
select * from batchwork.task_log
where run_id = any((select batchwork_private.unfinished_run_ids(current_user))::bigint[]);
comment on view batchwork.active_runs is 'The pending and running rows of task_log, found without reading the history.';
do $$
declare
    copied record;
begin
    for copied in
        select attname, col_description(attrelid, attnum) as comment from pg_attribute
        where attrelid = 'batchwork.task_log'::regclass and attnum > 0
    loop
        execute format('comment on column batchwork.active_runs.%I is %L', copied.attname, copied.comment);
    end loop;
end $$;

grant select on batchwork.active_runs to public;
call batchwork_private.expose('unfinished_run_ids');
