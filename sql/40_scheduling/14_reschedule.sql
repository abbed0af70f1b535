-- Undoes what a clock that was ahead did to recurring jobs.

-- The recurring jobs that fired, or were saved, at a time that is still more than a minute away.
create or replace function batchwork_private.jobs_ahead_of(moment timestamptz)
returns table (job_id bigint, owner text, seen_at timestamptz)
language sql stable as $$
    select job.id, job.owner, seen_at
    from batchwork_private.schedule_states state
    join batchwork.scheduled_jobs job on job.id = state.job_id,
        greatest(job.last_due_at, state.edited_at) seen_at
    where job.enabled and job.repeat is not null and seen_at > moment + interval '1 minute'
        and (state.problem is null or state.delayed_due_at is not null)
$$;

create or replace function batchwork_private.reschedule(who batchwork_private.caller, of_job bigint)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moment timestamptz := batchwork_private.clock();
    owners text[] := array(
        select name from batchwork_private.roles where id = any(batchwork_private.own_role_ids(who)));
    job batchwork.scheduled_jobs;
    state batchwork_private.schedule_states;
    plan record;
    changed integer := 0;
begin
    if of_job is not null
        and not exists (select from batchwork.scheduled_jobs where id = of_job and owner = any(owners))
    then
        perform batchwork_private.fail('BW001', format('job %s does not exist', of_job));
    end if;
    for job in
        select * from batchwork.scheduled_jobs
        where id = any(array(
            select job_id from batchwork_private.jobs_ahead_of(moment) ahead
            where ahead.owner = any(owners) and job_id = coalesce(of_job, job_id)))
        order by id for no key update
    loop
        state := batchwork_private.state_of(job.id);
        if job.last_due_at > moment then
            job.last_due_at := moment;
            state.early := '{}';
            state.last_position := null;
        end if;
        state.next_position := null;
        plan := batchwork_private.replan(null, job, state, moment);
        perform batchwork_private.save_state(plan.state);
        update batchwork.scheduled_jobs set last_due_at = job.last_due_at, next_at = (plan.job).next_at
        where id = job.id;
        perform batchwork_private.log_audit('reschedule', job.job_name, null,
            jsonb_build_object('id', job.id, 'next_at', job.next_at),
            jsonb_build_object('id', job.id, 'next_at', (plan.job).next_at));
        changed := changed + 1;
    end loop;
    perform batchwork_private.wake('batchwork_tick');
    return changed;
end $$;

create or replace function batchwork.reschedule(job_id bigint default null) returns integer
language plpgsql as $$
begin
    return batchwork_private.reschedule(current_user, job_id);
end $$;
comment on function batchwork.reschedule is
    'After the clock was ahead, lets that recurring job, or all of yours, go on from now. Returns how many needed it.';

call batchwork_private.expose('reschedule');
