-- Everything that happens because time has passed.

-- Returns the seconds until the next tick: the next due time, or the polling interval.
create or replace function batchwork_private.tick(who batchwork_private.caller, of_runner integer)
returns float8
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
    settings batchwork.settings := (select s from batchwork.settings s);
    moment timestamptz := batchwork_private.clock();
    had_deadlines boolean := batchwork_private.enforce_deadlines(moment);
    more boolean := false;
begin
    if (runner.ticked_at between moment - interval '200 ms' and moment) is not true or runner.trouble is not null then
        update batchwork_private.runners set ticked_at = moment, trouble = null where id = of_runner;
        perform batchwork_private.follow_roles();
    end if;
    if not settings.paused then
        more := batchwork_private.wake_steps(moment);
        more := batchwork_private.fire_recurring_jobs(moment) or more;
        more := batchwork_private.fire_one_off_jobs(moment) or more;
    end if;
    if batchwork_private.announce_late(moment) or more then
        return 0;
    end if;
    return greatest(0, extract(epoch from least(
        moment + coalesce(runner.poll_interval, settings.poll_interval),
        case when had_deadlines then moment + interval '50 ms' end,
        (select min(next_at) from batchwork.scheduled_jobs where next_at > moment),
        (select min(wake_at) from batchwork_private.steps where wake_at > moment),
        (select min(alert_at) from batchwork_private.steps where alert_at > moment),
        (select min(deadline) from batchwork_private.steps where deadline > moment)
    ) - batchwork_private.clock()));
end $$;

-- A runner's call once a second. True if it should call again now.
create or replace function batchwork_private.prune(who batchwork_private.caller, of_runner integer) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.prune_history() from batchwork_private.own_runner(who, of_runner)
$$;

-- Whether `run --drain` is done: nothing is in hand anywhere, and nothing that this runner could
-- do is due, waiting inside a step, or up for a retry within a minute.
create or replace function batchwork_private.is_drained(
    who batchwork_private.caller, of_runner integer, workers integer
) returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    with mine as (
        select count(distinct id) as registered, array_agg(distinct need) as serves
        from batchwork_private.workers, unnest(serves) need
        where runner_id = (select id from batchwork_private.own_runner(who, of_runner)) and revoked is null
    )
    select registered >= workers
        and not exists (select from batchwork_private.claims where not recovered)
        and (paused or not exists (
            select from batchwork.scheduled_jobs where next_at <= batchwork_private.clock()
            union all
            select from batchwork_private.lock_wakeups
            union all
            select from batchwork_private.queue_heads head
            where batchwork_private.can_serve(serves, needs) and not exists (
                select from batchwork_private.login_failures
                where runner_id = of_runner and owner_id = head.owner_id)
            union all
            select from batchwork_private.steps
            where wake_at is not null and batchwork_private.can_serve(serves, needs)
                and (status = 'running' or wake_at < batchwork_private.clock() + interval '1 minute')))
    from mine, batchwork.settings
$$;

-- What a drained runner leaves waiting, and why.
create or replace function batchwork_private.left_waiting(who batchwork_private.caller, of_runner integer)
returns text[]
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select array(
        select batchwork_private.why_paused() where batchwork_private.why_paused() is not null
        union all
        select format('"%s": %s', min(step.path), reason)
        from batchwork_private.queue_heads head join batchwork_private.steps step using (run_id, step_no),
            batchwork_private.obstacle(step.needs, step.owner_id) reason
        where reason is not null and batchwork_private.why_paused() is null group by reason)
    from batchwork_private.own_runner(who, of_runner)
$$;

call batchwork_private.expose('tick', 'prune', 'is_drained', 'left_waiting');
