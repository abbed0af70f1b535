"""Layout settings for data rules, member mappings, skipped rows, and where each staged figure came from."""

from batchwork.install import drop_logic, run_script

revision = "0012"
down_revision = "0011"

# A trigger checks the settings, by the same rules as a process's options.
RULES = """
alter table batchwork.data_rules
    add columns jsonb,
    add header_line integer,
    add footer_lines integer,
    add skip_rows text[],
    add fixed_width integer[],
    add must_balance boolean,
    add round boolean,
    drop constraint date_order_is_dmy_or_mdy,
    drop constraint delimiter_is_comma_semicolon_tab_or_bar,
    add constraint date_order_is_dmy_mdy_or_ymd check (date_order in ('dmy', 'mdy', 'ymd'));

create table batchwork.member_mappings (
    target_application text not null
        references batchwork.target_applications on update cascade on delete cascade,
    location text,
    dimension text not null,
    source text not null,
    target text,
    flip_sign boolean not null default false,
    ignore boolean not null default false,
    id bigint generated always as identity primary key,
    constraint source_is_trimmed_and_at_most_500_characters
        check (source = btrim(source) and length(source) <= 500),
    constraint location_is_not_empty check (location <> '')
);
create unique index a_source_is_mapped_once on batchwork.member_mappings
    (target_application, dimension, lower(location), source) nulls not distinct;
"""

FILES = """
alter table batchwork_private.files add has_warning boolean not null default false;

-- Both arrays run beside `amounts`. `sources` is null where nothing was mapped.
-- A row that RA has replaced stays, unseen, for as long as the target holds its amounts.
alter table batchwork_private.staged_cells
    add lines integer[], add sources jsonb[], add is_replaced boolean not null default false;
alter table batchwork_private.staged_cells alter lines set storage external, alter sources set storage external;

create table batchwork_private.skipped (
    id bigint generated always as identity primary key,
    run_id bigint not null,
    step_no integer not null,
    file text not null,
    line bigint not null,
    reason text not null,
    text text not null
);
create index skipped_by_run on batchwork_private.skipped (run_id);
"""


def upgrade() -> None:
    drop_logic()
    run_script(RULES + FILES)
