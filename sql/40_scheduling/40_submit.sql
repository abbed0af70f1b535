-- Saves a job that has already fired, and its run. `declared` is as from admit.
create or replace function batchwork_private.start_run(
    who batchwork_private.caller, target text, given jsonb, is_test boolean,
    out run_id bigint, out declared jsonb
)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
set enable_hashjoin = off set enable_mergejoin = off as $$
declare
    moment timestamptz := batchwork_private.clock();
    job batchwork.scheduled_jobs;
    was_maintaining boolean;
begin
    declared := batchwork_private.admit(who, target, who, true);
    if jsonb_typeof(given) <> 'object' then
        perform batchwork_private.fail('BW003', 'params must be a JSON object', 'Write {"name": value}.');
    end if;
    was_maintaining := batchwork_private.set_maintenance(true);
    insert into batchwork.scheduled_jobs (job_name, params, owner, fired_at, last_due_at, next_at)
    values (target, coalesce(given, '{}'), who, moment, moment, null)
    returning * into job;
    was_maintaining := batchwork_private.set_maintenance(was_maintaining);
    run_id := (batchwork_private.create_runs(
        array[batchwork_private.run_of(job, moment)], case when is_test then 'test' else 'manual' end))[1];
end $$;

create or replace function batchwork_private.request_run(target text, given jsonb, requested text)
returns bigint
language plpgsql set plan_cache_mode = force_generic_plan as $$
declare
    started record := batchwork_private.start_run(current_user, target, given, requested = 'test');
begin
    if started.declared is not null then
        perform batchwork_private.check_params(target, started.declared, array[given]);
        perform batchwork_private.fail('BW003',
            pg_catalog.format('process "%s" needs a value for parameter "%s"', target, name))
        from pg_catalog.jsonb_array_elements_text(nullif(started.declared -> 'required', 'null')) name
        where coalesce(given -> name, 'null') = 'null';
    end if;
    return started.run_id;
end $$;

create or replace function batchwork.submit(path text, params jsonb default '{}') returns bigint
language plpgsql as $$
begin
    return batchwork_private.request_run(path, params, 'manual');
end $$;
comment on function batchwork.submit is 'Runs a process now, as the caller. Returns the run''s id.';

create or replace function batchwork.test_run(path text, params jsonb default '{}') returns bigint
language sql as $$
    select batchwork_private.request_run(path, params, 'test')
$$;
comment on function batchwork.test_run is
    'Like submit, but the run''s work is rolled back. What cannot be rolled back is only validated.';

-- Deleting a job withdraws its runs that have not started.
create or replace function batchwork_private.withdraw_runs() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.cancel_run(run_id, 'its job was deleted')
    from (
        select run_id from batchwork_private.waiting_steps
        where step_no = 0 and attempts = 0 and request_type <> 'resume'
            and job_id in (select id from deleted)
        order by run_id
    ) waiting;
    return null;
end $$;

create or replace trigger withdraw_runs after delete on batchwork.scheduled_jobs
referencing old table as deleted
for each statement when (not batchwork_private.in_maintenance())
execute function batchwork_private.withdraw_runs();

call batchwork_private.expose('request_run', 'start_run');
