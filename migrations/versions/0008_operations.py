"""What keeps a long history quick to read, and prunes it."""

from batchwork.install import run_script

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    run_script("""
    -- The installer is role 1. Only administrators see its runs, and they need no index by owner.
    insert into batchwork_private.roles (name, role, role_oid, cluster)
    select rolname, oid, oid, system_identifier from pg_roles, pg_control_system()
    where rolname = current_user;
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
    """)
