-- Removing history on request.

-- Runs that a worker still holds. One that has ended is let go within moments.
create or replace view batchwork_private.held_runs as
select unnest(run_ids) as run_id from batchwork_private.claims;

-- Removes those of these runs that are over, reports included, and that nobody is working on.
-- Returns how many.
create or replace function batchwork_private.forget_ended(candidates bigint[], is_audited boolean default false)
returns integer
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    ended bigint[] := array(
        select run_id from batchwork_private.steps
        where run_id = any(candidates) and step_no = 0 and finished_at is not null
        for update skip locked);
begin
    ended := array(
        select unnest(ended)
        except select run_id from batchwork_private.held_runs
        except select run_id from batchwork_private.steps where run_id = any(ended) and finished_at is null);
    if is_audited then
        perform batchwork_private.log_audit('clear', path, case when count(*) = 1 then min(run_id) end,
            jsonb_build_object('runs', count(*), 'first_run_id', min(run_id), 'last_run_id', max(run_id),
                'started_by', array_agg(distinct role.name), 'errors', count(*) filter (where result = 'error')), null)
        from batchwork_private.steps join batchwork_private.roles role on role.id = owner_id
        where run_id = any(ended) and step_no = 0 group by path;
    end if;
    if ended <> '{}' then
        perform batchwork_private.forget_runs(ended);
    end if;
    return cardinality(ended);
end $$;

-- So that a run can be cleared right after it was canceled, or seen to finish.
create or replace function batchwork_private.await_release(only_run bigint) returns void
language plpgsql as $$
declare
    held bigint[] := array(
        select run_id from batchwork_private.held_runs join batchwork_private.steps using (run_id)
        where step_no = 0 and finished_at is not null and run_id = coalesce(only_run, run_id));
begin
    for look in 1 .. 150 loop
        exit when not exists (select from batchwork_private.held_runs where run_id = any(held));
        perform pg_sleep(0.02);
    end loop;
end $$;

-- Whether an ended run is within its process's own keep_history.
create or replace function batchwork_private.is_kept(run batchwork_private.steps) returns boolean
language sql as $$
    select own is not null and run.finished_at > batchwork_private.kept_since(batchwork_private.clock(), own)
    from batchwork.settings, batchwork_private.own_keep_history(run.process_id, keep_history) own
$$;

create or replace function batchwork_private.clear_for(who batchwork_private.caller, wanted bigint)
returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    owners integer[] := batchwork_private.own_role_ids(who);
    is_admin boolean := batchwork_private.is_admin(who);
    run batchwork_private.steps;
    slice bigint[] := array[0::bigint];
    cleared bigint := 0;
begin
    perform batchwork_private.await_release(wanted);
    if wanted is not null then
        run := batchwork_private.own_run(who, wanted);
        if run.finished_at is null then
            perform batchwork_private.fail('BW005',
                format('run %s is still %s, and only an ended run can be cleared', wanted, run.status),
                'Cancel it first.');
        elsif not is_admin and batchwork_private.is_kept(run) then
            perform batchwork_private.fail('42501', format(
                'permission denied: run %s is within the keep_history of "%s", so only an administrator may clear it',
                wanted, run.path));
        elsif batchwork_private.forget_ended(array[wanted], is_audited => true) = 0 then
            perform batchwork_private.fail('BW005',
                format('run %s has ended, but a runner has yet to wind it up', wanted),
                'Try again once a runner is up.');
        end if;
        return 1::bigint;
    end if;
    loop
        slice := array(
            select run_id from batchwork_private.steps step
            where run_id > slice[cardinality(slice)] and step_no = 0 and finished_at is not null
                and owner_id = any(owners) and (is_admin or not batchwork_private.is_kept(step))
            order by run_id limit 5000);
        exit when slice = '{}';
        cleared := cleared + batchwork_private.forget_ended(slice, is_audited => true);
    end loop;
    return cleared;
end $$;

create or replace function batchwork.clear_finished(run_id bigint default null) returns bigint
language sql as $$
    select batchwork_private.clear_for(current_user, run_id)
$$;
comment on function batchwork.clear_finished is
    'Removes one ended run, or all of the caller''s, and returns how many. Within a process''s own keep_history, '
    'only an administrator can.';

call batchwork_private.expose('clear_for');
