-- Removes the logic of the release before, so that an upgraded database equals a fresh one and
-- private names and signatures are free to change. Data and the public objects stay.
do $$
declare
    command text;
    dropped integer;
begin
    -- Users' views may depend on a public view, so it is emptied instead of dropped.
    for command in
        select format('create or replace view %s as select %s where false', attrelid::regclass,
            string_agg(format('null::%s %s as %I', format_type(atttypid, atttypmod),
                'collate ' || nullif(attcollation, 0)::regcollation, attname), ', ' order by attnum))
        from pg_attribute join pg_class on pg_class.oid = attrelid
        where relnamespace = to_regnamespace('batchwork') and relkind = 'v'
        group by attrelid
        union all
        select format('drop trigger %I on %s', tgname, tgrelid::regclass)
        from pg_trigger join pg_proc on pg_proc.oid = tgfoid
        where pronamespace = 'batchwork_private'::regnamespace
        union all
        select distinct format('drop policy %I on %s', polname, polrelid::regclass)
        from pg_policy
        join pg_depend on classid = 'pg_policy'::regclass and objid = pg_policy.oid
        left join pg_proc on refclassid = 'pg_proc'::regclass and pg_proc.oid = refobjid
        left join pg_class on refclassid = 'pg_class'::regclass and pg_class.oid = refobjid
        where coalesce(pronamespace, relnamespace) = 'batchwork_private'::regnamespace
    loop
        execute command;
    end loop;

    -- Without CASCADE: what a public function or a user's object depends on stays, and is replaced.
    loop
        dropped := 0;
        for command in
            select format('drop %s %s', case relkind when 'v' then 'view' else 'type' end, oid::regclass)
            from pg_class where relnamespace = 'batchwork_private'::regnamespace and relkind in ('v', 'c')
            union all
            select format('drop routine %s', oid::regprocedure)
            from pg_proc where pronamespace = 'batchwork_private'::regnamespace
        loop
            begin
                execute command;
                dropped := dropped + 1;
            exception when dependent_objects_still_exist then
                null;
            end;
        end loop;
        exit when dropped = 0;
    end loop;
end $$;
