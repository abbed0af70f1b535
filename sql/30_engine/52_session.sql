-- What an owner's session knows of the step that it is working on.

create type batchwork_private.claimed_step as (index integer, entry text, params jsonb);

create or replace function batchwork_private.claimed_steps(claim bigint, first_index integer, last_index integer)
returns batchwork_private.claimed_step[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    steps batchwork_private.claimed_step[] := array(
        select (first_index + offset_no - 1, batchwork_private.step_entry(claim, run_id, step_no, due_at), params)
            ::batchwork_private.claimed_step
        from batchwork_private.held_claims held,
            unnest(run_ids[first_index:last_index], step_nos[first_index:last_index])
                with ordinality entry (run_id, step_no, offset_no),
            lateral (
                select due_at, params from batchwork_private.steps
                where run_id = entry.run_id and step_no = entry.step_no offset 0) step
        where held.id = claim);
begin
    if steps = '{}' then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return steps;
end $$;

-- A field of the step_entry of the step that this session has entered. Null in any other session.
create or replace function batchwork_private.entered(field integer) returns text
language sql stable parallel safe
return nullif(split_part(current_setting('batchwork.step', true), ',', field), '');

-- `settings` are names and values in turn.
create or replace function batchwork_private.apply_settings(settings text[]) returns boolean
language plpgsql as $$
declare
    ignored text;
begin
    for name in 1 .. pg_catalog.cardinality(settings) by 2 loop
        ignored := pg_catalog.set_config(settings[name], settings[name + 1], false);
    end loop;
    return true;
end $$;

-- Sets the session up for a step, until the next reset.
create or replace function batchwork_private.enter_step(entry text, settings text[]) returns boolean
language sql
return batchwork_private.apply_settings(array['batchwork.step', entry] || settings);

-- Enters the first step of a segment, and leaves the segment's bounds where its program reads them.
create or replace function batchwork_private.enter_segment(
    claim bigint, first_index integer, last_index integer, milliseconds integer, settings text[]
) returns void
language plpgsql as $$
declare
    step batchwork_private.claimed_step := (batchwork_private.claimed_steps(claim, first_index, first_index))[1];
    ignored boolean := batchwork_private.enter_step(step.entry, settings || array[
        'batchwork.params', step.params::text, 'batchwork.settings', settings::text,
        'batchwork.segment', array[claim, first_index, last_index, milliseconds]::text]);
begin
end $$;

-- The first of these makes the server end a backend whose worker has died, even in mid-statement.
create or replace function batchwork_private.worker_settings() returns text[]
language sql immutable
return array['client_connection_check_interval', '500', 'client_min_messages', 'notice',
    'idle_in_transaction_session_timeout', '0', 'idle_session_timeout', '0'];

-- Puts back the login's role and settings, apart from those given as names and values in turn.
create or replace function batchwork_private.reset_settings(settings text[]) returns boolean
language plpgsql as $$
begin
    reset all;
    set session authorization default;
    reset role;
    return batchwork_private.apply_settings(settings);
end $$;

-- Leaves nothing of one job for the next: DISCARD ALL, less the cached plans.
create or replace function batchwork_private.reset_session() returns boolean
language plpgsql as $$
begin
    execute 'close all';
    unlisten *;
    discard temp;
    discard sequences;
    deallocate all;
    return batchwork_private.reset_settings(batchwork_private.worker_settings())
        and pg_catalog.pg_advisory_unlock_all()::text = '';
end $$;

-- Statements that give each constraint the timing that it has in a new transaction. Null if none can be deferred.
create or replace function batchwork_private.constraint_defaults() returns text
language sql stable as $$
    select 'set constraints all deferred;' || coalesce('set constraints ' || pg_catalog.string_agg(
        pg_catalog.format('%s.%I', connamespace::pg_catalog.regnamespace, conname), ', '
    ) filter (where not condeferred) || ' immediate;', '')
    from pg_catalog.pg_constraint
    where condeferrable and connamespace <> 'batchwork_private'::pg_catalog.regnamespace
        and pg_catalog.has_schema_privilege(connamespace, 'usage')
    having pg_catalog.count(*) > 0
$$;

-- In place of a COMMIT: checks deferred constraints now, and leaves each as a new transaction finds it.
create or replace procedure batchwork_private.check_deferred()
language plpgsql as $$
begin
    set constraints all immediate;
    execute coalesce(batchwork_private.constraint_defaults(), 'set constraints all deferred');
end $$;

-- The step that this session has entered. Raises in any other session.
create or replace function batchwork_private.current_step(expected_action text default null)
returns batchwork_private.steps
language plpgsql stable set enable_seqscan = off as $$
declare
    claim batchwork_private.claims := batchwork_private.held_claim(batchwork_private.entered(1)::bigint);
    step batchwork_private.steps :=
        batchwork_private.step_at(batchwork_private.entered(2)::bigint, batchwork_private.entered(3)::integer);
begin
    if (step.claim_id = claim.id
            or (step.run_id, step.step_no, step.action) = (claim.run_ids[1], claim.step_nos[1], claim.action)
        ) is not true or step.action <> expected_action
    then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return step;
end $$;

-- What that step needs from its definition, with the parameters that its process sees.
create or replace function batchwork_private.current_task() returns batchwork_private.task
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.current_step();
    process batchwork.processes := (select p from batchwork.processes p where id = step.process_id);
    compiled batchwork_private.compiled :=
        (select c from batchwork_private.compiled c where process_id = step.process_id);
    task batchwork_private.task := (step.run_id, step.step_no, process, process.body, compiled.code, step.params,
        coalesce(step.param_types, '{}') || coalesce(compiled.param_types, '{}'));
    to_run batchwork.processes;
begin
    -- An edit may have landed since the step was claimed.
    if process.editors is distinct from '{}' or compiled.inherits_from <> '{}' then
        perform batchwork_private.fail('42501', problem)
        from batchwork_private.start_problem(step, process, batchwork_private.role_oid(session_user)) problem
        where problem is not null;
    end if;
    if step.action in ('records', 'undo') then
        task.process := batchwork_private.batch_process(step, process);
        task.source := case step.action when 'undo' then (task.process).undo else (task.process).body end;
        to_run := task.process;
        to_run.body := task.source;
        task.code := case when to_run = process then compiled.code
            else (batchwork_private.compile_definition(to_run)).code end;
    end if;
    if step.outside_transaction then
        task.code := null;
    end if;
    if not batchwork_private.sees_all_params(process.kind, compiled) then
        task.param_types := compiled.param_types;
        task.params := (
            select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(step.params)
            where task.param_types ? key);
    end if;
    return task;
end $$;

create or replace function batchwork.run_id() returns bigint
language sql stable parallel safe
return batchwork_private.entered(2)::bigint;
comment on function batchwork.run_id is 'Inside a body, at any depth: the id of its run. Else null.';

create or replace function batchwork.due_at() returns timestamptz
language sql stable parallel safe
return batchwork_private.entered(4)::timestamptz;
comment on function batchwork.due_at is 'Inside a body, at any depth: when its run was due. Else null.';

call batchwork_private.expose(
    'claimed_steps', 'entered', 'enter_step', 'enter_segment', 'apply_settings', 'worker_settings',
    'reset_settings', 'reset_session', 'constraint_defaults', 'check_deferred', 'current_task');
