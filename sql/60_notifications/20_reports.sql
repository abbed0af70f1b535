-- A process's reports are rendered by extra steps of its run, with negative numbers. Workers claim
-- them like any other, but they have no process and no parent, and so change no result.

create or replace function batchwork_private.start_report(step batchwork_private.steps) returns void
language sql as $$
    update batchwork_private.steps
    set status = 'running', action = 'execute', attempts = attempts + 1
    where run_id = step.run_id and step_no = step.step_no
$$;

create or replace function batchwork_private.order_reports(
    step batchwork_private.steps, process batchwork.processes
) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
begin
    -- Its parameters' types could hold the code of an editor whom the owner does not trust.
    if not exists (select from batchwork.process_reports where path = process.path)
        or not exists (
            select from batchwork_private.live_roles role
            where role.id = step.owner_id
                and batchwork_private.refusal(role.oid, process.path, process.editors) is null)
    then
        return;
    end if;
    with ordered as (
        insert into batchwork_private.kept_reports (run_id, step_no, about_no, name, format, attach)
        select step.run_id, nextval('batchwork_private.report_step_nos'), step.step_no, report.name,
            report.format, link.attach
        from batchwork.process_reports link
        join batchwork.reports report on report.name = link.report
        where link.path = process.path
        returning step_no
    )
    insert into batchwork_private.steps (
        run_id, step_no, last_no, owner_id, job_id, due_at, priority, request_type, time_zone, path, kind,
        needs, ready_at, params, param_types)
    select step.run_id, ordered.step_no, ordered.step_no, step.owner_id, step.job_id, step.due_at,
        step.priority, step.request_type, step.time_zone, step.path, 'report',
        batchwork_private.need(process.queue, 'sql'), moment, compiled.param_defaults || step.params,
        coalesce(step.param_types, '{}') || compiled.param_types
    from ordered, batchwork_private.compiled where compiled.process_id = process.id;
    perform batchwork_private.wake('batchwork_work');
end $$;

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
    wanted text := (select body from batchwork.processes where id = step.process_id);
begin
    if step.step_no >= 0 then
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
        array['Result', case when step.step_no < 0 then coalesce(about.result, about.status) end],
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
