"""Reports, contacts and notifications."""

from batchwork.install import run_script

revision = "0006"
down_revision = "0005"

DEFINITIONS = r"""
create table batchwork.reports (
    name text primary key,
    query text not null,
    format text not null default 'csv',
    constraint name_is_1_to_200_printable_characters check (name ~ '^[^\x01-\x1f\x7f]{1,200}$'),
    constraint query_is_at_most_1_mb check (octet_length(query) <= 1048576),
    constraint format_is_csv_xlsx_or_html check (format in ('csv', 'xlsx', 'html'))
);

create table batchwork.process_reports (
    path text collate "C" not null
        references batchwork.processes (path) on update cascade on delete cascade,
    report text not null references batchwork.reports on update cascade on delete cascade,
    attach boolean not null default false,
    primary key (path, report)
);
create index process_reports_by_report on batchwork.process_reports (report);

create table batchwork.contacts (
    name text not null,
    address text not null,
    primary key (name, address),
    constraint name_is_1_to_200_printable_characters check (name ~ '^[^\x01-\x1f\x7f]{1,200}$'),
    constraint address_is_one_email_address_or_a_channel_name check (
        length(address) <= 254
        and address ~ '^([\w.-]+|[^\s\x01-\x1f\x7f@<>(),;:"\\]+@[\w-]+(\.[\w-]+)*)$')
);
"""

# No foreign keys to steps, which is pruned by the million: see forget_notifications.
HISTORY = """
-- `step_no` renders the report, and `about_no` is the step that it reports on. For a process's
-- reports the first is an extra step with a negative number.
create sequence batchwork_private.report_step_nos as integer increment -1 cycle;
create table batchwork_private.kept_reports (
    run_id bigint,
    step_no integer,
    about_no integer not null,
    name text not null,
    format text not null,
    attach boolean not null,
    content bytea,
    primary key (run_id, step_no)
);

-- `try_at` is null once the message is sent or given up. `route` is '@' for mail, else the channel.
create table batchwork_private.outbox (
    id bigint generated always as identity primary key,
    run_id bigint not null,
    step_no integer not null,
    owner_id integer not null,
    path text collate "C" not null,
    address text,
    route text generated always as (case when address like '%@%' then '@' else lower(address) end) stored,
    subject text not null,
    body text not null,
    has_reports boolean not null,
    queued_at timestamptz not null,
    try_at timestamptz,
    tried_at timestamptz,
    tries integer not null default 0,
    taken_by integer,
    sent_at timestamptz,
    error text,
    outlives_run boolean not null default false
);
create index outbox_by_run on batchwork_private.outbox (run_id);
create index outbox_unsent on batchwork_private.outbox (route, tries, id) where try_at is not null;
create index outbox_without_run on batchwork_private.outbox (id) where outlives_run;

-- Runs whose alert_after has been raised. Their own rows may be written only by their workers.
create table batchwork_private.late_runs (run_id bigint primary key);
"""


def upgrade() -> None:
    run_script(DEFINITIONS + HISTORY)
