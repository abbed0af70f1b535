-- Each file in sql/50_kinds calls this once.
--   executor    'tree': has children. 'database': batchwork_private.execute_<kind>(task) does it
--               in the owner's session. 'runner': runner/batchwork/kinds/<kind>.py does.
--   body        what `body` holds, if the kind needs one
--   options     name -> {type, default, values, required}; a type is a JSON type or 'interval'
--   repeatable  whether work that was lost midway may simply start again
-- If batchwork_private.check_<kind>_process(process) exists, it is called when a process is saved.
-- If need_of_<kind>(process) exists, only runners that offer all the names it returns take the step.
create or replace function batchwork_private.define_kind(
    name text, description text, executor text, body text default null, options jsonb default '{}',
    reaches_outside boolean default false, repeatable boolean default true
) returns void
language sql as $$
    insert into batchwork_private.kinds
    values (name, description, executor, body, options, reaches_outside, repeatable)
    on conflict (name) do update
    set (description, executor, body, options, reaches_outside, repeatable) = (
        excluded.description, excluded.executor, excluded.body, excluded.options,
        excluded.reaches_outside, excluded.repeatable)
$$;

create or replace function batchwork_private.options_with_defaults(process batchwork.processes)
returns jsonb
language sql stable as $$
    select coalesce(jsonb_object_agg(option.key,
        coalesce(nullif(process.options -> option.key, 'null'), option.value -> 'default')), '{}')
    from batchwork_private.kinds kind, jsonb_each(kind.options) option
    where kind.name = process.kind
$$;

create or replace function batchwork_private.is_duration(value text) returns boolean
language plpgsql stable as $$
begin
    return (
        select span between '0' and '100 years'
            and 0 <= least(date_part('year', span), date_part('day', span), date_part('hour', span))
        from cast(value as interval) span);
exception when data_exception then
    return false;
end $$;

-- What is wrong with a process's options, or null.
create or replace function batchwork_private.options_problem(given jsonb, known jsonb) returns text
language sql stable as $$
    select problem
    from (select * from jsonb_each(given) where value <> 'null') option
    full join jsonb_each(known) spec (key, rules) using (key),
    lateral (values (case
        when rules is null then format('unknown option "%s"; %s', key, coalesce(
            'the options are ' || (select string_agg(name, ', ' order by name)
                                   from jsonb_object_keys(known) name),
            'this kind has none'))
        when value is null then
            case when rules @> '{"required": true}' then format('option "%s" is required', key) end
        when rules ->> 'type' = 'interval' then
            case when not batchwork_private.is_duration(value #>> '{}') then
                format('option "%s" must be an interval such as "5 seconds", not %s', key, value)
            end
        when jsonb_typeof(value) <> rules ->> 'type' then
            format('option "%s" must be a JSON %s, not %s', key, rules ->> 'type', value)
        when not rules -> 'values' @> jsonb_build_array(value) then
            format('option "%s" must be one of %s, not %s', key, rules -> 'values', value)
    end)) verdict (problem)
    where problem is not null
    order by rules is not null, key
    limit 1
$$;
