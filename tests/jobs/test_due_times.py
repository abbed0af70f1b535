"""Due times under locks, edits and a clock that jumps."""

import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from batchwork.install import install

TENTH = "0 2 10 * *"  # 10 March 2026 is a Tuesday
FOURTH_WORKING_DAY = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=4;BYHOUR=2;BYMINUTE=0;BYSECOND=0"


def at(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)


@pytest.fixture(autouse=True)
def office(db):
    db.define("p", "select 1")
    db.insert("calendars", name="office")
    db.insert("contacts", name="ops", address="ops@example.com")
    db.execute("""
        update batchwork.settings set notify_to = '{ops}', lease = '1 day', keep_history = '9 years'
    """)
    db.set_clock(at("03-01 00:00"))


def add_job(db, repeat, **columns):
    defaults = {"job_name": "p", "time_zone": "UTC", "on_overlap": "allow"}
    return db.insert("scheduled_jobs", repeat=repeat, **defaults | columns)


def drain_at(db, now):
    db.set_clock(at(now))
    db.drain("--workers", 1)


def edit(db, change):
    db.execute(f"update batchwork.scheduled_jobs set {change}")


def add_holiday(db, day):
    db.insert("holidays", calendar="office", day=f"2026-{day}")


def next_at(db):
    return db.value("select next_at from batchwork.scheduled_jobs")


def log(db):
    return db.rows("select status, due_at from batchwork.task_log order by run_id")


def troubles(session):
    query = "select message from batchwork.health where aspect = 'schedules' and not healthy"
    return session.column(query)


def apply_remedy(session):
    (message,) = troubles(session)
    session.execute(re.search(r": ((update|select) batchwork\..*)", message)[1])
    assert troubles(session) == []


def announcements(db):
    return db.value("select count(*) from batchwork.notifications")


def edit_unchecked(db, change):
    """As if a new release or a new time zone database had changed what is valid."""
    db.superuser().execute(
        f"set session_replication_role = replica; update batchwork.scheduled_jobs set {change}"
    )


def upgrade(db):
    db.execute("update batchwork_private.installation set digest = 'old'")
    install(db.url)


@pytest.mark.parametrize("table", ["holidays", "calendars"])
def test_a_locked_calendar_makes_its_jobs_late_and_holds_up_no_other(db, table):
    db.execute("""
        insert into batchwork.scheduled_jobs (job_name, repeat, time_zone, calendar)
        select 'p', '0 2 10 * *', 'UTC', 'office' from generate_series(1, 200)
    """)
    other = add_job(db, "1 2 10 * *")
    db.set_clock(at("03-10 02:01"))
    locker = db.session()
    locker.execute(f"begin; lock table batchwork.{table}")
    db.start_runner("--workers", 1, "--interval", 20)
    db.wait_until("select result = 'success' from batchwork.task_log", timeout=15)
    assert db.column("select job_id from batchwork.task_log") == [other.id]
    assert troubles(db) == []

    db.set_clock(at("03-10 02:02"))
    (message,) = troubles(db)
    assert "199 more) is late" in message
    locker.execute("commit")
    db.set_clock(at("03-10 02:03"))
    db.wait_until("select count(*) = 201 from batchwork.task_log where result = 'success'")
    assert Counter(log(db))["finished", at("03-10 02:00")] == 200
    assert (troubles(db), announcements(db)) == ([], 0)


@pytest.mark.parametrize("error", ["out_of_memory", "deadlock_detected", "io_error"])
def test_any_passing_error_makes_a_firing_late(db, error):
    add_job(db, TENTH, calendar="office")
    source = db.value("select pg_get_functiondef('batchwork_private.working_days'::regproc)")
    db.execute(source.replace("begin", f"begin raise {error};", 1))
    drain_at(db, "03-10 02:00")
    assert log(db) == []
    db.execute(source)
    drain_at(db, "03-10 02:00:01")
    assert (log(db), next_at(db)) == ([("finished", at("03-10 02:00"))], at("04-10 02:00"))


