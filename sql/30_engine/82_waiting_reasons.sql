-- What a step waits for, in words. It is worked out when someone looks, so it is never out of date.

-- Why no worker takes ready steps of this need and owner. Null if it is only a matter of turn.
create or replace function batchwork_private.obstacle(need text, owner integer) returns text
language sql stable as $$
    with able as (
        select distinct runner_id from batchwork_private.workers
        where batchwork_private.can_serve(serves, need) and gone_at is null
    )
    select case
        when (select paused from batchwork.settings) then 'waiting: Batchwork is paused (settings.paused)'
        when not exists (
            select from batchwork_private.runners, batchwork.settings
            where not lost and seen_at > batchwork_private.clock() - lease
        ) then 'waiting for a runner: none is up (batchwork run)'
        when not exists (select from able) then
            format('waiting for a runner that serves queue "%s"', split_part(need, '/', 1))
            || case split_part(need, '/', 2)
                when 'sql' then ''
                when 'python' then format(' and has imported handler "%s"', substring(need from '^[^/]*/[^/]*/(.*)'))
                else format(' and is set up for kind %s', split_part(need, '/', 2))
                    || coalesce(' with "' || regexp_replace(substring(need from '^[^/]*/[^/]*/(.*)'),
                        chr(31) || '[^/]*/[^/]*/', '" and "', 'g') || '"', '')
            end
        else (
            select case when count(*) = count(message) then min(message) end
            from able left join batchwork_private.login_failures failure
                on failure.runner_id = able.runner_id and failure.owner_id = owner)
    end
$$;

create or replace function batchwork_private.shown_message(step batchwork_private.steps) returns text
language sql stable as $$
    select coalesce(
        (select case when name is null then 'waiting for the previous run of this job to end'
            else format('waiting for lock "%s", held by run %s', name, run_id) end
         from batchwork_private.held_locks where key = step.lock_key),
        case when step.status = 'pending' and (step.state = 'ready' or step.waits_for = 'lock')
            then batchwork_private.obstacle(step.needs, step.owner_id) end,
        step.message)
$$;
