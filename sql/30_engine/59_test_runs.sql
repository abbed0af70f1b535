-- A test run is one claim and one transaction, which is never committed. The claim moves from step
-- to step, by the same transitions as any run. They happen on the worker's admin connection, so the
-- log outlives the rollback, and in one transaction, so no other worker sees a step ready.

-- Applies the result of the claim's step, and claims the next. Null at the end of the run.
create or replace function batchwork_private.advance_test_claim(
    claim batchwork_private.claims, runner_name text, failed boolean, details jsonb, notes jsonb, rows bigint
) returns batchwork_private.segment[]
language plpgsql as $$
declare
    step batchwork_private.steps := batchwork_private.lock_step(claim.run_ids[1], claim.step_nos[1]);
    failure jsonb;
begin
    if step.claim_id is distinct from claim.id or step.stopping is not null then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    perform batchwork_private.add_rejects(step.run_id, step.step_no, details -> 'rejects');
    if details ? 'items_total' then
        insert into batchwork_private.batches (run_id, step_no, total, done)
        values (step.run_id, step.step_no, (details ->> 'items_total')::bigint, (details ->> 'items_done')::bigint);
        failure := case when not failed then batchwork_private.batch_failure(step) end;
        if failed or failure ? 'is_unproven' then
            perform batchwork_private.resolve_suspects(step, false);
        end if;
        details := details || jsonb_strip_nulls(jsonb_build_object('error', failure -> 'message',
            'sqlstate', failure -> 'sqlstate', 'warning', batchwork_private.describe_rejects(step) -> 'message'));
    end if;
    insert into batchwork_private.results (claim_id, index, row_count, outcome, details, notes)
    values (claim.id, 1, rows, case when failed then 'failed' else 'succeeded' end, details - 'rejects', notes);
    perform batchwork_private.apply_results(claim, 1, 1);
    delete from batchwork_private.results where claim_id = claim.id;
    return batchwork_private.next_test_step(claim, runner_name, step.run_id, step.step_no);
end $$;

create or replace function batchwork_private.next_test_step(
    claim batchwork_private.claims, runner_name text, of_run bigint, first_no integer
) returns batchwork_private.segment[]
language plpgsql as $$
declare
    next record;
    started record;
begin
    loop
        -- Not `state = 'ready'`, which would let the planner read the whole queue.
        select ctid as row_id, step_no into next from batchwork_private.steps
        where run_id = of_run and step_no >= first_no and state not in ('blocked', 'claimed', 'ended')
        order by step_no limit 1 for no key update;
        exit when not found;
        first_no := next.step_no;
        started := batchwork_private.start_steps(array[next.row_id], runner_name, claim);
        if started.segments is not null then
            update batchwork_private.claims set step_nos = array[first_no] where id = claim.id;
            return started.segments;
        end if;
    end loop;
    perform batchwork_private.reword_run(of_run, concat_ws('; ', message, 'test run: its work was rolled back' || (
        select case when count(*) > 0 then format(', and %s of its steps only validated', count(*)) else '' end
        from batchwork_private.steps where run_id = of_run and step_no > 0 and cause = 'only validated')))
    from batchwork_private.step_at(of_run, 0);
    return null;
end $$;

-- A test that was lost midway has left nothing but its log, and starts from the top. False if it
-- was being stopped anyway.
create or replace function batchwork_private.restart_test(claim batchwork_private.claims) returns boolean
language plpgsql as $$
declare
    run batchwork_private.steps := batchwork_private.step_at(claim.run_ids[1], 0);
begin
    if run.state = 'ended' or run.stopping is not null then
        return false;
    end if;
    delete from batchwork_private.rejects where run_id = run.run_id;
    delete from batchwork_private.batches where run_id = run.run_id;
    delete from batchwork_private.attempts where run_id = run.run_id and step_no > 0;
    delete from batchwork_private.steps where run_id = run.run_id and step_no > 0;
    update batchwork_private.steps set last_no = 0, condition_met = false, action = 'test'
    where run_id = run.run_id and step_no = 0 returning * into run;
    perform batchwork_private.lose_attempt(run, lost_because, revoked <> 'shutdown')
    from batchwork_private.workers where id = claim.worker_id;
    return true;
end $$;
