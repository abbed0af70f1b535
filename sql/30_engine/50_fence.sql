-- The fence: work commits only while its claim stands.
--
-- A step's transaction inserts the step's row of `results`, and whoever takes the step away inserts
-- it instead. The primary key lets only one of them win, at any isolation level, and neither reads
-- what other workers write. A commit in the middle of a step locks the claim's row, which revoking
-- updates.

create or replace function batchwork_private.refuse_stale_attempt() returns void
language sql as $$
    select batchwork_private.fail('BW007', 'this attempt is no longer wanted',
        'Its run was canceled, timed out or handed to another worker.')
$$;

-- The claims that this backend may work on.
create or replace view batchwork_private.held_claims as
select * from batchwork_private.claims
where not revoked and pg_backend_pid() = any(backend_pids) and owner_role = batchwork_private.role_oid(session_user);

create or replace function batchwork_private.held_claim(claim bigint) returns batchwork_private.claims
language plpgsql stable as $$
declare
    held batchwork_private.claims;
begin
    select * into held from batchwork_private.held_claims where id = claim;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return held;
end $$;

-- The last call of a step's transaction. If the step was taken away, it fails on the primary key. Deferred
-- triggers must have run by now: from here on the step cannot be stopped, and they may wait for a lock.
-- `warnings_known` is false where the server commits by itself, before the worker has read the notices.
create or replace function batchwork_private.record_result(
    claim bigint, step_index integer, rows bigint, details jsonb, notes jsonb, warnings_known boolean
) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    -- A body can make this call, and what it stores is read where an error would hold up recovery.
    if details is not null or notes is not null then
        perform jsonb_populate_record(null::batchwork_private.attempts, notes);
        if jsonb_typeof(details) <> 'object' or jsonb_typeof(details -> 'computed') <> 'object'
            or details @? 'strict $.computed.* ? (@.type() != "object")'
        then
            perform batchwork_private.fail('BW002', 'these are not the details of a step''s result');
        end if;
    end if;
    insert into batchwork_private.results
    select claim, step_index, warnings_known, batchwork_private.clock(), rows, 'succeeded', details, notes
    from batchwork_private.held_claims where id = claim and step_index <= size and not is_test;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
    return true;
end $$;

-- The fence for a commit in the middle of a step.
create or replace function batchwork_private.hold_claim(claim bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    perform from batchwork_private.held_claims where id = claim for share;
    if not found then
        perform batchwork_private.refuse_stale_attempt();
    end if;
end $$;

-- Keeps a claimed step from committing, after waiting for a commit that is under way. Returns the
-- outcome that stands.
create or replace function batchwork_private.close_fence(claim bigint, step_index integer, wanted text)
returns text
language plpgsql as $$
begin
    insert into batchwork_private.results (claim_id, index, outcome) values (claim, step_index, wanted)
    on conflict do nothing;
    return (select outcome from batchwork_private.results where claim_id = claim and index = step_index);
end $$;

-- What a worker says of a step on its admin connection, where no rollback takes it back. A result that
-- is already there stands, and only gains the notes. The error of a worker that was told to stop is only
-- the echo of that.
create or replace function batchwork_private.record_report(
    claim batchwork_private.claims, step_index integer, failed boolean, given jsonb
) returns void
language sql as $$
    insert into batchwork_private.results (claim_id, index, outcome, notes)
    values (claim.id, step_index, case when failed and not claim.revoked then 'failed' else 'noted' end, given)
    on conflict (claim_id, index) do update set notes = excluded.notes, warnings_known = true
$$;

call batchwork_private.expose('record_result', 'hold_claim');
