-- The audit trail. 80_maintenance/50_audited_tables.sql adds the changes to tables.

-- A definer function changes current_user, but not the setting `role`. So this names the same role
-- from any depth, and nobody can name another.
create or replace function batchwork_private.log_audit(
    action text, path text, run_id bigint, before jsonb, after jsonb
) returns void
language plpgsql as $$
begin
    insert into batchwork_private.audit (logged_at, role, login, action, path, run_id, before, after)
    values (batchwork_private.clock(), coalesce(nullif(current_setting('role'), 'none'), session_user), session_user,
        action, path, run_id, before, after);
end $$;

-- An interval can be longer than a timestamp reaches back.
create or replace function batchwork_private.kept_since(moment timestamptz, keep interval)
returns timestamptz
language sql stable
return case when keep < '1000 years' then moment - keep else '-infinity' end;

-- Privileges would not stop the installer, who owns the table.
create or replace function batchwork_private.protect_audit() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    if tg_op = 'DELETE' and old.logged_at
        < batchwork_private.kept_since(batchwork_private.clock(), (select keep_audit from batchwork.settings))
    then
        return old;
    end if;
    perform batchwork_private.fail('42501', 'permission denied: nobody edits the audit log',
        'Its rows go after settings.keep_audit.');
    return null;
end $$;

create or replace trigger protect_rows before update or delete on batchwork_private.audit
for each row execute function batchwork_private.protect_audit();
create or replace trigger protect_table before truncate on batchwork_private.audit
for each statement execute function batchwork_private.protect_audit();

-- Removes a slice. True if there may be more.
create or replace function batchwork_private.prune_audit(moment timestamptz, slice integer) returns boolean
language plpgsql as $$
declare
    oldest timestamptz := batchwork_private.kept_since(moment, (select keep_audit from batchwork.settings));
begin
    delete from batchwork_private.audit where id = any(array(
        select id from batchwork_private.audit where logged_at < oldest order by logged_at limit slice));
    return found;
end $$;

alter table batchwork_private.audit enable row level security;
drop policy if exists administrators_read on batchwork_private.audit;
create policy administrators_read on batchwork_private.audit for select
using ((select batchwork_private.is_admin(current_user)));

create or replace view batchwork.audit_log with (security_invoker) as
select logged_at, role, login, action, path, run_id, before, after, id from batchwork_private.audit;
comment on view batchwork.audit_log is
    'For administrators: who changed definitions, recurring jobs, rights and settings, and who steered runs.';
comment on column batchwork.audit_log.role is 'The role in effect, after any SET ROLE.';
comment on column batchwork.audit_log.login is 'The role that had logged in.';
comment on column batchwork.audit_log.action is
    'insert, update, delete or truncate with a table''s name; or the name of a function, such as approve.';
comment on column batchwork.audit_log.path is 'The process that it concerns, if any, as it was named then.';
comment on column batchwork.audit_log.before is 'A deleted row, or the key and the changed columns of an updated one.';
comment on column batchwork.audit_log.after is 'The same for an inserted or an updated row.';
comment on column batchwork.audit_log.id is 'Rises with each row.';

create or replace trigger refuse_inserts instead of insert on batchwork.audit_log
for each row execute function batchwork_private.protect_audit();

grant select on batchwork.audit_log to public;
call batchwork_private.expose('audit');