@pytest.mark.parametrize(
    ("damage", "repair"),
    [("repeat = 'x'", f"repeat = '{TENTH}'"), ("time_zone = 'Atlantis/Deep'", "time_zone = 'UTC'")],
)
def test_a_job_that_stops_is_unhealthy_and_announced_until_it_is_corrected(db, damage, repair):
    add_job(db, TENTH, calendar="office")
    edit_unchecked(db, damage)
    upgrade(db)
    drain_at(db, "03-10 02:00")
    assert (log(db), announcements(db)) == ([("skipped", at("03-10 02:00"))], 1)
    assert damage.split("'")[1] in troubles(db)[0]
    add_holiday(db, "12-25")
    assert (len(troubles(db)), announcements(db)) == (1, 1)
    edit(db, repair)
    assert (troubles(db), next_at(db)) == ([], at("04-10 02:00"))


def test_a_broken_job_can_be_disabled_or_corrected_before_it_is_due(db):
    add_job(db, TENTH)
    edit_unchecked(db, "time_zone = 'Atlantis/Deep'")
    edit(db, "time_zone = 'UTC'")
    assert next_at(db) == at("03-10 02:00")
    edit_unchecked(db, "time_zone = 'Atlantis/Deep'")
    edit(db, "enabled = false")
    assert (next_at(db), troubles(db)) == (None, [])


def test_a_dropped_owners_job_can_be_taken_over(db):
    alice = db.new_role("alice")
    db.execute("select batchwork.permit(%s, 'p', 'run')", alice.role)
    add_job(alice, TENTH, calendar="office")
    alice.connection.close()
    db.superuser().execute(f"drop role {alice.role}")
    drain_at(db, "03-10 02:00")
    add_holiday(db, "12-25")
    assert (next_at(db), announcements(db)) == (None, 1)
    apply_remedy(db)
    assert next_at(db) == at("04-10 02:00")


def test_a_one_off_job_that_a_new_holiday_drops_is_unhealthy_and_announced(db):
    add_job(db, None, fired_at=at("03-10 02:00"), calendar="office")
    add_holiday(db, "03-10")
    add_holiday(db, "12-25")
    assert ([run.status for run in log(db)], announcements(db)) == (["skipped"], 1)
    apply_remedy(db)
    assert next_at(db) == at("03-11 02:00")


@pytest.mark.parametrize(("now", "expected"), [("03-09", at("03-10 02:00")), ("06-01", None)])
def test_removing_the_holiday_brings_a_one_off_job_back_only_before_its_time(db, now, expected):
    add_job(db, None, fired_at=at("03-10 02:00"), calendar="office")
    add_holiday(db, "03-10")
    db.set_clock(at(now))
    db.execute("delete from batchwork.holidays")
    assert (next_at(db), troubles(db) == []) == (expected, expected is not None)


def test_a_weekend_that_leaves_a_job_no_day_stops_it_until_it_is_changed_back(db):
    add_job(db, "0 2 * * fri", calendar="office")
    db.execute("update batchwork.calendars set weekend = '{5,6}'")
    assert ("never fires on a working day" in troubles(db)[0], announcements(db)) == (True, 1)
    db.execute("update batchwork.calendars set weekend = '{6,7}'")
    assert (troubles(db), next_at(db)) == ([], at("03-06 02:00"))


@pytest.mark.parametrize(
    "change", ["calendar = 'office', on_holiday = 'next'", "time_zone = 'America/New_York'"]
)
def test_a_job_that_has_ended_does_not_repeat_its_last_firing(db, change):
    add_holiday(db, "03-10")
    add_job(db, TENTH, until=at("03-20"))
    drain_at(db, "03-10 02:00")
    edit(db, change)
    assert next_at(db) is None


def test_a_holiday_on_a_day_that_has_fired_does_not_fire_it_again(db):
    add_job(db, TENTH, calendar="office", on_holiday="next")
    drain_at(db, "03-10 02:00")
    add_holiday(db, "03-10")
    assert next_at(db) == at("04-10 02:00")


