-- The log views read the private tables with the caller's rights, under row security. Unlike a
-- barrier view, that leaves the planner free to answer a page from an index.

create or replace view batchwork_private.own_roles with (security_barrier) as
select known.id, coalesce(live.name::text, known.name) as name
from batchwork_private.roles known
left join batchwork_private.live_roles live using (id)
where known.id = any((select batchwork_private.own_role_ids(current_user))::integer[])
    or (select batchwork_private.has_permit(current_user, 'view'));

create or replace function batchwork_private.may_see(
    who batchwork_private.caller, privilege text, step batchwork_private.steps
) returns boolean
language plpgsql stable as $$
begin
    if step.owner_id = any(batchwork_private.own_role_ids(who)) then
        return true;
    end if;
    return exists (select from batchwork_private.watched_ids(who, privilege, array[step.process_id]));
end $$;

-- A running step's total, done and failed, including records that have not committed yet.
create or replace function batchwork_private.live_counts(
    who batchwork_private.caller, of_run bigint, first_no integer, final_no integer
) returns bigint[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return (
        select array[counts.total, counts.done + (
            select sum(uncommitted)::bigint from batchwork_private.batches
            where run_id = of_run and step_no between first_no and final_no), counts.failed]
        from batchwork_private.count_items(of_run, first_no, final_no) counts
        where counts.failed is not null
            and batchwork_private.may_see(who, 'view', batchwork_private.step_at(of_run, first_no)));
end $$;

create or replace function batchwork_private.waiting_for(who batchwork_private.caller, of_run bigint, number integer)
returns text
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.step_at(of_run, number);
begin
    step.message := null;
    return case when batchwork_private.may_see(who, 'inspect', step) then batchwork_private.shown_message(step) end;
end $$;

-- Reading the newest runs backwards would pass everyone else's on the way to a role that has few.
-- So this names the newest few hundred of its own and its watched runs, after a first element: the id from
-- which the others go on.
create or replace function batchwork_private.newest_runs(who batchwork_private.caller) returns bigint[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    most constant integer := 300;
    owners integer[] := batchwork_private.own_role_ids(who);
    watched integer[] := array(select batchwork_private.watched_ids(who, 'view'));
    newest bigint[];
    each integer;
begin
    -- The installer's runs are not in runs_by_owner. And whoever watches many of the newest needs no help.
    if 1 = any(owners) or cardinality(watched) > most and (
        select count(*) filter (where process_id in (select unnest(watched))) > 100
        from (select process_id from batchwork_private.steps where step_no = 0 order by run_id desc limit 2000) run
    ) then
        return array[9223372036854775807];
    end if;
    newest := array(
        select run_id from unnest(owners) owner, lateral (
            select run_id from batchwork_private.steps
            where owner_id = owner and owner_id <> 1 and step_no = 0
            order by owner_id desc, run_id desc limit most + 1) run
        order by run_id desc limit most + 1);
    -- More and more from each process that may still have some of the newest.
    while watched <> '{}' loop
        each := least(most + 1, greatest(4 * each, 1 + 2 * most / cardinality(watched)));
        with found as (
            select id, run_ids from unnest(watched) id, lateral (select array(
                select run_id from batchwork_private.steps
                where process_id = id and process_id > 0 and step_no = 0 and run_id > coalesce(newest[most + 1], 0)
                order by process_id desc, run_id desc limit each)) own (run_ids)
            where run_ids <> '{}' offset 0
        ), merged as (
            select array(
                select unnest(newest) union select unnest(run_ids) from found order by 1 desc limit most + 1) as ids
        )
        select ids, array(select id from found where run_ids[each] > coalesce(ids[most + 1], 0))
        into newest, watched from merged;
    end loop;
    return coalesce(newest[most + 1], 0) || newest[:most];
end $$;

-- Each step twice, for the two ways in which task_log finds a run. The functions and subqueries stand
-- outside the union, so that a sorted query evaluates them only for the rows that it returns.
create or replace view batchwork_private.shown_steps with (security_invoker) as
select step.*,
    case when status = 'running'
        then (batchwork_private.live_counts(current_user, run_id, step_no, last_no))[1]
        else items_total end as shown_total,
    case when status = 'running'
        then (batchwork_private.live_counts(current_user, run_id, step_no, last_no))[2]
        else items_done end as shown_done,
    case when status = 'running'
        then (batchwork_private.live_counts(current_user, run_id, step_no, last_no))[3]
        else items_failed end as shown_failed,
    coalesce(
        case when status = 'pending' and (state = 'ready' or waits_for = 'lock')
            then batchwork_private.waiting_for(current_user, run_id, step_no) end,
        (select message from batchwork_private.step_details where run_id = step.run_id and step_no = step.step_no)
    ) as shown_message
from (
    select false as is_named, * from batchwork_private.step_outlines
    union all
    select true, * from batchwork_private.step_outlines
) step;

create or replace view batchwork.task_log with (security_invoker) as
select run_id, job_id, path, kind, root, status, result, request_type, role.name as started_by,
    (select case when computed_params is null then params else coalesce((
        select jsonb_object_agg(value.key, value.value)
        from jsonb_each(computed_params) process, jsonb_each(process.value) value), '{}') || params end
    from batchwork_private.step_details where run_id = run.run_id and step_no = 0) as params,
    due_at, started_at, finished_at,
    shown_total as items_total, shown_done as items_done, shown_failed as items_failed,
    shown_message as message, resumed_from
from batchwork_private.shown_steps run
left join batchwork_private.own_roles role on role.id = run.owner_id
where step_no = 0 and case
    when is_named then run_id = any((select (batchwork_private.newest_runs(current_user))[2:])::bigint[])
    else run_id <= (select (batchwork_private.newest_runs(current_user))[1])
end;
comment on view batchwork.task_log is 'A row per run. A watcher gets params and message only with inspect.';
comment on column batchwork.task_log.root is 'The outermost group that holds the process, else the process.';
comment on column batchwork.task_log.status is 'pending, running, finished, canceled or skipped.';
comment on column batchwork.task_log.result is 'Of a finished run: success, warning or error.';
comment on column batchwork.task_log.request_type is 'manual, scheduled, test or resume.';
comment on column batchwork.task_log.started_by is 'The owner: the role that the run executes as.';
comment on column batchwork.task_log.message is 'Why it ended as it did, or what it waits for.';
comment on column batchwork.task_log.job_id is 'The row of scheduled_jobs that fired it.';
comment on column batchwork.task_log.params is 'Those that were given, and the defaults that were computed.';
comment on column batchwork.task_log.due_at is 'When it was meant to start.';
comment on column batchwork.task_log.finished_at is 'Null while it is pending or running.';
comment on column batchwork.task_log.items_total is
    'How many records, rows or lines there are, here and in the steps below. Null if none are counted.';
comment on column batchwork.task_log.items_done is 'How many of them succeeded. It follows a running step live.';
comment on column batchwork.task_log.items_failed is 'How many were rejected: see rejected_records.';
comment on column batchwork.task_log.resumed_from is 'The run that this one resumes.';

create or replace view batchwork.step_log with (security_invoker) as
select run_id, step_no, parent_no, path, kind, status, result, attempts, runner, started_at, finished_at,
    shown_total as items_total, shown_done as items_done, shown_failed as items_failed,
    shown_message as message,
    (select params from batchwork_private.step_details where run_id = step.run_id and step_no = step.step_no), row_count
from batchwork_private.shown_steps step
where about_no is null and not is_named;
comment on view batchwork.step_log is 'A row per step. Step 0 is the run''s own process; the rest follow depth first.';
comment on column batchwork.step_log.parent_no is 'The step_no of its group.';
comment on column batchwork.step_log.status is 'As in task_log.';
comment on column batchwork.step_log.result is 'As in task_log.';
comment on column batchwork.step_log.attempts is 'How many were begun: see attempt_log.';
comment on column batchwork.step_log.runner is 'The runner of the last attempt.';
comment on column batchwork.step_log.items_total is 'As in task_log, as are items_done and items_failed.';
comment on column batchwork.step_log.row_count is 'Of a SQL body without items: the rows of its last statement.';
comment on column batchwork.step_log.message is 'Why it ended as it did, or what it waits for.';

create or replace view batchwork.rejected_records with (security_invoker) as
select run_id, step.path, reject.position, reject.item, reject.sqlstate, reject.message, step_no
from batchwork_private.rejects reject
join batchwork_private.steps step using (run_id, step_no);
comment on view batchwork.rejected_records is 'Records, rows and lines that a step refused, and why.';
comment on column batchwork.rejected_records.position is
    'Its place among the records, from 1, or its line in the file.';
comment on column batchwork.rejected_records.item is 'The record, by column name.';
comment on column batchwork.rejected_records.sqlstate is 'PostgreSQL''s code for the error, if it has one.';

create or replace view batchwork.attempt_log with (security_invoker) as
select run_id, step_no, step.path, number as attempt,
    coalesce(noted.runner, step.runner) as runner,
    coalesce(noted.backend_pid, step.backend_pid) as backend_pid,
    coalesce(noted.started_at, step.retried_at, step.started_at) as started_at,
    coalesce(noted.failed_at, step.finished_at) as finished_at,
    case when number = step.attempts and step.status <> 'pending' then step.result else 'error' end as result,
    noted.sqlstate, coalesce(noted.message, own.message) as message, noted.detail, noted.hint, noted.context,
    array_to_string(noted.notices, e'\n') as notices, noted.traceback, noted.output
from batchwork_private.steps step
cross join lateral (
    select message from batchwork_private.step_details where run_id = step.run_id and step_no = step.step_no
    offset 0) own
cross join generate_series(1, step.attempts) number
left join (select *, attempt as number from batchwork_private.attempts) noted using (run_id, step_no, number)
where about_no is null;
comment on view batchwork.attempt_log is
    'A row per attempt at a step, with its error, notices, traceback and output.';
comment on column batchwork.attempt_log.attempt is 'From 1.';
comment on column batchwork.attempt_log.backend_pid is 'The session that did the work, as in pg_stat_activity.';
comment on column batchwork.attempt_log.sqlstate is
    'PostgreSQL''s code for the error. The next four columns are the rest of it.';
comment on column batchwork.attempt_log.notices is 'The notices and warnings that the work raised, one to a line.';
comment on column batchwork.attempt_log.traceback is 'Of an exception in Python.';
comment on column batchwork.attempt_log.output is 'What a command printed, or an HTTP server answered.';

grant select on batchwork.task_log, batchwork.step_log, batchwork.attempt_log, batchwork.rejected_records to
    public;
call batchwork_private.expose('shown_steps', 'own_roles', 'live_counts', 'waiting_for', 'newest_runs');
