create or replace view batchwork.run_reports with (security_barrier) as
select run_id, step.path, kept.name as report, kept.format,
    batchwork_private.report_file_name(kept) as file_name,
    case when kept.content is not null then 'ready' when step.finished_at is null then 'pending'
        else 'failed' end as status,
    case when kept.content is null
        then coalesce(batchwork_private.waiting_for(current_user, run_id, step_no), step.message) end as message,
    kept.content
from batchwork_private.kept_reports kept
join batchwork_private.steps step using (run_id, step_no)
where exists (
    select from batchwork_private.step_details where run_id = kept.run_id and step_no = kept.step_no offset 0);
comment on view batchwork.run_reports is 'The reports that are kept with each run.';
comment on column batchwork.run_reports.status is 'pending, ready or failed.';
comment on column batchwork.run_reports.message is 'Why it failed, or what it waits for.';
comment on column batchwork.run_reports.content is 'The file itself, which `batchwork report` saves.';

create or replace view batchwork.report_parameters with (security_invoker) as
select report.name as report, process.path, parameter.*
from batchwork.reports report
left join lateral (
    select path from batchwork.process_reports link where link.report = report.name
    union
    select path from batchwork.processes where kind = 'report' and body = report.name
) process on true
cross join lateral (
    select name, offered.type, used.name is not null as used, offered.name is not null as offered
    from (select name, type from batchwork.process_parameters where path = process.path) offered
    full join (select batchwork_private.params_in(report.query)) used (name) using (name)
) parameter;
comment on view batchwork.report_parameters is
    'For each report and process: the parameters that the one reads and the other declares.';
comment on column batchwork.report_parameters.used is 'The report''s query reads param.<name>.';
comment on column batchwork.report_parameters.offered is 'The process declares it, with this type.';

grant select on batchwork.run_reports, batchwork.report_parameters to public;
