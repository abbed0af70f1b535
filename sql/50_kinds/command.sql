select batchwork_private.define_kind('command', 'Runs a program, with no shell.', 'runner',
    reaches_outside => true, repeatable => false, options => '{
        "argv": {"type": "array", "required": true},
        "env": {"type": "object", "default": {}},
        "directory": {"type": "string"},
        "success_codes": {"type": "array", "default": [0]},
        "warning_codes": {"type": "array", "default": []}}');

create or replace function batchwork_private.check_command_process(process batchwork.processes)
returns void
language sql as $$
    select batchwork_private.refuse_process(process, case
        when process.body is not null then 'a command has no body: its program goes in options.argv'
        when coalesce(process.options #>> '{argv,0}', '') = ''
            or process.options @? '$.argv[*] ? (@.type() != "string")'
            then 'option "argv" must be a program and its arguments, all strings'
        when exists (
            select from jsonb_each(nullif(process.options -> 'env', 'null'))
            where key !~ '^[A-Za-z_]\w*$' or jsonb_typeof(value) <> 'string'
        ) then 'option "env" must give variables'' names and their values as strings'
        else coalesce(
            batchwork_private.codes_problem(process, 'success_codes', 0, 255),
            batchwork_private.codes_problem(process, 'warning_codes', 0, 255))
    end)
$$;

create or replace function batchwork_private.need_of_command(process batchwork.processes) returns text[]
language sql immutable
return batchwork_private.secrets_in(process.options -> 'env');
