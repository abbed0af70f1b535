-- Turns due times into runs.

create or replace function batchwork_private.run_of(job batchwork.scheduled_jobs, due_at timestamptz)
returns batchwork_private.new_run
language sql immutable
return (job.id, job.job_name, job.owner, due_at, job.priority, job.time_zone, job.params,
    case when job.repeat is not null then job.on_overlap end, job.alert_after)::batchwork_private.new_run;

-- A firing that is skipped leaves a run that says why.
create or replace function batchwork_private.log_firings(firings batchwork_private.firing[]) returns void
language plpgsql as $$
declare
    run_ids bigint[] := batchwork_private.create_runs(
        array(select batchwork_private.run_of(job, due_at) from unnest(firings)), 'scheduled');
begin
    perform batchwork_private.end_steps(array(
        select batchwork_private.ending_of(run_ids[ordinality], 0, 'skipped', null, skipped_because,
            coalesce(cause, 'missed'))
        from unnest(firings) with ordinality where skipped_because is not null));
end $$;

-- Drops the firings that on_overlap has no room for. Those that it keeps wait at the job's lock.
create or replace function batchwork_private.avoid_overlap(
    job batchwork.scheduled_jobs, firings batchwork_private.firing[]
) returns batchwork_private.firing[]
language plpgsql as $$
declare
    room integer := case
        -- Whoever asks for all missed times wants none dropped while the job catches up.
        when job.on_missed = 'all' and (job.on_overlap = 'wait' or cardinality(firings) > 1) then 2000
        when job.on_overlap = 'wait' then 2
        else 1
    end;
    unfinished record;
    firing batchwork_private.firing;
    kept batchwork_private.firing[] := array[]::batchwork_private.firing[];
    reason text;
begin
    if job.on_overlap = 'allow' then
        return firings;
    end if;
    select count(*) as runs, min(run_id) as oldest, max(run_id) as newest into unfinished from batchwork_private.steps
    where job_id = job.id and on_overlap is not null and finished_at is null;
    foreach firing in array firings loop
        if firing.skipped_because is null and unfinished.runs < room then
            unfinished.runs := unfinished.runs + 1;
        elsif firing.skipped_because is null then
            select case when attempts = 0 and not exists (select from batchwork_private.held_locks where key = lock_key)
                then 'no worker' else 'overlap' end
            into firing.cause from batchwork_private.step_at(unfinished.oldest, 0);
            reason := 'skipped the firings from %s to %s: ' || case firing.cause
                when 'overlap' then 'the previous run had not ended' else 'no worker was free for the one before' end;
            -- One row stands for a whole stretch.
            perform batchwork_private.reword_run(run_id, format(reason, due_at, firing.due_at))
            from (
                select run_id, due_at, cause from batchwork_private.steps
                where job_id = job.id and on_overlap is not null and status = 'skipped' and run_id > unfinished.newest
                order by run_id desc limit 1
            ) last_skip where cause <> 'missed';
            continue when found;
            firing.skipped_because := format(reason, firing.due_at, firing.due_at);
        end if;
        kept := kept || firing;
    end loop;
    return kept;
end $$;

-- The slice is small so that workers can start soon. True if there may be more.
create or replace function batchwork_private.fire_recurring_jobs(moment timestamptz) returns boolean
language plpgsql as $$
declare
    slice constant integer := 50;
    until timestamptz := clock_timestamp() + interval '100 ms';
    job batchwork.scheduled_jobs;
    fired integer := 0;
    firings batchwork_private.firing[] := array[]::batchwork_private.firing[];
begin
    for job in
        select * from batchwork.scheduled_jobs where next_at <= moment and repeat is not null
        order by next_at limit slice
        for no key update skip locked
    loop
        firings := firings || batchwork_private.avoid_overlap(job, batchwork_private.fire_recurring(job, moment));
        fired := fired + 1;
        exit when clock_timestamp() > until;
    end loop;
    if cardinality(firings) > 0 then
        perform batchwork_private.log_firings(firings);
    end if;
    return fired = slice or clock_timestamp() > until;
end $$;

-- The processes that have a one-off job to fire, by one index probe each.
create or replace view batchwork_private.processes_with_jobs as
with recursive next (job_name) as (
    select min(job_name) from batchwork.scheduled_jobs where next_at is not null and repeat is null
    union all
    select (
        select min(job_name) from batchwork.scheduled_jobs
        where next_at is not null and repeat is null and job_name > next.job_name)
    from next where job_name is not null
)
select job_name from next where job_name is not null;

-- Fires the oldest slice. If more is due, each process's most urgent jobs fire too, so that a backlog
-- holds up neither another queue nor a higher priority. True if there may be more. Without
-- enable_sort, the planner cannot find the oldest by reading all of the index by process.
create or replace function batchwork_private.fire_one_off_jobs(moment timestamptz) returns boolean
language plpgsql set enable_sort = off as $$
declare
    slice constant integer := 1000;
    due tid[] := array(
        select ctid from batchwork.scheduled_jobs where next_at <= moment and repeat is null
        order by next_at limit slice
        for no key update skip locked);
    has_backlog boolean := cardinality(due) = slice;
    paths text[];
    runs batchwork_private.new_run[];
begin
    if due = '{}' then
        return false;
    elsif has_backlog then
        paths := array(table batchwork_private.processes_with_jobs);
        due := due || array(
            select row_id from unnest(paths) path, lateral (
                select ctid as row_id from batchwork.scheduled_jobs
                where job_name = path collate "C" and next_at <= moment and repeat is null
                order by job_name, priority desc, next_at limit greatest(1, slice / 10 / cardinality(paths))
                for no key update skip locked) urgent);
    end if;
    with fired as (
        update batchwork.scheduled_jobs job set next_at = null, last_due_at = next_at where ctid = any(due)
        returning id, last_due_at, batchwork_private.run_of(job, last_due_at) as run
    )
    select array_agg(run order by last_due_at, id) into runs from fired;
    perform batchwork_private.create_runs(runs, 'scheduled');
    return has_backlog;
end $$;
