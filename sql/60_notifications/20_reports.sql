-- A process's reports are rendered by extra steps of its run, which workers claim like any other.

create or replace function batchwork_private.order_reports(
    step batchwork_private.steps, process batchwork.processes
) returns void
language sql as $$
    insert into batchwork_private.kept_reports (run_id, step_no, about_no, name, format, attach)
    select step.run_id, batchwork_private.add_report_step(step), step.step_no, report.name, report.format, link.attach
    from batchwork.process_reports link
    join batchwork.reports report on report.name = link.report
    -- Its parameters' types could hold the code of an editor whom the owner does not trust.
    where link.path = process.path and exists (
        select from batchwork_private.live_roles role
        where role.id = step.owner_id and batchwork_private.run_refusal(role.oid, process) is null)
$$;

create or replace function batchwork_private.rendering_step() returns batchwork_private.steps
language plpgsql stable as $$
declare
    step batchwork_private.steps := batchwork_private.current_step('execute');
begin
    if step.kind <> 'report' then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return step;
end $$;

-- The report that this session's step is to render, with facts for its heading.
create or replace function batchwork_private.describe_report() returns jsonb
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    step batchwork_private.steps := batchwork_private.rendering_step();
    about batchwork_private.steps;
    report batchwork.reports;
    kept batchwork_private.kept_reports;
    wanted text := (batchwork_private.current_task()).source;
begin
    if step.about_no is null then
        insert into batchwork_private.kept_reports (run_id, step_no, about_no, name, format, attach)
        select step.run_id, step.step_no, step.step_no, name, format, true
        from batchwork.reports where name = wanted;
        about := step;
    else
        select * into kept from batchwork_private.kept_reports
        where run_id = step.run_id and step_no = step.step_no;
        select * into about from batchwork_private.steps where run_id = step.run_id and step_no = kept.about_no;
        wanted := kept.name;
        -- Its run may have ended, and then nothing else could stop it.
        perform set_config('statement_timeout', '30min', true);
    end if;
    select * into report from batchwork.reports where name = wanted;
    if not found then
        perform batchwork_private.fail('BW001', format('report "%s" does not exist', wanted));
    end if;
    return to_jsonb(report) || jsonb_build_object('facts', jsonb_build_array(
        array['Process', about.path], array['Run', step.run_id::text],
        array['Result', case when step.about_no is not null then coalesce(about.result, about.status) end],
        array['Due', to_char(step.due_at, 'YYYY-MM-DD HH24:MI TZ')],
        array['Prepared', to_char(batchwork_private.clock(), 'YYYY-MM-DD HH24:MI TZ')]),
        'params', array(
            select jsonb_build_array(name, step.params ->> name)
            from batchwork_private.params_in(report.query) name order by name));
end $$;

create or replace function batchwork_private.keep_report(rendered_as text, rendered bytea) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    update batchwork_private.kept_reports kept set format = rendered_as, content = rendered
    from batchwork_private.rendering_step() step
    where kept.run_id = step.run_id and kept.step_no = step.step_no
$$;

create or replace function batchwork_private.report_file_name(kept batchwork_private.kept_reports)
returns text
language sql stable as $$
    -- Several steps of one run may have the same report.
    select format('%s-%s%s.%s',
        regexp_replace(left(kept.name, 50), '^[.-]|[/\\:*?"<>|]', '_', 'g'), kept.run_id,
        case when kept.about_no > 0 then '-' || kept.about_no end, kept.format)
$$;

call batchwork_private.expose('report_file_name', 'describe_report', 'keep_report');
