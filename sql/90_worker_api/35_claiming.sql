-- A worker's calls on its admin connection.

create or replace function batchwork_private.own_claim(of_worker integer, wanted bigint)
returns batchwork_private.claims
language plpgsql as $$
declare
    worker batchwork_private.workers := batchwork_private.own_worker(of_worker);
    claim batchwork_private.claims;
begin
    select * into claim from batchwork_private.claims where id = wanted and worker_id = worker.id and not recovered;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return claim;
end $$;

-- How long after a claim its worker may still begin a step, and so how late a timeout may come.
create or replace function batchwork_private.start_window(segments batchwork_private.segment[]) returns float8
language plpgsql stable as $$
declare
    seconds float8 := 0.75;
begin
    for number in 1 .. cardinality(segments) loop
        seconds := least(seconds, date_part('epoch', (segments[number].process).timeout) / 10);
    end loop;
    return seconds;
end $$;

-- Going by the last claim, which used `share` of its window: at most 0.4 of a window's work. A step that
-- takes over a fifteenth of a window gains nothing from sharing, so the size falls to 1 on the way there.
-- Steps that only moved on to their next action say nothing of how long that takes, so cannot make it grow.
create or replace function batchwork_private.next_claim_size(most integer, done integer, ended integer, share float8)
returns integer
language plpgsql immutable as $$
declare
    in_a_window float8 := case when ended > 0 then ended else done end / greatest(share, 1e-6);
begin
    return greatest(1, least(1000, 0.4 * in_a_window, (in_a_window / 15) ^ 2,
        case when ended > 0 then 8 * ended else most end));
end $$;

-- A worker's main call: completes its last claim, of which it did `done` steps in `share` of its window, and
-- takes the next if that is `wanted`. Returns a claim, {"login": role} when the worker must first
-- open a session, or {"wait": seconds}.
create or replace function batchwork_private.claim(
    of_worker integer, last_claim bigint, done integer, share float8, wanted boolean
) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    most_rounds constant integer := 100;
    claim batchwork_private.claims;
    ended integer;
    most integer := 1;
    runner record;
    queue record;
    taken record;
    is_contested boolean := false;
begin
    if last_claim is not null then
        claim := batchwork_private.own_claim(of_worker, last_claim);
        ended := batchwork_private.complete_claim(claim, done);
        most := batchwork_private.next_claim_size(claim.most, done, ended, share);
    end if;
    -- The lock keeps the worker from being given up while it takes a claim that nobody would recover.
    select runners.id, name, serves, paused,
        extract(epoch from coalesce(runners.poll_interval, settings.poll_interval)) as wait
    into runner
    from batchwork_private.workers join batchwork_private.runners on runners.id = runner_id, batchwork.settings
    where workers.id = of_worker and revoked is null and workers.backend_pid = pg_backend_pid()
        and backend_role = batchwork_private.role_oid(session_user)
    for share of workers;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;

    <<rounds>>
    for round in 1 .. case when wanted and not runner.paused then most_rounds else 0 end loop
        is_contested := batchwork_private.grant_locks();
        for queue in
            select head, role.oid, role.name, session.pid
            from batchwork_private.queue_heads head
            left join batchwork_private.live_roles role on role.id = head.owner_id,
            lateral (
                select min(backend_pid) from batchwork_private.sessions
                where worker_id = of_worker and owner_id = head.owner_id and role.can_login
                    and role_settings = batchwork_private.role_settings(role.oid)) session (pid)
            where batchwork_private.can_serve(runner.serves, head.needs)
            order by head.queue_rank, head.queued_at, head.run_id, head.step_no
        loop
            if queue.oid is not null and queue.pid is null then
                if not exists (
                    select from batchwork_private.login_failures
                    where runner_id = runner.id and owner_id = (queue.head).owner_id
                        and failed_at > batchwork_private.clock() - interval '2 seconds'
                ) then
                    return json_build_object('login', queue.name, 'owner', (queue.head).owner_id);
                end if;
                runner.wait := least(runner.wait, 2);
                continue;
            end if;
            claim := null;
            claim.id := nextval('batchwork_private.claim_ids');
            claim.worker_id := of_worker;
            claim.owner_id := (queue.head).owner_id;
            claim.owner_role := queue.oid;
            claim.backend_pids := array[queue.pid];
            claim.most := most;
            taken := batchwork_private.claim_steps(queue.head, runner.name, claim);
            if taken.segments is not null then
                claim := taken.claim;
                return json_build_object('id', claim.id, 'owner', claim.owner_id, 'size', claim.size,
                    'window', batchwork_private.start_window(taken.segments), 'inputs', taken.inputs,
                    'segments', batchwork_private.describe_segments(taken.segments, claim));
            elsif taken.has_moved then
                runner.wait := case when round < most_rounds then runner.wait else 0 end;
                continue rounds;
            end if;
            is_contested := true;
        end loop;
        exit;
    end loop;
    return json_build_object('wait', case when is_contested then least(runner.wait, 0.01) else runner.wait end);
