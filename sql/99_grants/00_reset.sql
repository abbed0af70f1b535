-- Takes back whatever default privileges gave away in the private schema. The files after this
-- one are then the whole list of what is open.
do $$
declare
    grantee text;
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
end $$;

-- There is no cluster-wide role to grant to, so every role may enter both schemas. Row security
-- and the functions themselves decide the rest.
grant usage on schema batchwork, batchwork_private to public;
grant execute on all routines in schema batchwork to public;
grant select on batchwork_private.installation to public;
