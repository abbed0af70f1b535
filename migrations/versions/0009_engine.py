"""Explicit states for steps, claims as rows of their own, and one way to wait for a lock."""

from batchwork.install import drop_logic, run_script

revision = "0009"
down_revision = "0008"

# The installed release knows best what its claims mean, so it gives them back itself.
GIVE_BACK_CLAIMS = """
lock table batchwork_private.steps, batchwork_private.workers, batchwork_private.chunks;
do $$
declare
    worker batchwork_private.workers;
begin
    update batchwork_private.workers
    set revoked = 'shutdown', lost_because = 'its runner did not stop before the upgrade',
        gone_at = coalesce(gone_at, now());
    for worker in select * from batchwork_private.workers where claim_id is not null loop
        perform batchwork_private.settle_claim(worker, 0);
    end loop;
    delete from batchwork_private.runners;
end $$;
"""

# The table is altered in place, so that only unfinished and unusual rows are rewritten.
STEPS = """
drop index batchwork_private.steps_ready, batchwork_private.steps_by_awaited_lock;
alter table batchwork_private.steps rename ready_at to queued_at;
alter table batchwork_private.steps
    add state text not null default 'ended',
    add waits_for text,
    add lock_key text collate "C",
    add holds_locks boolean not null default false,
    add queue_rank bigint,  -- lower goes first
    add last_action text,  -- the last that this attempt completed
    add time_left interval,  -- of its timeout, while it has no worker
    add conflicts smallint not null default 0,
    add row_count bigint,
    add cause text,  -- of its ending, where code must tell one from another
    add about_no integer,  -- the step whose report this one renders
    add unresumable text;

update batchwork_private.steps
set unresumable = case when outcome ? 'resumed' then 'resumed' else 'pruned' end
where outcome ?| '{resumed,pruned}';
update batchwork_private.steps
set cause = case when message like 'skipped the firings%' then 'overlap' else 'missed' end
where on_overlap is not null and status = 'skipped' and message ~ '^(skipped|missed) the firings';

-- Steps that render reports had negative numbers. They now follow the run's other steps.
with renumbered as (
    select report.run_id, report.step_no, kept.about_no,
        (run.last_no + row_number() over (partition by report.run_id order by report.step_no desc))::integer as new_no
    from batchwork_private.steps report
    join batchwork_private.steps run on run.run_id = report.run_id and run.step_no = 0
    left join batchwork_private.kept_reports kept on (kept.run_id, kept.step_no) = (report.run_id, report.step_no)
    where report.step_no < 0
), steps as (
    update batchwork_private.steps step set step_no = new_no, last_no = new_no, about_no = coalesce(old.about_no, 0)
    from renumbered old where (step.run_id, step.step_no) = (old.run_id, old.step_no)
), attempts as (
    update batchwork_private.attempts attempt set step_no = new_no
    from renumbered old where (attempt.run_id, attempt.step_no) = (old.run_id, old.step_no)
), batches as (
    update batchwork_private.batches batch set step_no = new_no
    from renumbered old where (batch.run_id, batch.step_no) = (old.run_id, old.step_no)
)
update batchwork_private.kept_reports kept set step_no = new_no
from renumbered old where (kept.run_id, kept.step_no) = (old.run_id, old.step_no);
drop sequence batchwork_private.report_step_nos;

-- A run that waited for a lock or for its job's previous run becomes ready. It is blocked again
-- when a worker first looks at it.
update batchwork_private.steps step
set (state, waits_for) = (
        select case when waits is null then 'ready' else 'blocked' end, waits
        from (values (case
            when queued_at is not null or wake_at = 'infinity' or awaited_lock is not null then null
            when wake_at is not null then 'time'
            when action in ('serial', 'parallel') then 'children'
            else 'turn'
        end)) verdict (waits)),
    wake_at = case when wake_at < 'infinity' and awaited_lock is null then wake_at end,
    message = case when wake_at = 'infinity' or awaited_lock is not null then null else message end,
    queued_at = due_at,
    queue_rank = -2 * priority::bigint - (attempts > 0 or step_no > 0)::integer,
    needs = coalesce(needs, (select needs from batchwork_private.compiled where process_id = step.process_id), '*'),
    last_action = case
        when action in ('records', 'undo') then 'list'
        when action = 'sleep' then action
        when action in ('execute', 'list') then 'validate'
        when action <> 'test' then 'defaults'
    end,
    holds_locks = exists (
        select from batchwork_private.held_locks where run_id = step.run_id and step_no = step.step_no)
        or (on_overlap in ('wait', 'skip') and attempts > 0 and step_no = 0) is true,
    claim_id = null
where finished_at is null;

alter table batchwork_private.batches add undo_abandoned boolean not null default false;
update batchwork_private.batches set undo_abandoned = true
where (run_id, step_no) in (select run_id, step_no from batchwork_private.steps where outcome ? 'abandoned');

alter table batchwork_private.steps
    alter state drop default,
    drop awaited_lock,
    drop outcome,
    drop constraint an_ended_step_has_a_finish_time,
    add constraint state_has_what_it_needs check (case state
        when 'blocked' then waits_for = any('{turn,children,time,lock}')
        when 'ready' then needs is not null and queue_rank is not null
        when 'claimed' then status = 'running'
        when 'ended' then status = any('{finished,canceled,skipped}')
    end is true),
    add constraint only_an_ended_step_has_a_finish_time check ((state = 'ended') = (finished_at is not null));
create index steps_ready on batchwork_private.steps
    (needs, owner_id, queue_rank, queued_at, run_id, step_no) where state = 'ready';
create index steps_by_lock on batchwork_private.steps
    (lock_key, needs, owner_id, queue_rank, run_id, step_no) where lock_key is not null;
"""

