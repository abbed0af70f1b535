-- Shared by the files in sql/50_kinds.

create or replace function batchwork_private.refuse_process(process batchwork.processes, problem text)
returns void
language sql as $$
    select batchwork_private.fail('BW002', format('process "%s": %s', process.path, problem))
    where problem is not null
$$;

create or replace function batchwork_private.codes_problem(
    process batchwork.processes, option text, lowest integer, highest integer
) returns text
language sql immutable as $$
    select format('option "%s" must list whole numbers from %s to %s', option, lowest, highest)
    from jsonb_array_elements(nullif(process.options -> option, 'null')) code
    where case when code::text ~ '^\d{1,3}$' then code::integer not between lowest and highest else true end
    limit 1
$$;

create or replace function batchwork_private.secrets_in(options jsonb) returns text[]
language sql immutable
return array(
    select distinct lower(name[1])
    from regexp_matches(options::text, '\{\{[\w.-]+\}\}|\{secret\.([\w.-]+)\}', 'g') name where name[1] is not null
    order by 1);
