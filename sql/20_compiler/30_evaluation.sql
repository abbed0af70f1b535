-- Runs users' SQL with the caller's own rights and search_path. Never call these as a definer.

create or replace function batchwork_private.run_code(
    code text, params jsonb, param_types jsonb, declarations text default ''
) returns void
language plpgsql as $$
begin
    perform pg_catalog.set_config('batchwork.params', params::text, true);
    execute pg_catalog.format('do %L',
        batchwork_private.compile_program(code, params, param_types, declarations));
end $$;

-- Runs one SQL statement for its effects.
create or replace function batchwork_private.run_query(query text, params jsonb, param_types jsonb) returns void
language plpgsql as $$
begin
    perform batchwork_private.run_code(
        (batchwork_private.compile_statement(piece)).code, params, param_types)
    from batchwork_private.split_statements(query) piece;
end $$;

-- The value that code from compile_value gives, as JSON that its type reads back exactly.
create or replace function batchwork_private.evaluate(code text, params jsonb, param_types jsonb) returns jsonb
language plpgsql as $$
begin
    perform batchwork_private.run_code(code, params, param_types);
    return pg_catalog.current_setting('batchwork.value')::jsonb -> 0;
end $$;

create or replace function batchwork_private.is_true(
    query text, field text, params jsonb, param_types jsonb
) returns boolean
language sql as $$
    select batchwork_private.evaluate(
        batchwork_private.compile_value(batchwork_private.single_query(query, field), 'boolean'),
        params, param_types) = 'true'
$$;

-- Raises an error that names the parameter if, in one of these sets of parameters, it is no `type`.
create or replace function batchwork_private.check_values(name text, type text, given jsonb[])
returns void
language plpgsql as $$
begin
    -- The commonest types are spared a statement that must be planned anew.
    if type in ('int', 'integer') then
        perform pg_catalog.count((params ->> name)::integer) from pg_catalog.unnest(given) params;
    elsif type = 'bigint' then
        perform pg_catalog.count((params ->> name)::bigint) from pg_catalog.unnest(given) params;
    elsif type <> 'text' then
        execute pg_catalog.format(
            'select pg_catalog.count(*) from pg_catalog.jsonb_to_recordset($1) typed (%I %s)', name, type)
        using (select pg_catalog.jsonb_agg(params) from pg_catalog.unnest(given) params where params ? name);
    end if;
exception when data_exception or integrity_constraint_violation or syntax_error_or_access_rule_violation then
    perform batchwork_private.fail('BW003',
        pg_catalog.format('parameter "%s" must be of type %s: %s', name, type, sqlerrm));
end $$;

-- A value that was typed as text, as it is stored. Only a JSON parameter is parsed.
create or replace function batchwork_private.parameter_value(value text, type text) returns jsonb
language sql immutable
return case when lower(type) in ('json', 'jsonb') then value::jsonb else to_jsonb(value) end;

call batchwork_private.expose('run_code', 'run_query', 'evaluate', 'is_true', 'check_values', 'parameter_value');
