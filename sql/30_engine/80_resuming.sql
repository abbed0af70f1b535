-- A resume is a new run with an ended run's steps, of which those with nothing left to do are `done`.

create or replace function batchwork_private.copy_steps(run batchwork_private.steps, new_run_id bigint)
returns void
language sql as $$
    with classified as (
        select step.*, condition_met and batchwork_private.may_have_committed(step) as keeps_condition,
            step.last_no = step.step_no and not step.done and (
                (step.result in ('success', 'warning')) is not true or exists (
                    select from batchwork_private.rejects
                    where run_id = step.run_id and step_no = step.step_no and record is not null)
            ) as is_left
        from batchwork_private.steps step where run_id = run.run_id and about_no is null
    ), copied as (
        select *, (min(step_no) filter (where is_left) over (order by step_no desc) <= last_no) is not true as is_done
        from classified
    ), below as (
        insert into batchwork_private.steps (
            run_id, step_no, parent_no, last_no, process_id, path, kind, owner_id, job_id, due_at, priority,
            request_type, time_zone, params, condition_met, done, state, waits_for)
        select new_run_id, step_no, parent_no, last_no,
            -- A process that was missing may have been created or restored since.
            coalesce(
                (select id from batchwork.processes where id = copied.process_id),
                (select id from batchwork.processes where path = copied.path)),
            path, kind, owner_id, job_id, due_at, priority, 'resume', time_zone, params, keeps_condition, is_done,
            'blocked', 'turn'
        from copied where step_no > 0
    )
    update batchwork_private.steps step
    set (last_no, computed_params, condition_met, done, resumed_from) = (
        copied.last_no, copied.computed_params, copied.keeps_condition, copied.is_done, run.run_id)
    from copied where copied.step_no = 0 and step.run_id = new_run_id and step.step_no = 0
$$;

create or replace function batchwork_private.resume_for(who batchwork_private.caller, wanted bigint)
returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    run batchwork_private.steps := batchwork_private.own_run(who, wanted);
    successor bigint := (select run_id from batchwork_private.steps where resumed_from = wanted);
    owner oid := (select oid from batchwork_private.live_roles where id = run.owner_id);
    process batchwork.processes;
    refusal text;
    problem text;
begin
    if run.finished_at is null then
        perform batchwork_private.fail('BW005',
            format('run %s is still %s, and only an ended run can be resumed', wanted, run.status));
    elsif successor is not null then
        perform batchwork_private.fail('BW005',
            format('run %s has already been resumed, as run %s', wanted, successor), 'Resume that one.');
    elsif run.unresumable = 'resumed' then
        perform batchwork_private.fail('BW005',
            format('run %s has already been resumed, by a run that is no longer in the log', wanted));
    elsif run.unresumable = 'pruned' then
        perform batchwork_private.fail('BW005', format('run %s is past keep_history, and is being removed', wanted));
    elsif run.request_type = 'test' then
        perform batchwork_private.fail('BW005', format('run %s is a test run, which leaves nothing to resume', wanted));
    end if;
    select * into process from batchwork.processes where id = run.process_id or path = run.path
    order by id = run.process_id desc limit 1;
    refusal := case when owner is not null and process.id is not null then coalesce(
        batchwork_private.run_refusal(owner, process), batchwork_private.login_refusal(owner, process),
        batchwork_private.lock_refusal(process, false)) end;
    problem := coalesce(refusal, batchwork_private.start_problem(run, process, owner));
    if problem is not null then
        perform batchwork_private.fail(case when refusal is null then 'BW001' else '42501' end,
            format('run %s cannot be resumed: %s', wanted, problem));
    end if;

    successor := (batchwork_private.create_runs(array[(
        run.job_id, process.path, (select name from batchwork_private.roles where id = run.owner_id), run.due_at,
        run.priority, run.time_zone, run.params, run.on_overlap, null)::batchwork_private.new_run], 'resume'))[1];
    perform batchwork_private.copy_steps(run, successor);
    perform batchwork_private.pass_on_records(wanted, successor);
    -- With nothing left to do, it needs no particular worker and no lock.
    perform batchwork_private.enqueue_steps(array[(successor, 0)::batchwork_private.step_id])
    from batchwork_private.step_at(successor, 0) where done;
    perform batchwork_private.log_audit('resume', process.path, wanted, batchwork_private.audited_run(run),
        jsonb_build_object('run_id', successor));
    return successor;
end $$;

create or replace function batchwork.resume(run_id bigint) returns bigint
language sql as $$
    select batchwork_private.resume_for(current_user, run_id)
$$;
comment on function batchwork.resume is
    'Starts a new run that does only what an ended run left undone. Returns its id.';

call batchwork_private.expose('resume_for');
