-- Closes the private schema, whatever default privileges gave away, and then opens what the other
-- files have named with `expose`.
do $$
declare
    grantee text;
    name text;
begin
    for grantee in
        select 'public'
        union
        select acl.grantee::regrole::text
        from (
            select proacl, proowner, pronamespace from pg_proc
            union all
            select relacl, relowner, relnamespace from pg_class
        ) object (acl, owner, namespace), aclexplode(object.acl) acl
        where object.namespace = 'batchwork_private'::regnamespace
            and acl.grantee not in (0, object.owner)
    loop
        execute format(
            'revoke all on all routines in schema batchwork_private from %1$s;
             revoke all on all tables in schema batchwork_private from %1$s;
             revoke all on all sequences in schema batchwork_private from %1$s', grantee);
    end loop;
    foreach name in array string_to_array(current_setting('batchwork.exposed'), ',') loop
        execute format('grant %s batchwork_private.%I to public',
            case when to_regproc('batchwork_private.' || name) is null then 'select on' else 'execute on routine' end,
            name);
    end loop;
    execute current_setting('batchwork.exposed_columns');
end $$;

grant execute on all routines in schema batchwork to public;