end $$;

create or replace function batchwork_private.report_step(
    of_worker integer, claim bigint, step_index integer, failed boolean, notes jsonb
) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select batchwork_private.record_report(batchwork_private.own_claim(of_worker, claim), step_index, failed, notes)
$$;

create or replace function batchwork_private.report_progress(
    of_worker integer, claim bigint, done bigint, total bigint, uncommitted bigint
) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    held batchwork_private.claims := batchwork_private.own_claim(of_worker, claim);
begin
    if held.revoked then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    perform batchwork_private.record_progress(held, done, total, uncommitted);
end $$;

create or replace function batchwork_private.keep_batch(of_worker integer, claim bigint, has_collided boolean)
returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return batchwork_private.role_in_batch(
        batchwork_private.own_claim(of_worker, claim), batchwork_private.own_worker(of_worker), has_collided);
end $$;

-- Whether a worker's backend waits for a lock of another worker of its batch, or is in a deadlock with anyone.
-- Extending a table is over too soon to count.
create or replace function batchwork_private.is_colliding(of_worker integer, claim bigint) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    own batchwork_private.claims := batchwork_private.own_claim(of_worker, claim);
    blockers integer[] := pg_blocking_pids(own.backend_pids[1]);
begin
    if blockers = '{}' then
        return false;
    end if;
    return exists (
        select from batchwork_private.claims
        where action in ('records', 'undo') and run_ids[1] = own.run_ids[1] and step_nos[1] = own.step_nos[1]
            and backend_pids && blockers
    ) and exists (select from pg_locks where pid = own.backend_pids[1] and not granted and locktype <> 'extend')
    or own.backend_pids[1] in (
        with recursive blocker (pid) as (
            select unnest(blockers) union select unnest(pg_blocking_pids(pid)) from blocker
        )
        table blocker);
end $$;

-- Records what became of a test run's step, and returns the segment of the next, or null at the end.
-- `outcome` is as step_program leaves it. The timeout is for a body that has locked its own run.
create or replace function batchwork_private.advance_test(
    of_worker integer, claim bigint, failed boolean, outcome jsonb, notes jsonb
) returns json
language plpgsql security definer set search_path = pg_catalog, pg_temp set lock_timeout = '30s' as $$
declare
    held batchwork_private.claims := batchwork_private.own_claim(of_worker, claim);
    segments batchwork_private.segment[] := batchwork_private.advance_test_claim(held,
        (batchwork_private.step_at(held.run_ids[1], held.step_nos[1])).runner,
        failed, nullif(outcome -> 1, 'null'), notes, (outcome ->> 0)::bigint);
begin
    return case when segments is not null then (batchwork_private.describe_segments(segments, held))[1] end;
end $$;

-- The same for every attempt at a step, and in the runs that resume it.
create or replace function batchwork_private.step_key(of_worker integer, of_run bigint, number integer)
returns text
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select md5(concat_ws('/', job_id, extract(epoch from due_at), step_no, batchwork_private.identity_at(due_at)))
    from batchwork_private.own_worker(of_worker), batchwork_private.step_at(of_run, number)
$$;

call batchwork_private.expose(
    'claim', 'report_step', 'report_progress', 'keep_batch', 'is_colliding', 'advance_test', 'step_key');
