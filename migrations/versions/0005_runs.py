"""Runs, their steps and records, and the runners that work on them."""

from batchwork.install import run_script

revision = "0005"
down_revision = "0004"

# A run is its step 0. The others are numbered depth first, so step_no..last_no is a subtree.
# An unfinished step that is next in line is in one of three states: ready (ready_at), asleep
# (wake_at) or in a worker's hands.
STEPS = """
create sequence batchwork_private.run_ids;
create table batchwork_private.steps (
    run_id bigint not null,
    step_no integer not null default 0,
    owner_id integer not null,
    job_id bigint not null,
    due_at timestamptz not null,
    ready_at timestamptz,
    wake_at timestamptz,
    deadline timestamptz,
    alert_at timestamptz,
    started_at timestamptz,
    retried_at timestamptz,
    finished_at timestamptz,
    claim_id bigint,
    resumed_from bigint,
    items_total bigint,
    items_done bigint,
    items_failed bigint,
    process_id integer,
    parent_no integer,
    last_no integer not null default 0,
    priority integer not null,
    backend_pid integer,
    attempts integer not null default 0,
    failures integer not null default 0,
    lock_failures smallint not null default 0,
    losses smallint not null default 0,
    done boolean not null default false,
    condition_met boolean not null default false,
    outside_transaction boolean not null default false,
    status text not null default 'pending',
    result text,
    action text,
    stopping text,
    path text collate "C" not null,
    root text collate "C",
    kind text,
    needs text collate "C",
    request_type text not null,
    on_overlap text,
    awaited_lock text,
    time_zone text not null,
    runner text,
    params jsonb not null default '{}',
    param_types jsonb,
    computed_params jsonb,
    outcome jsonb,
    message text,
    primary key (run_id, step_no),
    constraint an_ended_step_has_a_finish_time
        check ((finished_at is null) = (status in ('pending', 'running')))
) with (
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000,
    vacuum_index_cleanup = on
);
create index steps_ready on batchwork_private.steps
    (needs, owner_id, priority desc, ready_at, run_id, step_no) where ready_at is not null;
create index steps_asleep on batchwork_private.steps (wake_at) where wake_at is not null;
create index steps_by_deadline on batchwork_private.steps (deadline) where deadline is not null;
create index steps_by_alert_time on batchwork_private.steps (alert_at) where alert_at is not null;
create index steps_by_awaited_lock on batchwork_private.steps (awaited_lock, priority desc, run_id)
    where awaited_lock is not null;
create index unfinished_recurring_runs on batchwork_private.steps (job_id, run_id)
    where on_overlap is not null and finished_at is null;
create index skipped_recurring_runs on batchwork_private.steps (job_id, run_id)
    where on_overlap is not null and status = 'skipped';
create unique index a_run_is_resumed_once on batchwork_private.steps (resumed_from)
    where resumed_from is not null;
-- Only administrators see the installer's runs, so those need no index by owner.
create index runs_by_owner on batchwork_private.steps (owner_id, run_id)
    where step_no = 0 and owner_id <> 1;
create index troubled_runs on batchwork_private.steps (run_id)
    where step_no = 0 and (result <> 'success' or status in ('canceled', 'skipped'));

-- How far pruning has come on its way through the ids, and where this round ends.
create table batchwork_private.sweeps (
    subject text primary key,
    after_id bigint not null default 0,
    last_id bigint not null default 0
) with (fillfactor = 20);
insert into batchwork_private.sweeps (subject) values ('runs'), ('jobs');

-- Only attempts with something to tell. The step's own row describes a quiet one.
create table batchwork_private.attempts (
    run_id bigint,
    step_no integer,
    attempt integer,
    runner text,
    backend_pid integer,
    started_at timestamptz,
    failed_at timestamptz,
    sqlstate text,
    message text,
    detail text,
    hint text,
    context text,
    notices text[],
    traceback text,
    output text,
    primary key (run_id, step_no, attempt)
);

-- `scope` is empty, or the enclosing step that has already reserved the name.
create table batchwork_private.held_locks (
    name text,
    scope text,
    run_id bigint not null,
    step_no integer not null,
    primary key (name, scope)
);
create index held_locks_by_step on batchwork_private.held_locks (run_id, step_no);
"""