LOCKS = """
alter table batchwork_private.held_locks drop constraint held_locks_pkey, replica identity full;
alter table batchwork_private.held_locks add key text collate "C", alter name drop not null;
update batchwork_private.held_locks
set key = case when scope = '' then 'lock ' else 'scope ' || scope || ' ' end || name;
alter table batchwork_private.held_locks drop scope, add primary key (key), replica identity default;
insert into batchwork_private.held_locks (key, run_id, step_no)
select 'job ' || job_id, min(run_id), 0 from batchwork_private.steps
where on_overlap in ('wait', 'skip') and finished_at is null and step_no = 0 and attempts > 0
group by job_id;

-- Locks that may be free and have a waiter.
create table batchwork_private.lock_wakeups (
    id bigint generated always as identity primary key,
    key text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off);
"""

CLAIMS = """
alter table batchwork_private.workers
    drop claim_id, drop owner_id, drop owner_role, drop owner_pids, drop run_ids, drop step_nos, drop action,
    drop attempt, drop self_contained, drop reject_limit, drop spreads, drop keeps_finished, drop items_done,
    drop warning;

alter table batchwork_private.sessions add role_settings text not null;

-- The steps that a worker has in hand, in the order in which it does them.
create sequence batchwork_private.claim_ids;
drop sequence batchwork_private.claim_numbers;
create table batchwork_private.claims (
    id bigint primary key,
    worker_id integer not null,
    owner_id integer not null,
    owner_role oid not null,
    size integer not null,
    most integer not null,  -- how many steps it could have taken
    only_index integer,  -- set once a single step is left to do
    attempt integer not null,
    reject_limit integer,
    items_done bigint not null default 0,
    revoked boolean not null default false,
    recovered boolean not null default false,
    is_test boolean not null,
    spreads boolean,
    keeps_finished boolean,
    action text not null,  -- of its first step
    backend_pids integer[] not null,  -- the owner's sessions that may work on it
    warning text,
    run_ids bigint[] not null,
    step_nos integer[] not null
) with (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = off,
    toast.vacuum_truncate = off
);
alter table batchwork_private.claims alter run_ids set storage external, alter step_nos set storage external;
create index batch_claims on batchwork_private.claims ((run_ids[1]), (step_nos[1]))
    where action in ('records', 'undo');

-- What became of a claim's step. The primary key is the fence: only the first to insert counts.
create table batchwork_private.results (
    claim_id bigint,
    index integer,
    warnings_known boolean not null default true,
    finished_at timestamptz,
    row_count bigint,
    outcome text not null,
    details jsonb,
    notes jsonb,
    primary key (claim_id, index)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
"""

# Filled again when the logic is applied.
COMPILED = """
delete from batchwork_private.compiled;
alter table batchwork_private.compiled
    drop plain,
    add disabled_by text,
    add statement_timeout text,
    add procedures text[] not null,
    add prelude text,
    add condition text,
    add declares boolean not null,
    add param_columns text not null,
    add default_queries jsonb not null,
    add inherits_from integer[] not null;
"""

JOBS = """
drop index batchwork.special_jobs_by_due_time;
create index recurring_jobs_by_due_time on batchwork.scheduled_jobs (next_at)
    where next_at is not null and repeat is not null;
create index one_off_jobs_by_process on batchwork.scheduled_jobs (job_name, priority desc, next_at)
    where next_at is not null and repeat is null;
"""


def upgrade() -> None:
    run_script(GIVE_BACK_CLAIMS)
    drop_logic()
    run_script(STEPS + LOCKS + CLAIMS + COMPILED + JOBS)
