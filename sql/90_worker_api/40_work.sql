-- What an owner's session calls while it works. Every call names its claim, and is accepted only
-- from the backend that the claim's worker opened for that owner.

create or replace function batchwork_private.refuse_stale_attempt() returns void
language sql as $$
    select batchwork_private.fail('BW007', 'this attempt is no longer wanted',
        'Its run was canceled, timed out or handed to another worker.')
$$;

-- The claims that this backend may work on.
create or replace view batchwork_private.held_claims as
select * from batchwork_private.workers
where revoked is null and pg_backend_pid() = any(owner_pids) and owner_role = batchwork_private.role_oid(session_user);

create or replace function batchwork_private.claim_holder(claim bigint) returns batchwork_private.workers
language plpgsql stable as $$
declare
    worker batchwork_private.workers;
begin
    select * into worker from batchwork_private.held_claims where id = (claim >> 32)::integer and claim_id = claim;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return worker;
end $$;

create or replace function batchwork_private.claimed_step(claim bigint, of_run bigint, number integer)
returns batchwork_private.steps
language plpgsql stable as $$
declare
    worker batchwork_private.workers := batchwork_private.claim_holder(claim);
    step batchwork_private.steps;
begin
    select * into step from batchwork_private.steps
    where run_id = of_run and step_no = number and finished_at is null
        and of_run = any(worker.run_ids) and number = any(worker.step_nos);
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return step;
end $$;

-- The step that this session has entered. Raises in any other session.
create or replace function batchwork_private.current_step(expected_action text default null)
returns batchwork_private.steps
language plpgsql stable as $$
declare
    entered bigint[] := nullif(current_setting('batchwork.step', true), '')::bigint[];
    step batchwork_private.steps := batchwork_private.claimed_step(entered[1], entered[2], entered[3]::integer);
begin
    if step.action <> expected_action then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return step;
end $$;

-- An edit may land between the check at the step's start and the moment that its text is read.
create or replace function batchwork_private.require_approved(
    step batchwork_private.steps, process batchwork.processes
) returns void
language plpgsql stable as $$
begin
    perform batchwork_private.fail('42501', problem)
    from batchwork_private.start_problem(
        step, process, (select oid from batchwork_private.live_roles where id = step.owner_id)) problem
    where problem is not null;
end $$;

-- What a step needs from its definition, with the parameters that its process knows.
create or replace function batchwork_private.task_of(step batchwork_private.steps)
returns batchwork_private.task
language plpgsql stable as $$
declare
    task batchwork_private.task;
    found_row record;
begin
    select process, compiled.code, compiled.outside_transaction, compiled.param_types into found_row
    from batchwork.processes process
    join batchwork_private.compiled on compiled.process_id = process.id
    where process.id = step.process_id;
    task := (step.run_id, step.step_no, step.action, found_row.process, found_row.code,
        found_row.outside_transaction, step.params, coalesce(step.param_types, '{}'));
    if step.step_no < 0 then  -- renders a report, and has no process
        return task;
    elsif (task.process).editors is distinct from '{}' then
        perform batchwork_private.require_approved(step, task.process);
    end if;
    if step.action = 'undo' and step.kind = 'sql' then
        task.code := (batchwork_private.compile_body((task.process).undo)).code;
    end if;
    if found_row.param_types <> '{}' and step.last_no = step.step_no then
        task.param_types := found_row.param_types;
        task.params := (
            select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(step.params)
            where task.param_types ? key);
    else
        task.param_types := task.param_types || found_row.param_types;
    end if;
    return task;
end $$;

-- Sets the session up for a step. The settings last until the session is reset.
create or replace function batchwork_private.enter_step(claim bigint, of_run bigint, number integer)
returns batchwork_private.task
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.claimed_step(claim, of_run, number);
    judge batchwork.processes;
