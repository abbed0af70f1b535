-- Every change to a public table goes into the audit trail, except those to one-off jobs.

-- The arguments are the table's key. What Batchwork itself keeps in a row is left out.
create or replace function batchwork_private.audit_change() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set intervalstyle = 'postgres' as $$
declare
    kept constant text[] := array['parent_id', 'editors', 'next_at', 'last_due_at'];
    before jsonb := to_jsonb(old) - kept;
    after jsonb := to_jsonb(new) - kept;
    path text := coalesce(after, before) ->> case tg_table_name when 'scheduled_jobs' then 'job_name' else 'path' end;
    action text := lower(tg_op) || ' ' || tg_table_name;
    same text[];
begin
    if before = after then
        return null;
    elsif tg_op = 'UPDATE' then
        same := array(
            select key from jsonb_each(before) where value = after -> key and (key = any(tg_argv)) is not true);
        before := before - same;
        after := after - same;
        if tg_table_name = 'settings' and after ? 'paused' then
            action := case after -> 'paused' when 'true' then 'pause' else 'unpause' end;
        end if;
    else
        before := before - array(select key from jsonb_each(before) where value = 'null');
        after := after - array(select key from jsonb_each(after) where value = 'null');
    end if;
    perform batchwork_private.log_audit(action, path, null, before, after);
    return null;
end $$;

do $$
declare
    audited record;
begin
    for audited in
        select class.oid::regclass as relation, event, (
            select string_agg(quote_literal(attname), ', ') from pg_index
            join pg_attribute on attrelid = indrelid and attnum = any(indkey)
            where indrelid = class.oid and indisprimary) as key,
            case when relname = 'scheduled_jobs' then format('when (%s)', is_recurring) end as condition,
            -- Firing a job writes only the two columns that are left out, and so costs nothing.
            case when relname = 'scheduled_jobs' and event = 'update' then (
                select 'of ' || string_agg(quote_ident(attname), ', ') from pg_attribute
                where attrelid = class.oid and attnum > 0 and not attisdropped
                    and attname not in ('next_at', 'last_due_at')) end as columns
        from pg_class class, (values
            ('insert', 'new.repeat is not null'), ('delete', 'old.repeat is not null'),
            ('update', 'old.repeat is not null or new.repeat is not null')) events (event, is_recurring)
        where relnamespace = 'batchwork'::regnamespace and relkind = 'r'
    loop
        execute format(
            'create or replace trigger audit_%1$s after %1$s %2$s on %3$s
             for each row %4$s execute function batchwork_private.audit_change(%5$s);
             create or replace trigger audit_truncate after truncate on %3$s
             for each statement execute function batchwork_private.audit_change()',
            audited.event, audited.columns, audited.relation, audited.condition, audited.key);
    end loop;
end $$;
