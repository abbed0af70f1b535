-- Lock names. A group that has one also reserves the names below it, all or none, so that two
-- groups can never each hold what the other waits for. Its steps then compete inside its scope.

create or replace function batchwork_private.lock_scope(step batchwork_private.steps, wanted text)
returns text
language sql stable as $$
    select coalesce((
        select format('%s/%s', holder.run_id, holder.step_no)
        from batchwork_private.held_locks held
        join batchwork_private.steps holder using (run_id, step_no)
        where held.run_id = step.run_id and held.name = wanted
            and step.step_no > holder.step_no and step.step_no <= holder.last_no
        order by holder.step_no desc limit 1
    ), '')
$$;

-- False if the step has been put to sleep until a name is free.
create or replace function batchwork_private.take_locks(
    step batchwork_private.steps, process batchwork.processes
) returns boolean
language plpgsql as $$
declare
    names text[];
    contested text;
    holder bigint;
begin
    -- A test run's steps share one transaction, so it reserves their names at the start.
    if process.lock_name is null and step.request_type <> 'test' then
        return true;
    end if;
    names := array(
        select distinct lock_name from batchwork_private.reach(process.id) where lock_name is not null);
    -- The advisory lock keeps two takers apart without making either wait.
    select name into contested from unnest(names) name
    where not pg_try_advisory_xact_lock(hashtext('batchwork lock name'), hashtext(name));
    if contested is null then
        select held.name, held.run_id into contested, holder
        from batchwork_private.held_locks held
        where held.name = any(names) and held.scope = batchwork_private.lock_scope(step, held.name)
            and (held.run_id, held.step_no) <> (step.run_id, step.step_no);
    end if;
    if contested is null then
        insert into batchwork_private.held_locks
        select name, batchwork_private.lock_scope(step, name), step.run_id, step.step_no
        from unnest(names) name
        on conflict do nothing;
        return true;
    end if;
    -- A release wakes the first in line. The pause only covers for a wake-up that went astray.
    perform batchwork_private.put_to_sleep(step, null,
        case when holder is null then interval '20 ms' else interval '2 seconds' end,
        format('waiting for lock "%s"', contested) || coalesce(', held by run ' || holder, ''));
    update batchwork_private.steps set awaited_lock = contested
    where run_id = step.run_id and step_no = step.step_no and holder is not null;
    return false;
end $$;

-- A cancelled step keeps its names until its work has really stopped.
create or replace function batchwork_private.release_locks(of_run bigint) returns void
language plpgsql as $$
declare
    freed record;
    waiter batchwork_private.steps;
begin
    for freed in
        delete from batchwork_private.held_locks held
        where held.run_id = of_run and (
            select holder.finished_at is not null and not exists (
                select from batchwork_private.workers
                where revoked is not null and of_run = any(run_ids)
                    and step_nos[1] between holder.step_no and holder.last_no)
            from batchwork_private.steps holder where holder.run_id = of_run and holder.step_no = held.step_no)
        returning held.name, held.scope
    loop
        select * into waiter from batchwork_private.steps
        where awaited_lock = freed.name and (freed.scope = ''
            or run_id = of_run and batchwork_private.lock_scope(steps, freed.name) = freed.scope)
        order by priority desc, run_id limit 1
        for no key update skip locked;
        if found then
            perform batchwork_private.make_ready(waiter, null);
        end if;
    end loop;
end $$;
