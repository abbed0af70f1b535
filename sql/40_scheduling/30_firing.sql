-- Turns due times into runs.

-- Returns the last run's id.
create or replace function batchwork_private.create_runs(
    firings batchwork_private.firing[], requested text
) returns bigint
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    last_run_id bigint;
    dropped bigint[];
begin
    with created as (
        insert into batchwork_private.steps (
            run_id, owner_id, job_id, due_at, process_id, path, root, kind, needs, request_type, priority,
            time_zone, params, on_overlap, alert_at, status, finished_at, ready_at, wake_at, message)
        select nextval('batchwork_private.run_ids'), role.id, (job).id, firing.due_at, process.id,
            (job).job_name, compiled.root, process.kind, coalesce(compiled.needs, '*'), requested,
            (job).priority, (job).time_zone, (job).params,
            case when (job).repeat is not null then (job).on_overlap end,
            case when skipped_because is null then firing.due_at + (job).alert_after end,
            case when skipped_because is null then 'pending' else 'skipped' end,
            case when skipped_because is not null then moment end,
            case when skipped_because is null and not waits then firing.due_at end,
            case when skipped_because is null and waits then 'infinity'::timestamptz end,
            coalesce(skipped_because,
                case when waits then 'waiting for the previous run of this job to end' end)
        from unnest(firings) firing
        join batchwork_private.roles role on role.name = (job).owner
        left join batchwork.processes process on process.path = (job).job_name
        left join batchwork_private.compiled on compiled.process_id = process.id
        returning run_id, status
    )
    select max(run_id), array_agg(run_id) filter (where status = 'skipped') into last_run_id, dropped
    from created;
    if dropped is not null then
        perform batchwork_private.announce_dropped(dropped);
    end if;
    if last_run_id is not null then
        perform batchwork_private.wake('batchwork_work');
    end if;
    return last_run_id;
end $$;

-- Applies on_overlap to one job's firings.
create or replace function batchwork_private.avoid_overlap(
    job batchwork.scheduled_jobs, firings batchwork_private.firing[]
) returns batchwork_private.firing[]
language plpgsql as $$
declare
    unfinished integer;
    newest bigint;
    firing batchwork_private.firing;
    kept batchwork_private.firing[] := array[]::batchwork_private.firing[];
    reason constant text := 'skipped the firings from %s to %s: the previous run had not ended';
begin
    if job.on_overlap = 'allow' then
        return firings;
    end if;
    select count(*), max(run_id) into unfinished, newest from batchwork_private.steps
    where job_id = job.id and on_overlap is not null and finished_at is null;
    foreach firing in array firings loop
        if firing.skipped_because is not null then
            null;
        elsif unfinished < (case
            -- Whoever asks for all missed times wants none dropped while the job catches up.
            when job.on_missed = 'all' and (job.on_overlap = 'wait' or cardinality(firings) > 1) then 2000
            when job.on_overlap = 'wait' then 2
            else 1
        end) then
            firing.waits := unfinished > 0;
            unfinished := unfinished + 1;
        else
            update batchwork_private.steps
            set message = format(reason, due_at, firing.due_at), finished_at = batchwork_private.clock()
            where job_id = job.id and on_overlap is not null and status = 'skipped'
                and run_id > newest and message like 'skipped the firings%';
            continue when found;
            firing.skipped_because := format(reason, firing.due_at, firing.due_at);
        end if;
        kept := kept || firing;
    end loop;
    return kept;
end $$;

create or replace function batchwork_private.fire_one_offs(locked tid[]) returns void
language plpgsql as $$
declare
    firings batchwork_private.firing[];
begin
    with fired as (
        update batchwork.scheduled_jobs job set next_at = null, last_due_at = next_at
        where ctid = any(locked)
        returning id, last_due_at, (job, last_due_at, null, false)::batchwork_private.firing as firing
    )
    select array_agg(firing order by last_due_at, id) into firings from fired;
    if firings is not null then
        perform batchwork_private.create_runs(firings, 'scheduled');
    end if;
end $$;

-- Ordinary jobs (one-off, of priority 0) that are due, oldest first. Workers fire these straight
-- into their claims when they can, which saves each run a row version.
create or replace view batchwork_private.ordinary_due_jobs as
select ctid as row_id, job_name, owner, next_at from batchwork.scheduled_jobs
where next_at is not null and priority = 0 and repeat is null
order by next_at;

-- Fires a slice of what is due, small enough to let workers start soon. Returns how soon to call
-- again, or null if nothing is left.
create or replace function batchwork_private.fire_due_jobs(moment timestamptz) returns interval
language plpgsql as $$
declare
    slice constant integer := 1000;
    recurring_slice constant integer := 40;
    one_offs tid[] := array[]::tid[];
    job batchwork.scheduled_jobs;
    due record;
    recurring integer := 0;
    firings batchwork_private.firing[] := array[]::batchwork_private.firing[];
    workers_keep_up boolean;
begin
    for due in
        select ctid as row_id, special from batchwork.scheduled_jobs special
        where next_at <= moment and (priority <> 0 or repeat is not null) order by next_at limit slice
        for no key update skip locked
    loop
        job := due.special;
        if job.repeat is null then
            one_offs := one_offs || due.row_id;
        else
            firings := firings || batchwork_private.avoid_overlap(job, batchwork_private.fire_recurring(job, moment));
            recurring := recurring + 1;
            exit when recurring = recurring_slice;
        end if;
    end loop;
    if recurring > 0 then
        perform batchwork_private.create_runs(firings, 'scheduled');
    end if;

    select exists (
        select from batchwork.processes process
        join batchwork_private.compiled on compiled.process_id = process.id
        join batchwork_private.workers on batchwork_private.can_serve(serves, compiled.needs)
        where process.path = oldest.job_name and compiled.plain and compiled.param_types = '{}'
            and cardinality(run_ids) >= 16 and revoked is null)
    into workers_keep_up
    from (select job_name from batchwork_private.ordinary_due_jobs where next_at <= moment limit 1) oldest;
    if not workers_keep_up then
        one_offs := one_offs || array(
            select row_id from batchwork_private.ordinary_due_jobs where next_at <= moment limit slice
            for no key update skip locked);
    end if;
    if cardinality(one_offs) > 0 then
        perform batchwork_private.fire_one_offs(one_offs);
    end if;
    return case
        when recurring = recurring_slice or recurring + cardinality(one_offs) >= slice then interval '0'
        when workers_keep_up then interval '100 ms'
    end;
end $$;

-- Lets a job's waiting run start once those before it have ended.
create or replace function batchwork_private.release_next_run(of_job bigint) returns void
language plpgsql as $$
declare
    step batchwork_private.steps;
begin
    select * into step from batchwork_private.steps
    where step_no = 0 and wake_at = 'infinity' and run_id = (
        select min(run_id) from batchwork_private.steps
        where job_id = of_job and on_overlap is not null and finished_at is null)
    for no key update skip locked;
    if found then
        perform batchwork_private.make_ready(step, null);
    end if;
end $$;
