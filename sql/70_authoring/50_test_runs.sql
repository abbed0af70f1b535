-- A test run is one claim on step 0, and one transaction that is never committed. Its worker asks
-- here for each next step on its own connection, so the log outlives the rollback. The steps
-- below are never left ready, so no other worker sees them.

create or replace function batchwork.test_run(path text, params jsonb default '{}') returns bigint
language sql as $$
    select batchwork_private.request_run(path, params, 'test')
$$;
comment on function batchwork.test_run is
    'Like submit, but the run''s work is rolled back. What cannot be rolled back is only validated.';

-- A test that was lost midway has left nothing but its log, and starts from the top.
create or replace function batchwork_private.reset_test(run batchwork_private.steps) returns void
language sql as $$
    delete from batchwork_private.rejects where run_id = run.run_id;
    delete from batchwork_private.batches where run_id = run.run_id;
    delete from batchwork_private.attempts where run_id = run.run_id and step_no > 0;
    update batchwork_private.steps
    set status = 'pending', result = null, action = null, attempts = 0, started_at = null, finished_at = null,
        message = null, params = '{}', items_total = null, items_done = null, items_failed = null
    where run_id = run.run_id and step_no > 0 and status <> 'pending';
$$;

-- Null unless it has started and not ended.
create or replace function batchwork_private.step_under_test(of_run bigint, number integer)
returns batchwork_private.steps
language sql stable as $$
    select * from batchwork_private.steps where run_id = of_run and step_no = number and status = 'running'
$$;

-- `told` is as from test_step, with the attempt's notes.
create or replace function batchwork_private.record_test_step(step batchwork_private.steps, told jsonb, notes jsonb)
returns void
language plpgsql as $$
declare
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
    rejection text;
    failure text;
    warning text;
begin
    perform batchwork_private.add_rejects(step.run_id, step.step_no, told -> 'rejects');
    if told ? 'items_total' then
        insert into batchwork_private.batches (run_id, step_no, total, done)
        values (step.run_id, step.step_no, (told ->> 'items_total')::bigint, (told ->> 'items_done')::bigint);
        rejection := batchwork_private.describe_rejects(step) ->> 'message';
    end if;
    failure := coalesce(notes ->> 'message', told ->> 'error', case when told -> 'stopped' = 'true' then rejection end);
    warning := coalesce(told ->> 'warning', rejection, notes ->> 'warning');
    perform batchwork_private.note_attempt(step, notes || jsonb_build_object('message', failure));

    if told -> 'met' = 'false' then
        perform batchwork_private.end_step(step, 'skipped', null, 'only_if was not true');
    elsif failure is null and step.last_no > step.step_no then
        update batchwork_private.steps set action = 'serial'
        where run_id = step.run_id and step_no = step.step_no and step_no > 0;
        perform batchwork_private.activate_children(step, process, step.step_no + 1, step.step_no + 1);
    else
        perform batchwork_private.end_step(step, 'finished',
            case when failure is not null then 'error' when warning is not null then 'warning' else 'success' end,
            nullif(concat_ws('; ', told ->> 'message', coalesce(failure, warning)), ''));
    end if;
end $$;

-- Starts the step that is next, after ending those that need no work. Null when none is left.
create or replace function batchwork_private.start_test_step(run batchwork_private.steps, after_no integer)
returns integer
language plpgsql as $$
declare
    owner oid := (select oid from batchwork_private.live_roles where id = run.owner_id);
    step batchwork_private.steps;
    process batchwork.processes;
    problem text;
begin
    loop
        select * into step from batchwork_private.steps
        where run_id = run.run_id and step_no > after_no and ready_at is not null order by step_no limit 1;
        exit when not found;
        after_no := step.step_no;
        select * into process from batchwork.processes where id = step.process_id;
        if not process.enabled then
            perform batchwork_private.end_step(step, 'skipped', null, 'disabled');
            continue;
        end if;
        problem := batchwork_private.start_problem(step, process, owner);
        update batchwork_private.steps
        set status = 'running', attempts = 1, started_at = batchwork_private.clock(), ready_at = null,
            runner = run.runner, backend_pid = run.backend_pid,
            params = coalesce(
                (select param_defaults from batchwork_private.compiled where process_id = process.id), '{}') || params
        where run_id = step.run_id and step_no = step.step_no
        returning * into step;
        if problem is null then
            return step.step_no;
        end if;
        perform batchwork_private.end_step(step, 'finished', 'error', problem);
    end loop;
    update batchwork_private.steps
    set message = concat_ws('; ', message, 'test run: its work was rolled back' || (
        select case when count(*) > 0 then format(', and %s of its steps only validated', count(*)) else '' end
        from batchwork_private.steps where run_id = run.run_id and step_no > 0 and message like 'only validated%'))
    where run_id = run.run_id and step_no = 0;
    return null;
end $$;

-- Records what became of a step, and returns the number of the next, or null at the end. A null
-- `number` begins the test, and step -1 is the computing of default_sql. The timeout is for a body
-- that has locked its own run.
create or replace function batchwork_private.advance_test(of_worker integer, number integer, told jsonb, notes jsonb)
returns integer
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '30s' as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
    run batchwork_private.steps := batchwork_private.lock_step(worker.run_ids[1], 0);
begin
    if (run.action = 'test' and run.claim_id = worker.claim_id and run.stopping is null) is not true then
        perform batchwork_private.refuse_stale_attempt();
    elsif number is null then
        perform batchwork_private.reset_test(run);
        return -1;
    elsif told ? 'computed' then
        update batchwork_private.steps
        set computed_params = nullif(told -> 'computed', '{}'),
            params = coalesce(told -> 'computed' -> process_id::text, '{}') || params
        where run_id = run.run_id and step_no = 0;
        return 0;
    end if;
    perform batchwork_private.record_test_step(
        batchwork_private.step_under_test(run.run_id, greatest(number, 0)), told, notes);
    return batchwork_private.start_test_step(run, greatest(number, 0));
end $$;

-- For the owner's session: the task of a step that advance_test has started.
create or replace function batchwork_private.enter_test_step(number integer) returns batchwork_private.task
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.step_under_test(
        (batchwork_private.current_step('test')).run_id, greatest(number, 0));
    judge batchwork.processes := batchwork_private.judging_group(step);
    task batchwork_private.task;
begin
    if step.run_id is null then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    task := batchwork_private.task_of(step);
    task.action := case when number < 0 then 'defaults' else 'execute' end;
    if (task.process).timeout is not null and number > 0 then
        perform set_config('statement_timeout',
            least(ceil(extract(epoch from (task.process).timeout) * 1000), 2147483647)::text, false);
    end if;
    if judge.lock_retries > 0 then
        perform set_config('lock_timeout', ceil(extract(epoch from judge.lock_timeout) * 1000)::text, false);
    end if;
    return task;
end $$;

call batchwork_private.expose('advance_test', 'enter_test_step');
