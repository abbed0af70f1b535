-- Which due times a recurring job owes.

-- A due time on its way to becoming a run.
create type batchwork_private.firing as (
    job batchwork.scheduled_jobs,
    due_at timestamptz,
    skipped_because text,
    waits boolean
);

-- A firing counts as missed if no runner was up for it, or none got to it within a minute.
create or replace function batchwork_private.was_missed(due_at timestamptz, moment timestamptz)
returns boolean
language sql stable as $$
    select due_at < greatest(moment - interval '1 minute', min(started_at) - interval '1 second')
    from batchwork_private.runners where not lost
$$;

-- What a recurring job owes at `moment`, by its on_missed. Moves the job's times on.
create or replace function batchwork_private.catch_up(
    inout job batchwork.scheduled_jobs, moment timestamptz, out firings batchwork_private.firing[]
)
language plpgsql as $$
declare
    cap constant integer := 1000;
    rule jsonb := batchwork_private.compile_rule(job.repeat, job.fired_at, job.time_zone);
    first_due timestamptz;
    dropped text;
begin
    firings := '{}';
    loop
        first_due := job.next_at;
        job.last_due_at := first_due;
        job.next_at := batchwork_private.due_time_from(job, rule, first_due);
        exit when job.on_missed <> 'all' or cardinality(firings) = cap;
        firings := firings || (job, first_due, null, false)::batchwork_private.firing;
        if (job.next_at <= moment) is not true then
            return;
        end if;
    end loop;
    if job.next_at <= moment then
        job.last_due_at := batchwork_private.last_time(
            rule, job.next_at, least(moment, job.until), job.calendar, job.on_holiday);
        job.next_at := batchwork_private.due_time_from(job, rule, job.last_due_at);
    end if;

    if job.on_missed = 'all' then
        dropped := format('catching up is capped at %s runs', cap);
    elsif job.on_missed = 'skip' and batchwork_private.was_missed(job.last_due_at, moment) then
        dropped := 'on_missed is skip';
    end if;
    if dropped is not null then
        firings := firings || (job, first_due, format('missed the firings from %s to %s: %s',
            first_due, job.last_due_at, dropped), false)::batchwork_private.firing;
        return;
    elsif first_due < job.last_due_at then
        firings := firings || (job, first_due, format('missed the firings from %s until %s, which runs',
            first_due, job.last_due_at), false)::batchwork_private.firing;
    end if;
    firings := firings || (job, job.last_due_at, null, false)::batchwork_private.firing;
end $$;

create or replace function batchwork_private.fire_recurring(job batchwork.scheduled_jobs, moment timestamptz)
returns batchwork_private.firing[]
language plpgsql as $$
declare
    owed record;
    firings batchwork_private.firing[];
begin
    -- Nothing writes inside this block, so it takes no subtransaction id.
    begin
        select * into owed from batchwork_private.catch_up(job, moment);
        job := owed.job;
        firings := owed.firings;
    exception when others then
        firings := array[(job, job.next_at, 'the job has stopped: ' || sqlerrm, false)::batchwork_private.firing];
        job.next_at := null;
    end;
    update batchwork.scheduled_jobs
    set last_due_at = job.last_due_at,
        -- A dropped owner's job leaves one run that says so, and stops.
        next_at = (select job.next_at from batchwork_private.roles where name = job.owner and role is not null)
    where id = job.id;
    return firings;
end $$;
