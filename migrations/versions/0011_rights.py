"""The audit trail, what an edit has changed since its approval, and an index for watchers."""

from batchwork.install import drop_logic, run_script

revision = "0011"
down_revision = "0010"

AUDIT = """
alter table batchwork.settings
    add keep_audit interval not null default '7 years',
    add constraint keep_audit_is_not_negative check (keep_audit >= '0');

create table batchwork_private.audit (
    id bigint generated always as identity primary key,
    logged_at timestamptz not null,
    role text not null,
    login text not null,
    action text not null,
    path text collate "C",
    run_id bigint,
    before jsonb,
    after jsonb
);
create index audit_by_time on batchwork_private.audit (logged_at);
create index audit_by_path on batchwork_private.audit (path);
"""

# A row for each process that has editors. There is no foreign key: it stays while that is in the bin.
EDITS = """
create sequence batchwork_private.edit_versions;
create table batchwork_private.edits (
    process_id integer primary key,
    version bigint,  -- of its last edit, from the moment that this commits
    -- Its fields before the first edit. Null if it is new, and {} if they are not known.
    approved jsonb,
    -- As approved: these two go on counting.
    keep_history interval,
    notify_to text[]
);
insert into batchwork_private.edits (process_id, version, approved, keep_history, notify_to)
select id, 0, '{}'::jsonb, keep_history, notify_to from batchwork.processes where editors <> '{}'
union all
select process_id, 0, '{}', (process ->> 'keep_history')::interval, null from batchwork_private.binned
where process -> 'editors' <> '[]';
create index processes_by_lock_name on batchwork.processes (lock_name) where lock_name is not null;

-- For a deleted process's runs. The copy in `process` depends on the IntervalStyle that wrote it.
alter table batchwork_private.binned add keep_history interval;
update batchwork_private.binned set keep_history = (process ->> 'keep_history')::interval;
"""

RUNS = """
drop policy if exists owners_read on batchwork_private.attempts;
drop policy if exists owners_read on batchwork_private.rejects;
drop policy if exists owners_read on batchwork_private.kept_reports;
alter table batchwork_private.kept_reports disable row level security;
-- Only a query that names process_id > 0 can use it, so the engine's own never do.
create index runs_by_process on batchwork_private.steps (process_id, run_id) where step_no = 0 and process_id > 0;
"""


def upgrade() -> None:
    drop_logic()
    run_script(AUDIT + EDITS + RUNS)
