-- Everything that happens because time has passed.

create or replace function batchwork_private.wake_sleepers(moment timestamptz) returns boolean
language plpgsql as $$
declare
    slice constant integer := 1000;
    woken integer;
begin
    with due as materialized (
        select run_id, step_no from batchwork_private.steps
        where wake_at <= moment order by wake_at limit slice
        for no key update skip locked
    )
    update batchwork_private.steps step
    set ready_at = case when attempts = 0 and step.step_no = 0 then due_at else wake_at end,
        wake_at = null, awaited_lock = null,
        needs = case when request_type = 'test' then batchwork_private.need_of_test_run(process_id)
            else batchwork_private.need_of(process_id) end
    from due where (step.run_id, step.step_no) = (due.run_id, due.step_no);
    get diagnostics woken = row_count;
    if woken > 0 then
        perform batchwork_private.wake('batchwork_work');
    end if;
    return woken = slice;
end $$;

create or replace function batchwork_private.enforce_deadlines(moment timestamptz) returns boolean
language plpgsql as $$
declare
    slice constant integer := 20;
    late record;
    step batchwork_private.steps;
    ended integer := 0;
begin
    for late in
        select run_id, step_no from batchwork_private.steps where deadline <= moment order by deadline limit slice
    loop
        begin
            step := batchwork_private.lock_step(late.run_id, late.step_no);
            if step.deadline <= moment then
                perform batchwork_private.time_out(step);
            end if;
            ended := ended + 1;
        exception when lock_not_available or deadlock_detected then
            null;
        end;
    end loop;
    return ended = slice;
end $$;

-- Returns the seconds until the next tick: the next due time, or the polling interval.
create or replace function batchwork_private.tick(who batchwork_private.caller, of_runner integer)
returns float8
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    runner batchwork_private.runners := batchwork_private.own_runner(who, of_runner);
    settings batchwork.settings := (select s from batchwork.settings s);
    moment timestamptz := batchwork_private.clock();
    more boolean := batchwork_private.enforce_deadlines(moment);
    fire_again_in interval;
begin
    if (runner.ticked_at between moment - interval '200 ms' and moment) is not true then
        update batchwork_private.runners set ticked_at = moment where id = of_runner;
        perform batchwork_private.follow_roles();
        -- Covers for a run that began to wait just as the one before it ended.
        perform batchwork_private.release_next_run(job_id)
        from (select distinct job_id from batchwork_private.steps where wake_at = 'infinity') waiting;
    end if;
    if not settings.paused then
        more := batchwork_private.wake_sleepers(moment) or more;
        fire_again_in := batchwork_private.fire_due_jobs(moment);
    end if;
    more := batchwork_private.announce_late(moment) or more;
    if more or fire_again_in = '0' then
        return 0;
    end if;
    return greatest(0, extract(epoch from least(
        moment + coalesce(runner.poll_interval, settings.poll_interval), moment + fire_again_in,
        (select min(next_at) from batchwork.scheduled_jobs where next_at > moment),
        (select min(wake_at) from batchwork_private.steps where wake_at > moment),
        (select min(alert_at) from batchwork_private.steps where alert_at > moment),
        (select min(deadline) from batchwork_private.steps where deadline > moment)
    ) - batchwork_private.clock()));
end $$;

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
        and not exists (select from batchwork_private.workers where claim_id is not null)
        and (paused or not exists (
            select from batchwork.scheduled_jobs where next_at <= batchwork_private.clock()
            union all
            select from batchwork_private.queue_heads head
            where batchwork_private.can_serve(serves, needs) and not exists (
                select from batchwork_private.login_failures
                where runner_id = of_runner and owner_id = head.owner_id)
            union all
            select from batchwork_private.steps
            where wake_at < 'infinity' and awaited_lock is null and batchwork_private.can_serve(serves, needs)
                and (status = 'running' or wake_at < batchwork_private.clock() + interval '1 minute')
            union all
            select from batchwork_private.steps waiter
            where awaited_lock is not null and batchwork_private.can_serve(serves, needs)
                and not exists (select from batchwork_private.held_locks where name = waiter.awaited_lock)))
    from mine, batchwork.settings
$$;

call batchwork_private.expose('tick', 'is_drained');