@pytest.mark.parametrize(
    ("repeat", "fired", "change", "expected"),
    [
        (FOURTH_WORKING_DAY, "03-05", "insert into batchwork.holidays values ('office', '2026-03-02')", "04-06"),
        ("0 2 LW * *", "05-29", "update batchwork.calendars set weekend = '{}'", "06-30"),
    ],
)  # fmt: skip
def test_a_working_day_by_its_number_fires_once_a_month(db, repeat, fired, change, expected):
    add_job(db, repeat, calendar="office")
    drain_at(db, f"{fired} 02:00")
    db.execute(change)
    assert next_at(db) == at(f"{expected} 02:00")


def test_a_firing_that_an_edit_moves_into_the_past_is_late(db):
    add_job(db, TENTH, calendar="office", on_holiday="previous")
    db.set_clock(at("03-09 12:00"))
    add_holiday(db, "03-10")
    drain_at(db, "03-09 12:00")
    assert (log(db), next_at(db)) == ([("finished", at("03-09 02:00"))], at("04-10 02:00"))


@pytest.mark.parametrize(
    "columns",
    [
        {"on_holiday": "previous", "fired_at": at("03-09 12:00")},
        {"on_holiday": "next", "until": at("03-10 12:00")},
    ],
)
def test_a_firing_that_is_moved_out_of_the_jobs_span_is_logged(db, columns):
    add_job(db, TENTH, calendar="office", **columns)
    add_holiday(db, "03-10")
    db.execute("delete from batchwork.holidays")
    assert [run.status for run in log(db)] == ["skipped"]
    assert next_at(db) != at("03-10 02:00")


@pytest.mark.parametrize("change", ["repeat = '0 2 20 * *'", "enabled = false"])
def test_an_overdue_firing_that_an_edit_removes_is_logged(db, change):
    add_job(db, TENTH)
    db.set_clock(at("03-10 02:05"))
    edit(db, change)
    assert log(db) == [("skipped", at("03-10 02:00"))]


def test_days_off_that_share_a_daily_run_add_none_until_they_become_working_days(db):
    db.set_clock(at("03-05 00:00"))
    add_job(db, "0 2 * * *", calendar="office", on_holiday="previous")
    drain_at(db, "03-05 12:00")
    add_holiday(db, "03-06")
    assert next_at(db) == at("03-09 02:00")
    db.execute("delete from batchwork.holidays")
    assert (log(db), next_at(db)) == ([("finished", at("03-05 02:00"))], at("03-06 02:00"))


@pytest.mark.parametrize(
    ("repeat", "expected"),
    [
        ("0 2 * * *", "07-11 06:00"),
        ("daily", "07-11 01:00"),
        ("FREQ=DAILY", "07-11 01:00"),
        ("0 * * * *", "07-10 03:00"),
    ],
)
def test_a_new_time_zone_neither_repeats_a_firing_nor_silences_the_job(db, repeat, expected):
    db.set_clock(at("07-10 01:30"))
    add_job(db, repeat, fired_at=at("01-01 02:00"))
    drain_at(db, "07-10 02:00")
    edit(db, "time_zone = 'America/New_York'")
    assert next_at(db) == at(expected)


def test_scheduling_again_in_another_spelling_does_not_fire_again(db):
    db.execute("select batchwork.schedule('q', 'daily', 'select 1', 'UTC')")
    drain_at(db, "03-01 12:00")
    db.execute("select batchwork.schedule('q', '1 day', 'select 1')")
    assert next_at(db) == at("03-02 00:00")


def test_an_upgrade_learns_what_jobs_have_fired_and_which_have_stopped(db):
    job = add_job(db, TENTH, calendar="office", on_holiday="next")
    stopped = add_job(db, TENTH)
    drain_at(db, "03-10 02:00")
    db.execute("delete from batchwork_private.schedule_states")
    edit(db, f"next_at = null where id = {stopped.id}")
    upgrade(db)
    db.set_clock(at("03-10 12:00"))
    add_holiday(db, "03-10")
    apply_remedy(db)
    due = db.rows("select job_id, next_at from batchwork.upcoming")
    assert due == [(job.id, at("04-10 02:00")), (stopped.id, at("04-10 02:00"))]


