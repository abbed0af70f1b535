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


def upgrade() -> None:
    run_script(DEFINITIONS)