# A record is the text form of a row whose columns its batch names.
RECORDS = """
create table batchwork_private.batches (
    run_id bigint,
    step_no integer,
    columns text,
    chunk_size integer,
    total bigint,
    done bigint not null default 0,
    uncommitted bigint not null default 0,
    warning text,
    primary key (run_id, step_no)
);

-- A chunk is deleted when its records are done, or kept as `finished` while `undo` may need it.
create table batchwork_private.chunks (
    run_id bigint,
    step_no integer,
    finished boolean default false,
    position bigint,
    size integer not null,
    records text[] not null,
    primary key (run_id, step_no, finished, position)
) with (vacuum_truncate = off, toast.vacuum_truncate = off);
alter table batchwork_private.chunks alter records set storage external;

create table batchwork_private.rejects (
    run_id bigint not null,
    step_no integer not null,
    position bigint,
    item jsonb,
    sqlstate text,
    message text,
    record text
);
create index rejects_by_step on batchwork_private.rejects (run_id, step_no, position);
"""

# A worker's claim is part of its row, which is updated in place and so stays cheap to scan.
RUNNERS = """
create table batchwork_private.runners (
    id integer generated always as identity (cycle) primary key,
    name text not null,
    queues text[] not null,
    backend_pid integer not null,
    started_at timestamptz not null,
    seen_at timestamptz not null,
    ticked_at timestamptz,
    poll_interval interval,
    lost boolean not null default false,
    routes text[] not null default '{}'  -- those of the outbox that it delivers
) with (fillfactor = 20);

create sequence batchwork_private.claim_numbers as integer cycle;
create table batchwork_private.workers (
    id integer generated always as identity (cycle) primary key,
    runner_id integer not null references batchwork_private.runners on delete cascade,
    worker_no integer not null,
    backend_pid integer not null,
    backend_role oid not null,
    serves text[] not null,
    claim_id bigint,  -- its upper half is the worker's id
    owner_id integer,
    owner_role oid,
    owner_pids integer[],  -- the backends that may work on the claim
    run_ids bigint[],
    step_nos integer[],
    action text,
    attempt integer,
    self_contained boolean,
    reject_limit integer,
    spreads boolean,
    keeps_finished boolean,
    items_done bigint not null default 0,
    warning text,
    revoked text,
    lost_because text,
    gone_at timestamptz
) with (fillfactor = 20, vacuum_truncate = off, toast.vacuum_truncate = off);

-- The backends that workers have opened as jobs' owners.
create table batchwork_private.sessions (
    worker_id integer references batchwork_private.workers on update cascade on delete cascade,
    owner_id integer not null,
    backend_pid integer,
    backend_role oid not null,
    backend_start timestamptz not null,
    pooled_name text,
    primary key (worker_id, backend_pid)
);

create table batchwork_private.login_failures (
    runner_id integer references batchwork_private.runners on delete cascade,
    owner_id integer,
    failed_at timestamptz not null,
    message text not null,
    primary key (runner_id, owner_id)
);

create table batchwork_private.events (
    logged_at timestamptz not null,
    level text not null,
    runner text,
    message text not null,
    constraint level_is_info_warning_or_error check (level in ('info', 'warning', 'error'))
);
create index events_by_time on batchwork_private.events (logged_at);

-- What an owner's session is told about the step in hand.
create type batchwork_private.task as (
    run_id bigint,
    step_no integer,
    action text,
    process batchwork.processes,
    code text,
    outside_transaction boolean,
    params jsonb,
    param_types jsonb
);
"""


def upgrade() -> None:
    run_script(STEPS + RECORDS + RUNNERS)
