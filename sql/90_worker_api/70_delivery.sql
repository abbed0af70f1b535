-- Handing messages to runners. Each runner has one sender for a route, so a message that it holds
-- when it asks for another was left by a sender that died.

create or replace function batchwork_private.offer_routes(
    who batchwork_private.caller, of_runner integer, offered text[]
) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    update batchwork_private.runners set routes = offered
    where id = (select id from batchwork_private.own_runner(who, of_runner))
$$;

-- A runner that has just started tries at once, since a restart often brings the remedy.
create or replace function batchwork_private.is_due(
    message batchwork_private.outbox, runner batchwork_private.runners, moment timestamptz
) returns boolean
language sql stable as $$
    select (message.try_at <= moment or message.tried_at < runner.started_at) and not batchwork_private.is_copy()
        and not (message.has_reports and message.queued_at > moment - interval '10 minutes' and exists (
            select from batchwork_private.kept_reports kept
            join batchwork_private.steps step using (run_id, step_no)
            where run_id = message.run_id and kept.about_no = message.step_no and kept.attach
                and step.finished_at is null))
$$;

-- The next message for these routes, now in this runner's hands, or null.
create or replace function batchwork_private.take_message(
    who batchwork_private.caller, of_runner integer, wanted_routes text[]
) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moment timestamptz := batchwork_private.clock();
    runner batchwork_private.runners;
    message batchwork_private.outbox;
begin
    perform batchwork_private.require_admin(who, 'deliver notifications');
    select * into runner from batchwork_private.runners where id = of_runner and not lost;
    if not found then
        perform batchwork_private.fail('BW007', 'this runner was given up as lost');
    end if;
    select * into message from batchwork_private.outbox unsent
    where id = (
        select head.id from unnest(wanted_routes) wanted, lateral (
            select id, tries from batchwork_private.outbox candidate
            where route = wanted and try_at is not null and batchwork_private.is_due(candidate, runner, moment)
                -- Not a join, which would not be done again for a row that has just been taken.
                and coalesce(taken_by, of_runner) <> all(array(
                    select id from batchwork_private.runners where id <> of_runner and not lost))
            order by tries, id limit 1
            for no key update skip locked
        ) head
        order by head.tries, head.id limit 1);
    if not found then
        return null;
    end if;
    update batchwork_private.outbox set taken_by = of_runner where id = message.id;
    return json_build_object(
        'id', message.id, 'run_id', message.run_id, 'address', message.address,
        'subject', message.subject, 'body', message.body,
        'key', md5(concat_ws('/', current_database(), message.id, extract(epoch from message.queued_at))));
end $$;

-- What goes with a message: a file, or why it is left out.
create or replace function batchwork_private.attachments_of(who batchwork_private.caller, message_id bigint)
returns table (file_name text, content bytea, excuse text)
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.require_admin(who, 'deliver notifications');
    select file_name, case when excuse is null then content end,
        'Report "' || name || '" is not attached: ' || excuse
    from (
        select batchwork_private.report_file_name(kept) as file_name, kept.name, kept.content, case
            when kept.content is null and step.run_id is null then 'its run has been cleared'
            when kept.content is null and step.finished_at is null
                then format('it is not ready yet (batchwork report %s saves it)', kept.run_id)
            when kept.content is null then concat('it failed: ', step.message)
            when sum(length(kept.content)) over (order by length(kept.content), kept.step_no) > 10 * 1024 * 1024
                then format('a message carries at most 10 MB (batchwork report %s saves it)', kept.run_id)
        end as excuse
        from batchwork_private.outbox message
        join batchwork_private.kept_reports kept
            on kept.run_id = message.run_id and kept.about_no = message.step_no and kept.attach
        left join batchwork_private.steps step on (step.run_id, step.step_no) = (kept.run_id, kept.step_no)
        where message.id = message_id and message.has_reports
    ) classified
    order by file_name;
$$;

-- A null `problem` means sent. `stage`, `code` and `status` are the server's refusal, if there was one.
-- A result tells the sender to try again at once without the files, and is the reason to give for that.
-- A later try has the files again, since the server's limit may have been raised.
create or replace function batchwork_private.complete_message(
    who batchwork_private.caller, of_runner integer, message_id bigint, had_files boolean, problem text,
    stage text, code integer, status text
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    moment timestamptz := batchwork_private.clock();
    message batchwork_private.outbox;
    fault text := batchwork_private.judge_refusal(stage, code, status);
    is_final boolean;
begin
    perform batchwork_private.require_admin(who, 'deliver notifications');
    select * into message from batchwork_private.outbox
    where id = message_id and sent_at is null and (problem is null or taken_by = of_runner) for no key update;
    if not found then
        return null;
    elsif had_files and fault = 'size' then
        return 'the server refused the message as too large';
    elsif had_files and fault = 'content' then
        return 'the server refused the message with its attachments';
    end if;
    is_final := fault = 'recipient' or message.queued_at < moment - batchwork_private.delivery_window();
    update batchwork_private.outbox
    set taken_by = null, tries = tries + 1, tried_at = moment, error = left(problem, 2000),
        sent_at = case when problem is null then moment end,
        try_at = case when problem is not null and not is_final
            then moment + least(2 ^ least(tries, 10), 300) * interval '1 second' end
    where id = message_id;
    if problem is not null and (is_final or message.tries = 0) then
        perform batchwork_private.log_event('error', (select name from batchwork_private.runners where id = of_runner),
            format('delivery of run %s''s notification to %s failed, and %s: %s', message.run_id, message.address,
                case when is_final then 'is given up' else 'will be tried again' end, problem));
    end if;
    return null;
end $$;

-- For `run --drain`, which gives each message one try: an outage must not keep it from exiting.
create or replace function batchwork_private.has_messages(who batchwork_private.caller, of_runner integer)
returns boolean
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select exists (
        select from batchwork_private.own_runner(who, of_runner) runner, batchwork_private.outbox message
        where route = any(runner.routes) and try_at is not null and (tried_at >= runner.started_at) is not true
            and batchwork_private.is_due(message, runner, batchwork_private.clock()))
$$;

call batchwork_private.expose('offer_routes', 'take_message', 'attachments_of', 'complete_message',
    'has_messages');
