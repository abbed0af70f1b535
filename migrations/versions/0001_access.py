"""The public schema, settings, and the roles that Batchwork knows."""

from batchwork.install import run_script

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_script("""
    create schema batchwork;

    create table batchwork.settings (
        poll_interval interval not null default '1 second',
        lease interval not null default '30 seconds',
        paused boolean not null default false,
        keep_history interval not null default '90 days',
        notify_to text[] not null default '{}',
        constraint poll_interval_is_1_ms_to_1_day
            check (poll_interval between '1 millisecond' and '1 day'),
        constraint lease_is_at_least_2_seconds check (lease >= '2 seconds'),
        constraint keep_history_is_not_negative check (keep_history >= '0')
    );
    create unique index settings_has_one_row on batchwork.settings ((true));
    insert into batchwork.settings default values;

    -- `role` follows a rename and is dumped by name. `role_oid` and `cluster` expose the one
    -- case where that fails: a dropped role is dumped as a number, which a restore may hand to
    -- a stranger.
    create table batchwork_private.roles (
        id integer generated always as identity primary key,
        name text collate "C" not null unique deferrable,
        role regrole,
        role_oid oid not null,
        cluster bigint not null
    );
    -- The installer is role 1.
    insert into batchwork_private.roles (name, role, role_oid, cluster)
    select rolname, oid, oid, system_identifier from pg_roles, pg_control_system()
    where rolname = current_user;
    """)