begin
    perform set_config('batchwork.step', array[claim, of_run, number]::text, false),
        set_config('batchwork.due_at', to_json(step.due_at) #>> '{}', false),
        set_config('TimeZone', step.time_zone, false);
    if step.parent_no is not null then
        judge := batchwork_private.judging_group(step);
        if judge.lock_retries > 0 then
            perform set_config('lock_timeout', ceil(extract(epoch from judge.lock_timeout) * 1000)::text, false);
        end if;
    end if;
    return batchwork_private.task_of(step);
end $$;

create or replace function batchwork.run_id() returns bigint
language sql stable parallel safe
return (nullif(current_setting('batchwork.step', true), '')::bigint[])[2];
comment on function batchwork.run_id is 'Inside a body, at any depth: the id of its run. Else null.';

create or replace function batchwork.due_at() returns timestamptz
language sql stable parallel safe
return nullif(current_setting('batchwork.due_at', true), '')::timestamptz;
comment on function batchwork.due_at is 'Inside a body, at any depth: when its run was due. Else null.';

-- The fence for a commit in the middle of a step.
create or replace function batchwork_private.hold_claim(claim bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform from batchwork_private.held_claims where id = (claim >> 32)::integer and claim_id = claim for share;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
end $$;

-- Ends claimed steps well. The condition on claim_id is the fence. Returns how many it ended.
-- A claim's step numbers ascend. Statistics say that nearly all are 0, so without the range the
-- planner would read a whole group for each of its steps.
create or replace function batchwork_private.complete_steps(
    claim bigint, of_runs bigint[], numbers integer[], told jsonb
) returns integer
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    warning text := left(told ->> 'warning', 10000);
    remark text := coalesce(warning, left(told ->> 'message', 10000));
    -- Steps that share a claim do not all start when it does.
    began timestamptz := moment - (told ->> 'seconds')::float8 * interval '1 second';
    total bigint := (told ->> 'items_total')::bigint;
    items bigint := (told ->> 'items_done')::bigint;
    failed bigint := (told ->> 'items_failed')::bigint;
    ended integer;
begin
    update batchwork_private.steps
    set status = 'finished', result = case when warning is null then 'success' else 'warning' end,
        message = case when outside_transaction then concat_ws('; ', remark, 'ran outside a transaction')
            else remark end,
        started_at = greatest(started_at, began), finished_at = moment,
        items_total = total, items_done = items, items_failed = failed,
        claim_id = null, action = null, deadline = null, alert_at = null
    where run_id = any(of_runs) and step_no = any(numbers) and claim_id = claim
        and step_no between numbers[1] and numbers[cardinality(numbers)]
        and action = 'execute' and stopping is null and outcome is null;
    get diagnostics ended = row_count;
    return ended;
end $$;

-- For steps that wrote nothing and have nothing to say.
create or replace function batchwork_private.finish_quietly(claim bigint, of_runs bigint[], numbers integer[])
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.claim_holder(claim);
    perform batchwork_private.complete_steps(claim, of_runs, numbers, '{}');
end $$;

-- The last call of a step's transaction. It writes only the step's own row, which nobody else
-- does meanwhile, so it works at any isolation level.
create or replace function batchwork_private.finish_action(
    claim bigint, of_run bigint, number integer, told jsonb, notes jsonb
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    worker batchwork_private.workers := batchwork_private.claim_holder(claim);
begin
    if notes <> '{}' then
        perform batchwork_private.note_attempt(batchwork_private.claimed_step(claim, of_run, number), notes);
    end if;
    if worker.action in ('plain', 'execute') and not told ?| '{error,again}' then
        if batchwork_private.complete_steps(claim, array[of_run], array[number], told) = 1 then
            if worker.action = 'execute' then
                perform batchwork_private.announce_end(of_run, number);
            end if;
            return;
        end if;
    else
        update batchwork_private.steps set outcome = told
        where run_id = of_run and step_no = number and claim_id = claim and stopping is null
            and outcome is null;
        if found then
            return;
        end if;
    end if;
    perform batchwork_private.refuse_stale_attempt();
end $$;

call batchwork_private.expose('enter_step', 'hold_claim', 'finish_action', 'finish_quietly');
