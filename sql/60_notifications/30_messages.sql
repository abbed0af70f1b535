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
        -- As in is_member, but that holds for every superuser. PostgreSQL 15 has neither column.
        where not to_jsonb(membership) @> '{"inherit_option": false, "set_option": false}'
    )
    select distinct given, contact.address
    from (select distinct given from member) wanted
    left join (
        select given, address from member join batchwork.contacts
            on contacts.name in (given,
                (select rolname::text collate "default" from pg_catalog.pg_roles where oid = role))
    ) contact using (given)
$$;

create type batchwork_private.message as (
    run_id bigint, step_no integer, owner_id integer, path text, is_ended boolean, subject text, body text
);

-- `is_trouble` brings in settings.notify_to when `names` reach nobody.
create or replace function batchwork_private.queue_messages(
    messages batchwork_private.message[], names text[], is_trouble boolean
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
        select run_id, step_no, owner_id, path, recipient.address, subject, body,
            is_ended and exists (
                select from batchwork_private.kept_reports
                where run_id = message.run_id and about_no = message.step_no and attach offset 0),
            moment, case when recipient.error is null then moment end, recipient.error
        from unnest(messages) message;
        if recipient.error is null then
            perform batchwork_private.wake('batchwork_outbox');
        else
            perform batchwork_private.log_event('error', null,
                format('cannot notify of run %s: %s', run_id, recipient.error))
            from unnest(messages);
        end if;
    end loop;
end $$;

-- The first rows that failed a check in these steps, as lines of a message.
create or replace function batchwork_private.failed_checks(of_run bigint, first_no integer, final_no integer)
returns text
language sql stable as $$
    select e'Failed a check:\n' || string_agg(format('  %s: %s', path, left(item::text, 500)), e'\n') from (
        select step.path, reject.item from batchwork_private.steps step, lateral (
            select item from batchwork_private.rejects where run_id = step.run_id and step_no = step.step_no
            order by position limit 10) reject
        where run_id = of_run and step_no between first_no and final_no and kind = 'check' and items_failed > 0
        order by step_no limit 10) first
$$;

-- The verdict and the reason are each step's own, unless they are given.
create or replace function batchwork_private.queue_summaries(
    ids batchwork_private.step_id[], names text[], is_trouble boolean,
    given_verdict text default null, given_reason text default null
) returns void
language plpgsql set timezone = 'UTC' as $$
declare
    spelling constant text := 'YYYY-MM-DD HH24:MI:SS ';
begin
    if (cardinality(names) > 0 or is_trouble and (select notify_to <> '{}' from batchwork.settings)) is not true then
        return;
    end if;
    perform batchwork_private.queue_messages(array(
        select (run_id, step_no, owner_id, path, finished_at is not null,
            format('[Batchwork] %s: %s (run %s)', path, verdict, run_id),
            concat_ws(e'\n',
                'Process: ' || path,
                'Result: ' || verdict,
                'Reason: ' || coalesce(given_reason, message),
                'Records: ' || nullif(concat_ws(', ', items_total || ' in all', items_done || ' done',
                    items_failed || ' rejected'), ''),
                case when items_failed > 0 then batchwork_private.failed_checks(run_id, step_no, last_no) end,
                'Run: ' || run_id,
                'Due: ' || to_char(due_at at time zone time_zone, spelling) || time_zone,
                'Ended: ' || to_char(finished_at at time zone time_zone, spelling) || time_zone,
                '', 'For details: batchwork show ' || run_id))::batchwork_private.message
        from batchwork_private.steps_in(ids), lateral (select coalesce(given_verdict, result, status)) own (verdict)
    ), names, is_trouble);
end $$;

create or replace function batchwork_private.announce_ends() returns trigger
language plpgsql as $$
declare
    process batchwork.processes;
    is_trouble boolean := new.are_runs and new.result is not distinct from 'error';
    wanted boolean;
begin
    -- Of skipped steps, only a firing that was dropped is news.
    if new.request_type = 'test' or new.status = 'skipped' and coalesce(new.cause, 'only_if') = 'only_if' then
        return new;
    elsif new.are_reports then
        perform batchwork_private.log_event('error', step.runner,
            format('report "%s" of run %s failed: %s', kept.name, run_id, step.message))
        from batchwork_private.steps_in(new.ids) step join batchwork_private.kept_reports kept using (run_id, step_no)
        where content is null;
        perform batchwork_private.wake('batchwork_outbox');
        return new;
    end if;
    select * into process from batchwork.processes where id = new.process_id;
    process.notify_to := batchwork_private.recipients(process);
    if new.status = 'skipped' then
        perform batchwork_private.queue_summaries(
            new.ids, case when process.notify_when <> 'never' then process.notify_to end, true);
        return new;
    end if;
    if exists (select from batchwork.process_reports where path = process.path) then
        perform batchwork_private.order_reports(step, process) from batchwork_private.steps_in(new.ids) step;
    end if;
    wanted := case process.notify_when
        when 'always' then true
        when 'not_success' then new.result is distinct from 'success'
        when 'failure' then new.result = 'error'
    end;
    if process.kind = 'notify' and process.editors = '{}' and new.result <> 'error' then
        perform batchwork_private.queue_messages(array(
            select (run_id, step_no, owner_id, path, true,
                coalesce(process.options ->> 'subject', format('[Batchwork] %s (run %s)', path, run_id)),
                process.body)::batchwork_private.message
            from batchwork_private.steps_in(new.ids)
        ), process.notify_to, coalesce(process.notify_to, '{}') = '{}');
    elsif wanted or is_trouble then
        perform batchwork_private.queue_summaries(new.ids, case when wanted then process.notify_to end, is_trouble);
    end if;
    return new;
end $$;

create or replace trigger announce_ends instead of insert on batchwork_private.step_ends
for each row execute function batchwork_private.announce_ends();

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
            run.alert_at - run.due_at) || coalesce('; ' || batchwork_private.shown_message(run), '');
        perform batchwork_private.log_event(
            'warning', null, format('run %s of "%s" is late: %s', run.run_id, run.path, reason));
        perform batchwork_private.queue_summaries(array[(run.run_id, 0)::batchwork_private.step_id],
            (select batchwork_private.recipients(p) from batchwork.processes p where id = run.process_id),
            true, 'late', reason);
    end loop;
    return seen = slice;
