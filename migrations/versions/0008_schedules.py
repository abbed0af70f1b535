"""What each schedule has fired, and why it has stopped. A replica identity for each table."""

from batchwork.install import run_script

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    # In a publication, a table without a key can otherwise be neither updated nor deleted from.
    run_script("""
    alter table batchwork.settings replica identity full;
    alter table batchwork_private.permissions replica identity full;
    alter table batchwork_private.installation replica identity full;
    alter table batchwork_private.rejects replica identity full;
    alter table batchwork_private.events replica identity full;
    alter table batchwork_private.staged_cells replica identity full;
    """)
    # A row for each recurring job, and for each one-off job that has stopped. There is no foreign
    # key, whose trigger would run for every one-off job that is pruned.
    run_script("""
    create table batchwork_private.schedule_states (
        job_id bigint primary key,
        -- The compiled `repeat`. Each install compiles it again.
        rule jsonb,
        -- Occurrences in here do not fire any more: they have fired, or their time went by.
        passed tstzmultirange,
        -- Those of them that were fired or logged as skipped before their own time.
        early tstzmultirange,
        -- The last and the next occurrence, where a calendar can change their times, and the
        -- BYSETPOS positions that picked them.
        last_occurrence timestamptz,
        last_position integer,
        next_occurrence timestamptz,
        next_position integer,
        edited_at timestamptz,
        -- Why the job has stopped or, with `delayed_due_at`, why that firing is late.
        problem text,
        delayed_due_at timestamptz,
        constraint a_delay_has_a_problem check (delayed_due_at is null or problem is not null)
    );
    """)
