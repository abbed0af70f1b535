-- Who hears of what. A message is queued by the transaction that makes it true.

-- A name leads to its own contacts and, if it is a role, to those of its members at any depth.
-- A name that leads nowhere comes back with a null address.
create or replace function batchwork_private.addresses_of(names text[])
returns table (name text, address text)
language sql stable as $$
    with recursive member as (
        select given, batchwork_private.role_oid(given) as role from unnest(names) given where given <> ''
        union
        select member.given, membership.member
        from member join pg_catalog.pg_auth_members membership on membership.roleid = member.role
    )
    select distinct given, contact.address
    from (select distinct given from member) wanted
    left join (
        select given, address from member join batchwork.contacts
            on contacts.name in (given, (select rolname::text collate "default" from pg_catalog.pg_roles where oid = role))
    ) contact using (given)
$$;

-- `is_trouble` brings in settings.notify_to when `names` reach nobody.
create or replace function batchwork_private.queue_message(
    step batchwork_private.steps, names text[], is_trouble boolean, subject text, body text
) returns void
language plpgsql as $$
declare
    moment timestamptz := batchwork_private.clock();
    recipient record;
begin
    if is_trouble and not exists (select from batchwork_private.addresses_of(names) where address is not null) then
        names := names || (select notify_to from batchwork.settings);
    end if;
    for recipient in
        select distinct address, case when address is null then
            format('"%s" has no address: add a row to batchwork.contacts', name) end as error
        from batchwork_private.addresses_of(names) order by address
    loop
        insert into batchwork_private.outbox (
            run_id, step_no, owner_id, path, address, subject, body, has_reports, queued_at, try_at, error)
        values (step.run_id, step.step_no, step.owner_id, step.path, recipient.address, subject, body,
            step.finished_at is not null and exists (
                select from batchwork_private.kept_reports
                where run_id = step.run_id and about_no = step.step_no and attach),
            moment, case when recipient.error is null then moment end, recipient.error);
        if recipient.error is null then
            perform batchwork_private.wake('batchwork_outbox');
        else
            perform batchwork_private.log_event('error', null,
                format('cannot notify of run %s: %s', step.run_id, recipient.error));
        end if;
    end loop;
end $$;

create or replace function batchwork_private.queue_summary(
    step batchwork_private.steps, names text[], is_trouble boolean, verdict text, reason text
) returns void
language plpgsql set timezone = 'UTC' as $$
declare
    spelling constant text := 'YYYY-MM-DD HH24:MI:SS ';
begin
    if (cardinality(names) > 0 or is_trouble and (select notify_to <> '{}' from batchwork.settings)) is not true then
        return;
    end if;
    perform batchwork_private.queue_message(step, names, is_trouble,
        format('[Batchwork] %s: %s (run %s)', step.path, verdict, step.run_id),
        concat_ws(e'\n',
            'Process: ' || step.path,
            'Result: ' || verdict,
            'Reason: ' || reason,
            'Records: ' || nullif(concat_ws(', ', step.items_total || ' in all', step.items_done || ' done',
                step.items_failed || ' rejected'), ''),
            'Run: ' || step.run_id,
            'Due: ' || to_char(step.due_at at time zone step.time_zone, spelling) || step.time_zone,
            'Ended: ' || to_char(step.finished_at at time zone step.time_zone, spelling) || step.time_zone,
            '', 'For details: batchwork show ' || step.run_id));
end $$;

-- Called for every step that ends, except the plain successes, which have nothing to announce.
create or replace function batchwork_private.announce_end(of_run bigint, number integer) returns void
language plpgsql as $$
declare
    step batchwork_private.steps;
    process batchwork.processes;
    wanted boolean;