end $$;

-- A server's refusal may quote the address, and a channel's name is one.
create or replace view batchwork.notifications with (security_barrier) as
select message.run_id, coalesce(step.path, message.path) as path,
    case when is_admin then address end as address, sent_at,
    coalesce(
        case when is_admin or address is null then error
            when error is not null then 'delivery failed: an administrator can read why' end,
        case when try_at is not null and not exists (
            select from batchwork_private.runners where route = any(routes) and not lost)
        then 'waiting for a runner that has '
            || case when route = '@' then '--smtp' when is_admin then '--channel ' || route else 'its --channel' end
        end) as error,
    subject, body, message.queued_at, tries, try_at as next_try_at
from batchwork_private.outbox message
left join batchwork_private.steps step using (run_id, step_no),
    (select (select batchwork_private.is_admin(current_user))) caller (is_admin)
where message.owner_id = any((select batchwork_private.own_role_ids(current_user))::integer[])
    or exists (select from batchwork_private.step_details where run_id = message.run_id and step_no = message.step_no
        offset 0);
comment on view batchwork.notifications is 'A row per message and address, from the moment that it is queued.';
comment on column batchwork.notifications.address is 'For administrators. Null if a name in notify_to has no contact.';
comment on column batchwork.notifications.error is 'Why the last try failed, or none is made. Null once it is sent.';
comment on column batchwork.notifications.next_try_at is 'Null once it is sent or given up.';
comment on column batchwork.notifications.tries is 'How often delivery was tried.';

grant select on batchwork.notifications to public;
