"""What tells a database from a copy of it, why a runner cannot tick, and what a server says of a retry."""

from batchwork.install import drop_logic, run_script

revision = "0013"
down_revision = "0012"

# pg_dump leaves out a materialized view's rows and a restore computes them anew, while pg_upgrade
# and a standby keep them.
IDENTITY = """
create materialized view batchwork_private.restore_marker as select gen_random_uuid() as id;

-- A row for each database in which this installation has been live, the newest last.
create table batchwork_private.identities (
    number integer generated always as identity primary key,
    identity text,  -- null for the time before this revision
    since timestamptz not null
);
insert into batchwork_private.identities (identity, since)
select identity, since from (values
    (null, '-infinity'::timestamptz),
    ((select marker.id || '/' || oid from batchwork_private.restore_marker marker, pg_database
      where datname = current_database()), clock_timestamp())) known (identity, since)
where exists (select from batchwork_private.steps) or exists (select from batchwork_private.events)
order by since;
"""

COLUMNS = """
alter table batchwork_private.runners add trouble text;
alter table batchwork_private.attempts add retry_after interval, add is_final boolean;
"""


def upgrade() -> None:
    drop_logic()
    run_script(IDENTITY + COLUMNS)
