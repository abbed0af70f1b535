-- Claims of many plain steps at once. They are all runs, or all steps of one run, so that two
-- arrays name them exactly.

-- The processes whose steps can share a claim for one need and owner.
create or replace function batchwork_private.plain_processes(need text, owner oid)
returns table (
    id integer, path text, kind text, handler text, root text, typed boolean, param_defaults jsonb,
    required_params text[])
language sql stable as $$
    select process.id, process.path, process.kind, case when process.kind = 'python' then process.body end,
        compiled.root, compiled.param_types <> '{}', compiled.param_defaults, compiled.required_params
    from batchwork.processes process
    join batchwork_private.compiled on compiled.process_id = process.id
    where compiled.plain and compiled.needs = need
        and batchwork_private.refusal(owner, process.path, process.editors) is null
$$;

create or replace function batchwork_private.hand_out_plain(
    worker batchwork_private.workers, kind text, handler text, params json, typed boolean
) returns json
language plpgsql as $$
begin
    if worker.run_ids is null then
        return null;
    end if;
    worker.action := 'plain';
    perform batchwork_private.record_claim(worker);
    return json_build_object(
        'id', worker.claim_id, 'owner', worker.owner_id, 'action', 'execute', 'kind', kind,
        'runs', worker.run_ids, 'steps', worker.step_nos, 'handler', handler, 'params', params, 'typed', typed);
end $$;

-- Starts and claims those of the locked steps that are plain and permitted, if the first is.
create or replace function batchwork_private.claim_plain(
    worker batchwork_private.workers, need text, runner_name text,
    locked_runs bigint[], locked_steps integer[], process_ids integer[]
) returns json
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    permitted record;
    params json;
begin
    select array_agg(id) as ids, min(kind) as kind, min(handler) as handler, bool_or(typed) as typed,
        jsonb_object_agg(id, param_defaults) filter (where typed) as defaults,
        jsonb_object_agg(id, required_params) filter (where typed) as required
    into permitted
    from batchwork_private.plain_processes(need, worker.owner_role) where id = any(process_ids);
    if (process_ids[1] = any(permitted.ids)) is not true then
        return null;
    end if;

    with claimed as (
        update batchwork_private.steps step
        set status = 'running', action = 'execute', attempts = 1, started_at = moment, ready_at = null,
            claim_id = worker.claim_id, runner = runner_name, backend_pid = worker.owner_pids[1], message = null,
            params = coalesce(permitted.defaults -> process_id::text || step.params, step.params)
        where run_id = any(locked_runs) and step_no = any(locked_steps) and process_id = any(permitted.ids)
            and step_no between locked_steps[1] and locked_steps[cardinality(locked_steps)]
            and (not permitted.typed or not exists (
                select from jsonb_array_elements_text(permitted.required -> process_id::text) name
                where coalesce(step.params -> name, permitted.defaults -> process_id::text -> name, 'null') = 'null'))
        returning run_id, step_no, due_at, step.params, param_types, on_overlap
    )
    select array_agg(run_id), array_agg(step_no), bool_and(step_no = 0 and on_overlap is null),
        json_agg(claimed.params) filter (where permitted.kind = 'python'), permitted.typed or count(param_types) > 0
    into worker.run_ids, worker.step_nos, worker.self_contained, params, permitted.typed
    from (select * from claimed order by due_at, run_id, step_no) claimed;
    return batchwork_private.hand_out_plain(worker, permitted.kind, permitted.handler, params, permitted.typed);
end $$;

-- Fires the oldest ordinary jobs. Those that are plain and permitted become runs that have already
-- started, in this claim, and the others join their queues. Returns as claim_from does.
-- Starting at `oldest` spares a second walk over the dead rows that an old snapshot keeps.
create or replace function batchwork_private.claim_due_jobs(
    worker batchwork_private.workers, runner_name text, need text, most integer, oldest timestamptz
) returns json
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    owner_name text := (select name from batchwork_private.roles where id = worker.owner_id);
    locked record;
    permitted record;
    params json;
begin
    select array_agg(row_id) as row_ids, array_agg(distinct job_name) as paths into locked
    from (
        select * from batchwork_private.ordinary_due_jobs where next_at between oldest and moment limit most
        for no key update skip locked
    ) due;
    if locked.row_ids is null then
        return null;
    end if;
    select array_agg(id) as ids, array_agg(path) as paths, array_agg(root) as roots, min(kind) as kind,
        min(handler) as handler
    into permitted
    from batchwork_private.plain_processes(need, worker.owner_role) where path = any(locked.paths) and not typed;

    with fired as (
        update batchwork.scheduled_jobs job set next_at = null, last_due_at = next_at
        where ctid = any(locked.row_ids) and job.owner = owner_name and job_name = any(permitted.paths)
            and worker.owner_role is not null
        returning id, last_due_at, job_name, time_zone, job.params, alert_after,
            array_position(permitted.paths, job_name) as process_no
    ), started as (
        insert into batchwork_private.steps (
            run_id, owner_id, job_id, due_at, process_id, path, root, kind, needs, request_type, priority,
            time_zone, params, alert_at, status, action, attempts, started_at, claim_id, runner, backend_pid)
        select nextval('batchwork_private.run_ids'), worker.owner_id, id, last_due_at,
            permitted.ids[process_no], job_name, permitted.roots[process_no], permitted.kind, need, 'scheduled', 0,
            time_zone, fired.params, last_due_at + alert_after, 'running', 'execute', 1, moment,
            worker.claim_id, runner_name, worker.owner_pids[1]
        from fired order by last_due_at, id
        returning run_id, steps.params
    )
    select array_agg(run_id), array_agg(0), true, json_agg(started.params) filter (where permitted.kind = 'python')
    into worker.run_ids, worker.step_nos, worker.self_contained, params
    from started;
    if cardinality(worker.run_ids) is distinct from cardinality(locked.row_ids) then
        perform batchwork_private.fire_one_offs(locked.row_ids);
    end if;
    return coalesce(
        batchwork_private.hand_out_plain(worker, permitted.kind, permitted.handler, params, false),
        '{"again": true}');
end $$;