# Spellings of one rule, and how many occurrences it has in the days around 15 April.
RULES = [
    (["0 2 15 * *", "0 0 2 15 * *", "FREQ=MONTHLY;BYMONTHDAY=15;BYHOUR=2;BYMINUTE=0;BYSECOND=0"], 1),
    (["0 9,22 15 * *", "0 9-22/13 15 * *"], 2),
    (["monthly", "1 month"], 1),
    (["FREQ=MONTHLY;COUNT=2"], 1),
    (["FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=11;BYHOUR=2;BYMINUTE=0"], 1),
    ([None], 1),
]  # fmt: skip
ZONES = ["UTC", "America/Los_Angeles", "Asia/Tokyo", "Europe/Paris", "Asia/Kolkata"]


def random_edit(rng, job, spellings):
    """A statement that changes the job or its calendar, but leaves it its occurrences."""
    calendar, day = f"'c{job.id}'", f"'2026-04-{rng.randint(14, 16)}'"
    change = "update batchwork.scheduled_jobs set {} where id = " + str(job.id)
    policies = ["next", "previous"] + ["skip"] * ("BYSETPOS" in (job.repeat or ""))
    weekend = rng.choice(["", "6,7", "3", "2,3", "3,4"] if len(policies) == 2 else ["", "6,7"])
    repeat = rng.choice(spellings)
    return rng.choice([
        f"insert into batchwork.holidays values ({calendar}, {day}) on conflict do nothing",
        f"insert into batchwork.holidays values ({calendar}, '2026-04-15') on conflict do nothing",
        f"delete from batchwork.holidays where calendar = {calendar}",
        f"update batchwork.calendars set weekend = '{{{weekend}}}' where name = {calendar}",
        change.format(f"on_holiday = '{rng.choice(policies)}'"),
        change.format(f"calendar = {rng.choice([calendar, calendar, 'null'])}"),
        change.format(f"time_zone = '{rng.choice(ZONES)}'"),
        change.format(f"repeat = '{repeat}'" if repeat else "repeat = null"),
    ])  # fmt: skip


@pytest.mark.parametrize("seed", [1, 2])
def test_whatever_is_edited_an_occurrence_fires_once_or_is_logged(db, seed):
    rng = random.Random(seed)
    db.set_clock(at("04-01 00:00"))
    jobs = []
    for n, (spellings, expected) in enumerate(RULES * 4, 1):
        db.insert("calendars", name=f"c{n}")
        job = add_job(
            db, spellings[0], calendar=f"c{n}", on_holiday=rng.choice(["next", "previous"]),
            fired_at=at("03-15 12:00" if spellings[0] else "04-15 12:00"), on_missed="all",
        )  # fmt: skip
        jobs.append((job, spellings, expected))
    db.start_runner("--workers", 1, "--interval", 20)
    edits = {job.id: [] for job, _, _ in jobs}
    now = at("04-12 00:00")
    while now < at("04-25 00:00"):
        is_last = now > at("04-18 00:00")
        now = at("04-25 00:00") if is_last else now + timedelta(hours=rng.randint(1, 14))
        # In one transaction, so that the edits meet firings that are overdue.
        with db.connection.transaction():
            db.set_clock(now)
            for job, spellings, _ in rng.sample(jobs, 0 if is_last else 12):
                statement = random_edit(rng, job, spellings)
                edits[job.id].append(f"{now}: {statement}")
                db.execute(statement)
        db.wait_until("select min(next_at) > %s from batchwork.scheduled_jobs", now)

    runs = Counter(db.column("select job_id from batchwork.task_log"))
    for job, _, expected in jobs:
        assert runs[job.id] == expected, "\n".join([str(job), *edits[job.id]])
    assert troubles(db) == []


