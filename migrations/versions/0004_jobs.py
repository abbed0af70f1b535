"""Scheduled jobs."""

from batchwork.install import run_script

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Jobs arrive by the hundred thousand, so a trigger checks job_name and owner once a
    # statement where a foreign key would check them once a row.
    run_script("""
    create table batchwork.scheduled_jobs (
        id bigint generated always as identity primary key,
        job_name text collate "C" not null,
        fired_at timestamptz not null default now(),
        params jsonb not null default '{}',
        priority integer not null default 0,
        name text,
        description text,
        enabled boolean not null default true,
        owner text collate "C" not null default current_user,
        next_at timestamptz default now(),
        repeat text,
        time_zone text not null default current_setting('TimeZone'),
        until timestamptz,
        calendar text references batchwork.calendars (name) on update cascade,
        on_holiday text not null default 'skip',
        alert_after interval,
        on_missed text not null default 'once',
        on_overlap text not null default 'wait',
        last_due_at timestamptz,
        constraint params_are_a_json_object_of_at_most_1_mb
            -- The || unpacks a compressed value, which would pass here and then fail a restore.
            check (jsonb_typeof(params) = 'object' and pg_column_size(params || '{}') <= 1048576),
        constraint on_holiday_is_skip_previous_or_next
            check (on_holiday = any('{skip,previous,next}')),
        constraint on_missed_is_once_skip_or_all check (on_missed = any('{once,skip,all}')),
        constraint on_overlap_is_wait_skip_or_allow check (on_overlap = any('{wait,skip,allow}')),
        constraint alert_after_is_0_to_1_year check (alert_after between '0' and '1 year'
            and 0 <= least(date_part('year', alert_after), date_part('day', alert_after),
                date_part('hour', alert_after))),
        constraint name_is_unique_per_owner unique (owner, name)
    );
    create index scheduled_jobs_by_due_time on batchwork.scheduled_jobs (next_at)
        where next_at is not null;
    -- Those that must not wait behind a backlog of ordinary one-off jobs.
    create index special_jobs_by_due_time on batchwork.scheduled_jobs (next_at)
        where next_at is not null and (priority <> 0 or repeat is not null);
    alter table batchwork.scheduled_jobs set (
        autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000,
        vacuum_index_cleanup = on
    );

    -- A due time on its way to becoming a run.
    create type batchwork_private.firing as (
        job batchwork.scheduled_jobs,
        due_at timestamptz,
        skipped_because text,
        waits boolean
    );
    """)
