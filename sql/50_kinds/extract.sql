select batchwork_private.define_kind('extract', 'Loads a query on another database into a table.', 'runner',
    body => 'a query in the source''s own SQL', reaches_outside => true, options => '{
        "source": {"type": "string", "required": true},
        "table": {"type": "string", "required": true},
        "key": {"type": "array"},
        "mode": {"type": "string", "default": "append", "values": ["append", "replace", "upsert"]}}');

create or replace function batchwork_private.check_extract_process(process batchwork.processes) returns void
language sql as $$
    select batchwork_private.refuse_process(process,
        'option "source" must be a name that runners know (run --source NAME=URL), not an address')
    where process.options ->> 'source' !~ '^[\w.-]{1,100}$'
$$;

create or replace function batchwork_private.need_of_extract(process batchwork.processes) returns text[]
language sql immutable
return array[lower(process.options ->> 'source')];