begin
    select * into step from batchwork_private.steps where run_id = of_run and step_no = number;
    if step.request_type = 'test' or step.status = 'skipped' then
        return;
    elsif number < 0 then
        perform batchwork_private.log_event('error', step.runner,
            format('report "%s" of run %s failed: %s', name, of_run, step.message))
        from batchwork_private.kept_reports where run_id = of_run and step_no = number and content is null;
        perform batchwork_private.wake('batchwork_outbox');
        return;
    end if;
    select * into process from batchwork.processes where id = step.process_id;
    perform batchwork_private.order_reports(step, process);
    if step.kind = 'notify' and step.result <> 'error' then
        perform batchwork_private.queue_message(step, process.notify_to,
            coalesce(process.notify_to, '{}') = '{}',
            coalesce(process.options ->> 'subject', format('[Batchwork] %s (run %s)', step.path, of_run)),
            process.body);
        return;
    end if;
    wanted := case process.notify_when
        when 'always' then true
        when 'not_success' then step.result is distinct from 'success'
        when 'failure' then step.result = 'error'
    end;
    if wanted or number = 0 and step.result = 'error' then
        perform batchwork_private.queue_summary(step, case when wanted then process.notify_to end,
            step.result = 'error' and number = 0, coalesce(step.result, step.status), step.message);
    end if;
end $$;

create or replace function batchwork_private.announce_dropped(run_ids bigint[]) returns void
language sql as $$
    select batchwork_private.queue_summary(
        run, case when process.notify_when <> 'never' then process.notify_to end, true, 'skipped', run.message)
    from batchwork_private.steps run
    left join batchwork.processes process on process.id = run.process_id
    where run.run_id = any(run_ids) and run.step_no = 0
$$;

-- Raises each run's alert_after once. True if there is more.
create or replace function batchwork_private.announce_late(moment timestamptz) returns boolean
language plpgsql as $$
declare
    slice constant integer := 100;
    run batchwork_private.steps;
    reason text;
    seen integer := 0;
begin
    for run in
        select * from batchwork_private.steps
        where alert_at <= moment and finished_at is null
            and not exists (select from batchwork_private.late_runs where run_id = steps.run_id)
        order by alert_at, run_id limit slice
    loop
        seen := seen + 1;
        continue when not pg_try_advisory_xact_lock(hashtext('batchwork alert'), hashint8(run.run_id));
        insert into batchwork_private.late_runs values (run.run_id) on conflict do nothing;
        continue when not found;
        reason := format('it is still %s, %s after it was due (its alert_after)', run.status,
            run.alert_at - run.due_at) || coalesce('; ' || coalesce(
                case when run.ready_at is not null then batchwork_private.obstacle(run.needs, run.owner_id) end,
                run.message), '');
        perform batchwork_private.log_event(
            'warning', null, format('run %s of "%s" is late: %s', run.run_id, run.path, reason));
        perform batchwork_private.queue_summary(
            run, (select notify_to from batchwork.processes where id = run.process_id), true, 'late', reason);
    end loop;
    return seen = slice;
end $$;

create or replace view batchwork.notifications with (security_barrier) as
select message.run_id, coalesce(step.path, message.path) as path, address, sent_at,
    coalesce(error, case
        when try_at is not null and not exists (
            select from batchwork_private.runners where route = any(routes) and not lost)
        then 'waiting for a runner that has ' || case route when '@' then '--smtp' else '--channel ' || route end
    end) as error,
    subject, body, queued_at, tries, try_at as next_try_at
from batchwork_private.outbox message
left join batchwork_private.steps step using (run_id, step_no)
where message.owner_id = any((select batchwork_private.own_role_ids(current_user))::integer[]);
comment on view batchwork.notifications is 'A row per message and address, from the moment that it is queued.';
comment on column batchwork.notifications.address is 'Null if a name in notify_to has no contact.';
comment on column batchwork.notifications.error is 'Why the last try failed, or none is made. Null once it is sent.';
comment on column batchwork.notifications.next_try_at is 'Null once it is sent or given up.';
comment on column batchwork.notifications.tries is 'How often delivery was tried.';

grant select on batchwork.notifications to public;
