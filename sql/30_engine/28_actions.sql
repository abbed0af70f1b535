-- Whether a step may start, and what it does next. An attempt takes these actions in turn:
--   test                          opens the transaction of a test run
--   defaults, only_if, validate   a worker evaluates these first, as the owner
--   children, sleep               need no worker
--   list, records, undo           a record batch
--   execute                       everything else

create or replace function batchwork_private.start_problem(
    step batchwork_private.steps, process batchwork.processes, owner oid
) returns text
language plpgsql stable as $$
declare
    problem text;
begin
    if owner is null then
        return (
            select format('its owner no longer exists: role "%s"', name)
            from batchwork_private.roles where id = step.owner_id);
    elsif step.about_no is not null then
        return null;
    elsif process.id is null then
        return format('process "%s" does not exist', step.path);
    elsif process.kind = 'category' then
        return format('"%s" is a category, which cannot run', step.path);
    end if;
    problem := coalesce(batchwork_private.run_refusal(owner, process),
        batchwork_private.lock_refusal(process, step.request_type = 'test' and step.step_no = 0));
    if problem is null and process.body is null then
        select format('its body is empty, and should be %s', body) into problem
        from batchwork_private.kinds where name = process.kind and body is not null;
    end if;
    return problem;
end $$;

-- What an attempt at a batch keeps of its process, so that an edit cannot change it halfway.
create or replace function batchwork_private.batch_definition(process batchwork.processes) returns jsonb
language sql stable
return jsonb_build_object('kind', process.kind, 'body', process.body, 'options', process.options,
    'items', process.items, 'undo', process.undo, 'transaction_type', process.transaction_type,
    'transaction_mode', process.transaction_mode);

create or replace function batchwork_private.batch_process(step batchwork_private.steps, today batchwork.processes)
returns batchwork.processes
language plpgsql stable as $$
begin
    return jsonb_populate_record(today, (
        select definition from batchwork_private.batches where run_id = step.run_id and step_no = step.step_no));
end $$;

create or replace function batchwork_private.has_defaults_to_compute(
    step batchwork_private.steps, compiled batchwork_private.compiled
) returns boolean
language plpgsql stable as $$
begin
    return compiled.default_queries <> '[]' or step.last_no > 0 and exists (
        select from batchwork_private.steps below join batchwork_private.compiled own using (process_id)
        where below.run_id = step.run_id and below.step_no <= step.last_no and own.default_queries <> '[]');
end $$;

create or replace function batchwork_private.next_action(
    step batchwork_private.steps, process batchwork.processes, compiled batchwork_private.compiled
) returns text
language plpgsql stable as $$
declare
    is_early boolean := coalesce(step.last_action in ('test', 'defaults', 'only_if'), true);
begin
    if step.about_no is not null then
        return 'execute';
    elsif step.request_type = 'test' and step.step_no = 0 and step.last_action is null then
        return 'test';
    elsif step.last_action = 'list' then
        return case when step.action = 'undo' then 'undo' else 'records' end;
    elsif is_early and step.step_no = 0 and step.computed_params is null
        and batchwork_private.has_defaults_to_compute(step, compiled)
    then
        return 'defaults';
    elsif is_early and process.only_if is not null and not step.condition_met then
        return 'only_if';
    elsif is_early and process.validate_first then
        return 'validate';
    elsif process.kind in ('group', 'call') then
        return 'children';
    elsif step.request_type = 'test' then
        return 'execute';
    elsif process.kind = 'wait' and process.body is null then
        return 'sleep';
    elsif step.attempts > 0 or step.request_type = 'resume' then
        if exists (
            select from batchwork_private.batches
            where run_id = step.run_id and step_no = step.step_no and columns is not null
        ) then
            return 'records';
        end if;
    end if;
    return case when process.items is null then 'execute' else 'list' end;
end $$;

-- A step that declares parameters sees only those. Any other sees all that it is given.
create or replace function batchwork_private.sees_all_params(kind text, compiled batchwork_private.compiled)
returns boolean
language sql immutable
return kind in ('group', 'call') or compiled.declares is not true;

-- A required parameter that has no value, or one whose default_sql came after the run's were computed.
create or replace function batchwork_private.missing_param(
    params jsonb, compiled batchwork_private.compiled, action text
) returns text
language plpgsql immutable as $$
declare
    name text;
begin
    if action in ('test', 'defaults') then
        return null;
    end if;
    foreach name in array compiled.required_params loop
        if coalesce(params -> name, compiled.param_defaults -> name, 'null') = 'null' then
            return name;
        end if;
    end loop;
    for number in 0 .. jsonb_array_length(compiled.default_queries) - 1 loop
        name := compiled.default_queries -> number ->> 'name';
        if not (params ? name or compiled.param_defaults ? name) then
            return name;
        end if;
    end loop;
    return null;
end $$;

-- Whether a SQL body commits by itself, or has a statement that no transaction can hold. Where its text
-- cannot tell, it runs in a transaction until an attempt has tried to commit.
create or replace function batchwork_private.runs_outside_transaction(
    step batchwork_private.steps, compiled batchwork_private.compiled
) returns boolean
language plpgsql stable as $$
declare
    commits boolean := compiled.outside_transaction
        or compiled.procedures <> '{}' and batchwork_private.procedure_commits(compiled.procedures);
begin
    if commits is null then
        return exists (
            select from batchwork_private.attempts
            where run_id = step.run_id and step_no = step.step_no and sqlstate = '2D000');
    end if;
    return commits;
end $$;

-- Whether an attempt that failed can have committed some of its work. If so, its only_if is not asked
-- again, since that work may have made it false.
create or replace function batchwork_private.may_have_committed(step batchwork_private.steps) returns boolean
language sql stable
return step.kind not in ('sql', 'python') or step.outside_transaction or exists (
    select from batchwork_private.batches where run_id = step.run_id and step_no = step.step_no);
