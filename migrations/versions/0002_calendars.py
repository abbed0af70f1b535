"""Holiday calendars."""

from batchwork.install import run_script

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script("""
    create table batchwork.calendars (
        name text primary key,
        weekend integer[] not null default '{6,7}',
        constraint calendar_name_is_not_blank check (btrim(name) <> ''),
        constraint weekend_holds_iso_day_numbers_1_to_7 check (weekend <@ '{1,2,3,4,5,6,7}'),
        constraint weekend_leaves_a_working_day check (not weekend @> '{1,2,3,4,5,6,7}')
    );

    create table batchwork.holidays (
        calendar text not null references batchwork.calendars on update cascade on delete cascade,
        day date not null,
        name text,
        primary key (calendar, day),
        constraint holiday_is_a_finite_day check (isfinite(day))
    );
    """)
