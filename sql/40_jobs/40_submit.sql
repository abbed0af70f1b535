-- Fires a job that its owner has just saved, without waiting for a runner.
create or replace function batchwork_private.fire_now(
    who batchwork_private.caller, job_id bigint, requested text
) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    job batchwork.scheduled_jobs;
    process batchwork.processes;
    missing text;
begin
    update batchwork.scheduled_jobs set next_at = null, last_due_at = next_at
    where id = job_id and owner = who::text collate "default" and next_at is not null and repeat is null
        and requested in ('manual', 'test')
    returning * into job;
    if not found then
        perform batchwork_private.fail('BW001', format('job %s is not yours to fire', job_id));
    end if;
    select * into process from batchwork.processes where path = job.job_name;
    select name into missing
    from batchwork_private.declared_parameters(process)
    where coalesce(job.params -> name, 'null') = 'null'
    group by name
    having bool_or(required) and count(coalesce(default_value, default_sql)) = 0
        and not exists (
            select from batchwork_private.reach(process.id)
            where kind = 'call' and options -> 'params' ? name)
    limit 1;
    if found then
        perform batchwork_private.fail('BW003',
            format('process "%s" needs a value for parameter "%s"', job.job_name, missing));
    end if;
    return batchwork_private.create_runs(
        array[(job, job.last_due_at, null, false)::batchwork_private.firing], requested);
end $$;

create or replace function batchwork_private.request_run(target text, given jsonb, requested text)
returns bigint
language plpgsql as $$
declare
    job_id bigint;
    submitting text := pg_catalog.set_config('batchwork.submitting', 'true', true);
begin
    if pg_catalog.jsonb_typeof(given) <> 'object' then
        perform batchwork_private.fail('BW003', 'params must be a JSON object', 'Write {"name": value}.');
    end if;
    insert into batchwork.scheduled_jobs (job_name, params) values (target, coalesce(given, '{}'))
    returning id into job_id;
    submitting := pg_catalog.set_config('batchwork.submitting', 'false', true);
    return batchwork_private.fire_now(current_user, job_id, requested);
end $$;

create or replace function batchwork.submit(path text, params jsonb default '{}') returns bigint
language sql as $$
    select batchwork_private.request_run(path, params, 'manual')
$$;
comment on function batchwork.submit is 'Runs a process now, as the caller. Returns the run''s id.';

-- Deleting a job withdraws its runs that have not started.
create or replace function batchwork_private.withdraw_runs() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.cancel_run(run_id, 'its job was deleted')
    from (
        select run_id from batchwork_private.waiting_steps
        where step_no = 0 and attempts = 0 and request_type <> 'resume'
            and job_id in (select id from deleted)
        order by run_id desc
    ) waiting;
    return null;
end $$;

create or replace trigger withdraw_runs after delete on batchwork.scheduled_jobs
referencing old table as deleted
for each statement when (not batchwork_private.in_maintenance())
execute function batchwork_private.withdraw_runs();
