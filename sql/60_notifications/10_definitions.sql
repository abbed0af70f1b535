-- Reports and contacts. Only administrators keep them.

create or replace function batchwork_private.check_report() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.single_query(new.query, format('the query of report "%s"', new.name));
    return new;
end $$;

create or replace trigger check_report before insert or update of query on batchwork.reports
for each row execute function batchwork_private.check_report();

do $$
declare
    kept record;
begin
    -- Others read the reports of the processes that they may see, and no address. An editor's
    -- step names a report that may be anyone's.
    for kept in values
        ('process_reports', 'exists (select from batchwork.processes p where p.path = process_reports.path)'),
        ('reports', $sql$
            exists (select from batchwork.process_reports where report = reports.name)
            or exists (select from batchwork.processes where kind = 'report' and body = reports.name
                and editors = '{}') $sql$),
        ('contacts', 'false')
    loop
        execute format(
            'alter table batchwork.%1$I enable row level security;
             drop policy if exists runners_read on batchwork.%1$I;
             create policy runners_read on batchwork.%1$I for select using (%2$s);
             drop policy if exists administrators_write on batchwork.%1$I;
             create policy administrators_write on batchwork.%1$I
             using ((select batchwork_private.is_admin(current_user)))',
            kept.column1, kept.column2);
    end loop;
end $$;

comment on table batchwork.reports is 'Queries that are rendered as files and kept with a run.';
comment on column batchwork.reports.query is 'Runs as the run''s owner, and sees param.<name> and run_id().';
comment on column batchwork.reports.format is 'csv, xlsx or html.';
comment on table batchwork.process_reports is 'The reports that follow a process, whatever its result.';
comment on column batchwork.process_reports.attach is 'Send the report with the process''s notification.';
comment on table batchwork.contacts is 'Where the names in notify_to lead. A name may have several rows.';
comment on column batchwork.contacts.name is 'A role, or any other name.';
comment on column batchwork.contacts.address is 'An e-mail address, or a channel that runners know by name.';

grant select, insert, update, delete on batchwork.reports, batchwork.process_reports, batchwork.contacts to
    public;
