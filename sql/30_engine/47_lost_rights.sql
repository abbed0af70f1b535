-- Rights are checked when a step starts. This stops a step that has lost one since.

-- Looks at the steps that a runner's workers are long in, and at those that keep others waiting for a
-- lock name. A run that is locked is left for the next call.
create or replace function batchwork_private.enforce_rights(of_runner integer) returns void
language plpgsql set lock_timeout = '10ms' as $$
declare
    refused record;
    step batchwork_private.steps;
begin
    for refused in
        select * from (
            select run_id, step_no, batchwork_private.missing_right(owner_role, process.path) as problem
            from batchwork_private.claims,
                batchwork_private.step_at(run_ids[only_index], step_nos[only_index]) claimed
            join batchwork.processes process on process.id = claimed.process_id
            where worker_id = any(array(select id from batchwork_private.workers where runner_id = of_runner))
                and not revoked
            union
            select held.run_id, held.step_no, batchwork_private.lock_refusal(process, holder.request_type = 'test')
            from batchwork_private.held_locks held, batchwork_private.step_at(held.run_id, held.step_no) holder
            join batchwork.processes process on process.id = holder.process_id
            where exists (select from batchwork_private.edits) and held.name is not null and exists (
                select from batchwork_private.steps where lock_key = held.key and owner_id <> holder.owner_id)
        ) checked
        where problem is not null
    loop
        begin
            step := batchwork_private.lock_step(refused.run_id, refused.step_no);
            -- An undo goes on, since it takes the work back.
            if step.finished_at is null and step.stopping is null and step.attempts > 0 then
                perform batchwork_private.fail_step(step, '42501', refused.problem);
            end if;
        exception when lock_not_available or deadlock_detected then
            null;
        end;
    end loop;
end $$;
