-- Cancel and resume.

-- Locks and returns a run that the caller may steer. Another role's run does not exist.
create or replace function batchwork_private.own_run(who batchwork_private.caller, wanted bigint)
returns batchwork_private.steps
language plpgsql as $$
begin
    if not exists (
        select from batchwork_private.steps
        where run_id = wanted and step_no = 0 and owner_id = any(batchwork_private.own_role_ids(who))
    ) then
        perform batchwork_private.fail('BW001', format('run %s does not exist, or is not yours', wanted));
    end if;
    return batchwork_private.lock_step(wanted, 0);
end $$;

create or replace function batchwork_private.cancel_run(wanted bigint, reason text) returns void
language plpgsql as $$
declare
    run batchwork_private.steps := batchwork_private.lock_step(wanted, 0);
begin
    if run.finished_at is null then
        perform batchwork_private.stop_subtree(run, 'canceled', reason);
    end if;
end $$;

create or replace function batchwork_private.cancel_for(who batchwork_private.caller, wanted bigint)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    run batchwork_private.steps := batchwork_private.own_run(who, wanted);
begin
    if run.finished_at is not null then
        perform batchwork_private.fail('BW005',
            format('run %s has already ended (%s), so it cannot be canceled', wanted, run.status));
    end if;
    perform batchwork_private.cancel_run(wanted, format('canceled by %s', who));
end $$;

create or replace function batchwork.cancel(run_id bigint) returns void
language sql as $$
    select batchwork_private.cancel_for(current_user, run_id)
$$;
comment on function batchwork.cancel is
    'Stops a pending or running run. Work in flight rolls back; finished steps and records stay.';

-- Copies a run's steps into a new run, marking those with nothing left to do.
create or replace function batchwork_private.copy_steps(run batchwork_private.steps, new_run_id bigint)
returns void
language sql as $$
    with judged as (
        select step.*,
            step.last_no = step.step_no and not step.done and (
                (step.result in ('success', 'warning')) is not true or exists (
                    select from batchwork_private.rejects
                    where run_id = step.run_id and step_no = step.step_no and record is not null)
            ) as is_left
        from batchwork_private.steps step where run_id = run.run_id and step_no >= 0
    )
    insert into batchwork_private.steps (
        run_id, step_no, parent_no, last_no, process_id, path, root, kind, owner_id, job_id, due_at,
        priority, request_type, time_zone, params, computed_params, condition_met, on_overlap,
        resumed_from, done)
    select new_run_id, step_no, parent_no, last_no,
        -- A process that was missing may have been created or restored since.
        coalesce(
            (select id from batchwork.processes where id = judged.process_id),
            (select id from batchwork.processes where path = judged.path)),
        path, root, kind, owner_id, job_id, due_at, priority, 'resume', time_zone, params, computed_params,
        condition_met, on_overlap, case when step_no = 0 then run.run_id end,
        (min(step_no) filter (where is_left) over (order by step_no desc) <= last_no) is not true
    from judged
$$;

create or replace function batchwork_private.resume_for(who batchwork_private.caller, wanted bigint)
returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    run batchwork_private.steps := batchwork_private.own_run(who, wanted);
    successor bigint := (select run_id from batchwork_private.steps where resumed_from = wanted);
    process batchwork.processes;
    problem text;
begin
    if run.finished_at is null then
        perform batchwork_private.fail('BW005',
            format('run %s is still %s, and only an ended run can be resumed', wanted, run.status));
    elsif successor is not null then
        perform batchwork_private.fail('BW005',
            format('run %s has already been resumed, as run %s', wanted, successor), 'Resume that one.');
    elsif run.outcome ? 'resumed' then
        perform batchwork_private.fail('BW005',
            format('run %s has already been resumed, by a run that is no longer in the log', wanted));
    elsif run.outcome ? 'pruned' then
        perform batchwork_private.fail('BW005', format('run %s is past keep_history, and is being removed', wanted));
    elsif run.request_type = 'test' then
        perform batchwork_private.fail('BW005', format('run %s is a test run, which leaves nothing to resume', wanted));
    end if;
    successor := nextval('batchwork_private.run_ids');
    perform batchwork_private.copy_steps(run, successor);
    perform batchwork_private.pass_on_records(wanted, successor);

    run := batchwork_private.lock_step(successor, 0);
    select * into process from batchwork.processes where id = run.process_id;
    problem := batchwork_private.start_problem(
        run, process, (select oid from batchwork_private.live_roles where id = run.owner_id));
    if problem is not null then
        perform batchwork_private.fail(case when problem like 'permission%' then '42501' else 'BW001' end,
            format('run %s cannot be resumed: %s', wanted, problem));
    elsif run.on_overlap <> 'allow' then
        update batchwork_private.steps
        set wake_at = 'infinity', message = 'waiting for the previous run of this job to end'
        where run_id = successor and step_no = 0;
        perform batchwork_private.release_next_run(run.job_id);
    else
        perform batchwork_private.make_ready(run, null);
    end if;
    return successor;
end $$;

create or replace function batchwork.resume(run_id bigint) returns bigint
language sql as $$
    select batchwork_private.resume_for(current_user, run_id)
$$;
comment on function batchwork.resume is
    'Starts a new run that does only what an ended run left undone. Returns its id.';

call batchwork_private.expose('cancel_for', 'resume_for');
