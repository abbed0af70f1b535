"""The tree of processes, their parameters and who may use them."""

from batchwork.install import run_script

revision = "0003"
down_revision = "0002"

PROCESSES = """
-- Filled by the files in sql/35_kinds.
create table batchwork_private.kinds (
    name text primary key,
    description text not null,
    executor text not null,
    body text,
    options jsonb not null,
    reaches_outside boolean not null,
    repeatable boolean not null,
    constraint executor_is_known check (executor in ('tree', 'database', 'runner'))
);

create table batchwork.processes (
    path text collate "C" not null unique,
    kind text not null default 'sql',
    body text,
    options jsonb not null default '{}',
    items text,
    transaction_type text not null default 'sync',
    pool integer,
    transaction_mode text not null default 'break',
    undo text,
    max_rejects integer,
    only_if text,
    timeout interval,
    retries integer not null default 0,
    retry_wait interval not null default '10 seconds',
    queue text not null default 'default',
    enabled boolean not null default true,
    lock_name text,
    position integer not null,
    description text not null,
    short_description text,
    translations jsonb not null default '{}',
    continue_on_error boolean not null default false,
    result_on_error text not null default 'error',
    continue_on_warning boolean not null default true,
    result_on_warning text not null default 'warning',
    lock_retries integer not null default 0,
    lock_retry_wait interval not null default '10 seconds',
    lock_timeout interval not null default '5 seconds',
    validate_first boolean not null default false,
    parallel boolean not null default false,
    notify_when text not null default 'never',
    notify_to text[],
    keep_history interval,
    id integer generated always as identity primary key,
    parent_id integer references batchwork.processes on delete cascade,
    editors integer[] not null default '{}',
    constraint options_are_a_json_object check (jsonb_typeof(options) = 'object'),
    constraint translations_are_a_json_object check (jsonb_typeof(translations) = 'object'),
    constraint transaction_type_is_sync_or_async check (transaction_type in ('sync', 'async')),
    constraint transaction_mode_is_break_rollback_or_continue
        check (transaction_mode in ('break', 'rollback', 'continue')),
    constraint pool_is_positive check (pool > 0),
    constraint max_rejects_is_not_negative check (max_rejects >= 0),
    constraint timeout_is_positive_and_under_100_years
        check (timeout > '0' and timeout < '100 years'),
    constraint retries_is_not_negative check (retries >= 0),
    constraint retry_wait_is_0_to_1_year check (retry_wait between '0' and '1 year'),
    constraint queue_is_1_to_63_characters_without_a_slash check (queue ~ '^[^/]{1,63}$'),
    constraint lock_name_is_1_to_255_characters check (length(lock_name) between 1 and 255),
    constraint result_on_error_is_success_warning_or_error
        check (result_on_error in ('success', 'warning', 'error')),
    constraint result_on_warning_is_success_warning_or_error
        check (result_on_warning in ('success', 'warning', 'error')),
    constraint lock_retries_is_0_to_10 check (lock_retries between 0 and 10),
    constraint lock_retry_wait_is_0_to_1_year check (lock_retry_wait between '0' and '1 year'),
    constraint lock_timeout_is_1_ms_to_24_days
        check (lock_timeout between '1 millisecond' and '24 days'),
    constraint notify_when_is_never_always_not_success_or_failure
        check (notify_when in ('never', 'always', 'not_success', 'failure')),
    constraint keep_history_is_not_negative check (keep_history >= '0'),
    -- Huge parts that cancel out would pass the bounds above, and overflow in a runner's call.
    constraint no_part_of_an_interval_is_negative check (0 <= least(
        date_part('year', timeout), date_part('day', timeout), date_part('hour', timeout),
        date_part('year', retry_wait), date_part('day', retry_wait), date_part('hour', retry_wait),
        date_part('year', lock_retry_wait), date_part('day', lock_retry_wait), date_part('hour', lock_retry_wait),
        date_part('year', keep_history), date_part('day', keep_history), date_part('hour', keep_history)))
);
create index processes_by_parent on batchwork.processes (parent_id, position);
create index processes_by_callee on batchwork.processes (body) where kind = 'call';
"""

PARAMETERS = r"""
create table batchwork.process_parameters (
    path text collate "C" not null
        references batchwork.processes (path) on update cascade on delete cascade,
    name text not null,
    type text not null default 'text',
    default_value text,
    default_sql text,
    required boolean not null default false,
    primary key (path, name),
    constraint name_is_1_to_63_bytes check (octet_length(name) between 1 and 63),
    constraint type_is_a_type_name check (type ~ '^[\w .,()\[\]"]{1,200}$'),
    constraint default_is_a_value_or_sql_but_not_both
        check (default_value is null or default_sql is null),
    constraint default_is_at_most_1_mb
        check (octet_length(coalesce(default_value, default_sql)) <= 1048576)
);
"""

COMPILED = """
-- What triggers derive from a process, so that no run has to.
create table batchwork_private.compiled (
    process_id integer primary key references batchwork.processes on delete cascade,
    root text collate "C" not null,
    needs text collate "C" not null,
    plain boolean not null,
    code text,
    isolation text,
    outside_transaction boolean not null,
    param_types jsonb not null,
    param_defaults jsonb not null,
    required_params text[] not null
);
"""

PERMISSIONS = """
-- A null process is the whole tree.
create table batchwork_private.permissions (
    role_id integer not null references batchwork_private.roles,
    process_id integer references batchwork.processes on delete cascade,
    privilege text not null,
    excluded boolean not null,
    unique nulls not distinct (role_id, process_id, privilege)
);
create index permissions_by_process on batchwork_private.permissions (process_id);
"""

RECYCLE_BIN = """
-- The recycle bin. `deletion` is null until the statement that deletes the process has ended.
create sequence batchwork_private.deletions;
create table batchwork_private.binned (
    process_id integer primary key,
    parent_id integer,
    path text collate "C" not null,
    top text collate "C",
    deletion bigint,
    deleted_at timestamptz,
    deleted_by text,
    process jsonb not null,
    parameters jsonb,
    reports jsonb,
    permissions jsonb
);
create index binned_by_deletion on batchwork_private.binned (deletion, parent_id);
"""


def upgrade() -> None:
    run_script(PROCESSES + PARAMETERS + COMPILED + PERMISSIONS + RECYCLE_BIN)
