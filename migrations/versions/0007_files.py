"""Loaded files, and the rules and staged data of open batches."""

from batchwork.install import run_script

revision = "0007"
down_revision = "0006"

RULES = """
create table batchwork.target_applications (
    name text primary key,
    target_table text not null,
    open_batches boolean not null default true,
    description text
);

create table batchwork.periods (
    name text primary key,
    starts_on date not null,
    constraint period_name_is_trimmed check (name <> '' and name = btrim(name)),
    constraint period_start_is_finite check (isfinite(starts_on))
);
create unique index period_names_differ_beyond_case on batchwork.periods (lower(name));

create table batchwork.data_rules (
    name text primary key,
    target_application text not null references batchwork.target_applications on update cascade,
    location text not null,
    category text not null,
    description text,
    file_name text,
    mode text,
    decimal_mark text,
    date_order text,
    encoding text,
    delimiter text,
    sheet text,
    header boolean,
    total_rows text,
    ignore_columns text[],
    auto_created boolean not null default false,
    constraint rule_name_is_trimmed check (name <> '' and name = btrim(name)),
    constraint location_and_category_are_not_empty check (location <> '' and category <> ''),
    constraint mode_is_replace_append_or_accumulate
        check (lower(mode) in ('replace', 'append', 'accumulate')),
    constraint decimal_mark_is_a_point_or_a_comma check (decimal_mark in ('.', ',')),
    constraint date_order_is_dmy_or_mdy check (date_order in ('dmy', 'mdy')),
    constraint delimiter_is_comma_semicolon_tab_or_bar check (delimiter in (',', ';', chr(9), '|')),
    constraint total_rows_is_refuse_skip_or_load check (total_rows in ('refuse', 'skip', 'load'))
);
create unique index rule_names_differ_beyond_case on batchwork.data_rules (lower(name));
create index rules_by_location on batchwork.data_rules (lower(location));
create index rules_by_category on batchwork.data_rules (lower(category));

create table batchwork.period_mappings (
    rule text references batchwork.data_rules on update cascade on delete cascade,
    amount_column text,
    period text not null,
    primary key (rule, amount_column)
);
"""

# Neither table refers to a run: both outlive history.
FILES = """
create sequence batchwork_private.file_batch_numbers;

create table batchwork_private.files (
    id bigint generated always as identity primary key,
    batch_id text not null,
    run_id bigint not null,
    step_no integer not null,
    path text not null,
    owner_id integer not null,
    folder text not null,
    name text not null,
    version text not null,
    sha256 text,
    target_table text,
    target_application text,
    rule text,
    location text,
    category text,
    first_period date,
    last_period date,
    method text,
    rows bigint not null,
    rejected bigint not null,
    total numeric,
    outcome text not null,
    message text,
    loaded_at timestamptz not null,
    archived boolean not null default false,
    constraint batch_id_is_a_time_and_a_number check (batch_id ~ '^[0-9]{8}-[0-9]{6}-[0-9]+$'),
    constraint outcome_is_loaded_partial_or_refused
        check (outcome in ('loaded', 'partial', 'refused'))
);
create index files_by_step on batchwork_private.files (run_id, step_no);
create index files_by_content on batchwork_private.files (sha256);
create index files_to_archive on batchwork_private.files (folder) where not archived;
create index refused_files_by_batch on batchwork_private.files (batch_id, lower(location))
    where outcome = 'refused';

-- A row holds up to a thousand cells of one file and period, which is many times cheaper to write
-- than a row for each. `amounts[i]`, null for an empty cell, belongs to `dimensions[i]`.
create table batchwork_private.staged_cells (
    target_application text not null references batchwork.target_applications on update cascade,
    location text not null,
    category text not null,
    period date not null,
    file_id bigint not null,
    dimensions jsonb[] not null,
    amounts numeric[] not null
);
alter table batchwork_private.staged_cells
    alter dimensions set storage external, alter amounts set storage external;
create index staged_cells_by_point_of_view
    on batchwork_private.staged_cells (target_application, location, category, period);
"""


def upgrade() -> None:
    run_script(RULES + FILES)
