"""Suspected records, records that crash their worker, and the definition that a batch began with."""

from batchwork.install import drop_logic, run_script

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    drop_logic()
    run_script("""
    -- The process's settings that an attempt keeps, whatever is edited meanwhile.
    alter table batchwork_private.batches add definition jsonb;
    -- How many of its records an earlier attempt or run has rejected.
    alter table batchwork_private.batches add former_rejects integer not null default 0;
    -- While its workers' records collide, a batch has one worker.
    alter table batchwork_private.batches add narrowed_until timestamptz, add narrowings integer not null default 0;

    -- Set until a later record has passed: before that, the error may be the step's.
    alter table batchwork_private.rejects add suspected_at timestamptz;
    create index suspects_by_step on batchwork_private.rejects (run_id, step_no) where suspected_at is not null;

    -- How often, and how last, the only record of a chunk has ended its worker.
    alter table batchwork_private.chunks add crashes smallint not null default 0, add crash text;
    alter table batchwork_private.workers add crashed_in int8range;
    alter table batchwork_private.claims drop reject_limit;
    """)
