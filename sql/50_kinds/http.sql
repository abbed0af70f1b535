select batchwork_private.define_kind('http', 'Makes one HTTP request.', 'runner',
    reaches_outside => true, repeatable => false, options => '{
        "url": {"type": "string", "required": true},
        "method": {"type": "string", "values": ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]},
        "query": {"type": "object", "default": {}},
        "headers": {"type": "object", "default": {}},
        "basic_auth": {"type": "string"},
        "json": {},
        "form": {"type": "object"},
        "timeout": {"type": "interval", "default": "30 seconds"},
        "success_codes": {"type": "array"},
        "warning_codes": {"type": "array", "default": []}}');

create or replace function batchwork_private.check_http_process(process batchwork.processes) returns void
language sql as $$
    select batchwork_private.refuse_process(process, case
        when options ->> 'url' ~ '^[^/]*//[^/?#]*@'
            then 'a password does not belong in the url: set basic_auth to "USER:{secret.NAME}"'
        when options ->> 'url' !~* '^(https?://[^/?#{}\s\\]+|\{secret\.[\w.-]+\})([/?#]|$)'
            then 'option "url" must start with http:// or https:// and a host that has no parameter in it'
        when exists (
            select from jsonb_each_text(options -> 'headers')
            where key !~ '^[\w-]+$' or lower(key) = 'host' and value like '%{%'
        ) then 'option "headers" must have plain names, and no parameter in Host'
        when num_nonnulls(process.body, options -> 'json', options -> 'form') > 1
            then 'a request sends only one of body, options.json and options.form'
        when (options ->> 'timeout')::interval = '0' then 'option "timeout" must be more than zero'
        else coalesce(
            batchwork_private.codes_problem(process, 'success_codes', 100, 599),
            batchwork_private.codes_problem(process, 'warning_codes', 100, 599))
    end)
    from jsonb_strip_nulls(process.options) options
$$;

create or replace function batchwork_private.need_of_http(process batchwork.processes) returns text[]
language sql immutable
return batchwork_private.secrets_in(process.options);