def test_edits_that_change_nothing_leave_a_job_the_times_of_next_times(db):
    rng = random.Random(1)
    rules = ["30 2 * * *", "0 9,18 * * sat,sun", "5 hours", "31 hours", "FREQ=DAILY;COUNT=9"]
    rules += ["15 */7 * * *", "0 9,18 1,LW * *", "FREQ=WEEKLY;BYDAY=MO,TU,FR,SA;BYSETPOS=1,2,-1"]
    now = at("03-18 13:00")
    db.set_clock(now)
    for day in rng.sample(range(19, 32), 3):
        add_holiday(db, f"03-{day}")
    columns = {"calendar": "office", "time_zone": "Europe/Paris", "on_missed": "all"}
    jobs = [
        add_job(db, repeat, on_holiday=policy, **columns)
        for repeat in rules
        for policy in ("next", "previous", "skip")
        if (repeat, policy) != (rules[1], "skip")
    ]
    db.start_runner("--workers", 1, "--interval", 20)
    while now < at("04-03 00:00"):
        now += timedelta(hours=rng.randint(1, 30))
        with db.connection.transaction():
            db.set_clock(now)
            if rng.random() < 0.5:
                db.execute("update batchwork.calendars set weekend = weekend")
            else:
                edit(db, "repeat = repeat || ' '")
        db.wait_until("select min(next_at) > %s from batchwork.scheduled_jobs", now)

    for job in jobs:
        expected = db.rows(
            "select false, t from batchwork.next_times(%s, %s, %s, 99, 'office', %s) t where t <= %s",
            job.repeat, job.fired_at, job.time_zone, job.on_holiday, now,
        )  # fmt: skip
        query = "select status = 'skipped', due_at from batchwork.task_log where job_id = %s"
        assert db.rows(f"{query} order by due_at", job.id) == expected, job


@pytest.mark.parametrize(
    "repeat", ["FREQ=MONTHLY", "FREQ=HOURLY;INTERVAL=5", "FREQ=YEARLY;COUNT=1"]
)
def test_an_rrule_that_starts_at_a_fraction_of_a_second_first_fires_then(db, repeat):
    start = at("03-31 23:59:59.5")
    assert add_job(db, repeat, fired_at=start).next_at == at("03-31 23:59:59")
    first = db.value("select batchwork.next_times(%s, %s, 'UTC', 1)", repeat, start)
    assert first == at("03-31 23:59:59")
    db.set_clock(at("03-02 00:00:00.5"))
    assert add_job(db, repeat).next_at == at("03-02 00:00")


def test_a_clock_that_was_ahead_is_unhealthy_and_the_remedy_works(db):
    alice, bob = db.new_role("alice"), db.new_role("bob")
    for user in (alice, bob):
        db.execute("select batchwork.permit(%s, 'p', 'run')", user.role)
    job = add_job(alice, "* * * * *")
    drain_at(db, "03-02 00:00")
    assert troubles(db) == []
    db.set_clock(at("03-01 00:00:30"))
    assert "24 hours" in troubles(db)[0]
    assert (troubles(bob), bob.value("select batchwork.reschedule()")) == ([], 0)
    with pytest.raises(psycopg.Error, match="does not exist"):
        bob.execute("select batchwork.reschedule(%s)", job.id)

    apply_remedy(alice)
    drain_at(db, "03-01 00:01")
    assert (log(db)[-1], next_at(db)) == (("finished", at("03-01 00:01")), at("03-01 00:02"))


def test_a_job_that_was_edited_while_the_clock_was_ahead_is_found_too(db):
    job = add_job(db, "hourly", enabled=False)
    db.set_clock(at("03-02 00:00"))
    edit(db, "enabled = true")
    db.set_clock(at("03-01 00:30"))
    assert len(troubles(db)) == 1
    assert db.value("select batchwork.reschedule(%s)", job.id) == 1
    assert (troubles(db), next_at(db)) == ([], at("03-01 01:00"))


@pytest.mark.parametrize(
    ("repeat", "until", "hint"),
    [
        ("daily", "02-01", "backfill"),
        ("FREQ=DAILY;COUNT=3", None, "backfill"),
        (TENTH, "03-05", "backfill"),
        (None, "01-01", "until"),
    ],
)
def test_a_job_that_will_never_run_gets_a_warning(db, repeat, until, hint):
    heard = []
    db.connection.add_notice_handler(
        lambda notice: heard.append((notice.severity, notice.message_primary, notice.message_hint))
    )
    add_job(db, "daily", fired_at=at("01-15"))
    add_job(db, repeat, fired_at=at("01-15"), until=until and at(until))
    ((severity, message, remedy),) = heard
    assert (severity, "will never run" in message, hint in remedy) == ("WARNING", True, True)
