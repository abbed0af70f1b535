select batchwork_private.define_kind('export', 'Writes a query''s rows to a file.', 'runner',
    body => 'a query', reaches_outside => true, options => '{
        "file": {"type": "string", "required": true},
        "format": {"type": "string", "values": ["csv", "xlsx", "jsonl"]},
        "delimiter": {"type": "string", "values": [",", ";", "|", "\t"]},
        "decimal_mark": {"type": "string", "default": ".", "values": [".", ","]},
        "encoding": {"type": "string"},
        "sheet": {"type": "string"},
        "header": {"type": "boolean", "default": true},
        "escape_formulas": {"type": "boolean", "default": true}}');

create or replace function batchwork_private.check_export_process(process batchwork.processes) returns void
language sql as $$
    select batchwork_private.single_query(process.body, format('the body of "%s"', process.path));
    select batchwork_private.refuse_process(process, case
        when process.options ->> 'file' ~ '(^|/)$' then 'option "file" must name a file'
        when process.options ->> 'sheet' !~ '^[^][*?:/\\'']{1,31}$'
            then 'option "sheet" is 1 to 31 characters, without any of []:*?/\'''
        when process.options ->> 'format' is null and process.options ->> 'file' ~* '\.(json|xls|html?|pdf)$'
            then 'its file should end in .csv, .xlsx or .jsonl, or else set option "format"'
    end);
$$;
