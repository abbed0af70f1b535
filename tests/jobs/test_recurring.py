import os
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from support.billing import Gate, note, notes


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def schedule(db, now, repeat, **columns):
    db.set_clock(at(now))
    if not db.rows("table batchwork.processes"):
        db.define("p", "select 1")
    return db.insert(
        "scheduled_jobs", job_name="p", repeat=repeat, **{"time_zone": "UTC"} | columns
    )


def drain_at(db, now):
    db.set_clock(at(now))
    db.drain("--workers", 1)


def log(db):
    return db.rows("select status, due_at from batchwork.task_log order by run_id")


def next_at(db):
    return db.value("select next_at from batchwork.scheduled_jobs")


def test_a_due_time_between_two_ticks_fires_once(db):
    schedule(db, "2026-01-01 01:56", "*/5 * * * *")
    for now in ("2026-01-01 01:59:59", "2026-01-01 02:01", "2026-01-01 02:01:01"):
        drain_at(db, now)
    assert log(db) == [("finished", at("2026-01-01 02:00"))]


def test_a_late_run_keeps_its_due_time(db):
    schedule(db, "2026-01-01 02:58", "0 3 * * *")
    drain_at(db, "2026-01-01 03:05")
    assert db.row("select due_at, started_at from batchwork.task_log") == (
        at("2026-01-01 03:00"),
        at("2026-01-01 03:05"),
    )
    assert next_at(db) == at("2026-01-02 03:00")


def test_firing_follows_the_clock_changes(db):
    schedule(db, "2026-03-07 12:00", "30 2 * * *", time_zone="America/New_York")
    drain_at(db, "2026-03-08 07:00")
    assert (log(db), next_at(db)) == (
        [("finished", at("2026-03-08 07:00"))],
        at("2026-03-09 06:30"),
    )


@pytest.mark.parametrize(
    ("policy", "runs"), [("once", [("finished", at("2026-01-03 00:00"))]), ("skip", [])]
)
def test_an_outage_of_two_days_leaves_one_skipped_row(db, policy, runs):
    schedule(db, "2026-01-01 00:00", "* * * * *", on_missed=policy)
    drain_at(db, "2026-01-03 00:00:30")
    assert log(db) == [("skipped", at("2026-01-01 00:00")), *runs]
    assert next_at(db) == at("2026-01-03 00:01")


def test_catching_up_on_all_runs_them_in_order_up_to_a_logged_cap(marked):
    marked.define("p", note("extract(epoch from batchwork.due_at())::bigint"))
    schedule(marked, "2026-01-01 00:00", "* * * * *", on_missed="all")
    marked.set_clock(at("2026-01-03 00:00:30"))
    marked.drain("--workers", 2)
    start = int(at("2026-01-01 00:00").timestamp())
    assert notes(marked) == [str(start + 60 * n) for n in range(1000)]
    assert "capped at 1000" in marked.value(
        "select message from batchwork.task_log where status = 'skipped'"
    )


@pytest.mark.parametrize(
    ("policy", "statuses"),
    [
        ("wait", ["running", "pending", "skipped"]),
        ("skip", ["running", "skipped"]),
        ("allow", ["running"] * 4),
    ],
)
def test_firings_during_a_long_run(db, policy, statuses):
    gate = Gate(db)
    db.define("p", Gate.PASS)
    db.execute("update batchwork.settings set lease = '1 day'")
    schedule(db, "2026-01-01 00:00", "* * * * *", on_overlap=policy)
    db.start_runner("--interval", 20)
    for minute in range(4):
        db.set_clock(at(f"2026-01-01 00:0{minute}"))
        db.wait_until("select next_at > batchwork_private.clock() from batchwork.scheduled_jobs")
    gate.wait_for(statuses.count("running"))
    assert [run.status for run in log(db)] == statuses
    if policy == "wait":
        assert "previous run" in db.value(
            "select message from batchwork.task_log where status = 'pending'"
        )
    gate.open()
    db.wait_until("select bool_and(finished_at is not null) from batchwork.task_log")


def test_the_runners_own_clocks_play_no_part(marked, tmp_path):
    marked.define("p", note("batchwork.due_at()"))
    for hours in (1, -1):
        folder = tmp_path / str(hours)
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(
            f"import time\nreal = time.time\ntime.time = lambda: real() + {hours * 3600}"
        )
        path = os.pathsep.join([str(folder), marked.environment()["PYTHONPATH"]])
        marked.start_runner("--workers", 1, env={"PYTHONPATH": path})
    marked.execute("""
        insert into batchwork.scheduled_jobs (job_name, repeat, fired_at, until, on_missed)
        values ('p', '100 ms', now(), now() + '1.95 s', 'all')
    """)
    marked.wait_until("select count(*) >= 20 from marks")
    assert len(set(notes(marked))) == len(notes(marked)) == 20
    assert next_at(marked) is None


def test_a_job_starts_at_the_first_match_and_does_not_replay_a_pause(db):
    job = schedule(db, "2026-01-10 12:00", "daily", fired_at=at("2020-01-01 06:00"))
    assert job.next_at == at("2026-01-11 06:00")
    db.execute("update batchwork.scheduled_jobs set enabled = false")
    assert next_at(db) is None
    db.set_clock(at("2026-02-01 12:00"))
    db.execute("update batchwork.scheduled_jobs set enabled = true")
    assert next_at(db) == at("2026-02-02 06:00")


def test_editing_a_calendar_moves_due_times(db):
    db.insert("calendars", name="office")
    schedule(db, "2026-01-01 00:00", "0 6 * * *", calendar="office")
    db.insert("holidays", calendar="office", day="2026-01-01")
    assert next_at(db) == at("2026-01-02 06:00")
    db.execute("update batchwork.calendars set weekend = '{5,6}', name = 'gulf'")
    assert next_at(db) == at("2026-01-04 06:00")
    db.execute("delete from batchwork.holidays")
    assert next_at(db) == at("2026-01-01 06:00")


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"repeat": "61 * * * *"}, "minute"),
        ({"repeat": "0 0 30 2 *"}, "never"),
        ({"repeat": "daily", "time_zone": "UTC+2"}, "time.zone"),
        ({"time_zone": "EST"}, "time.zone"),
        ({"repeat": "0 0 * * sat", "calendar": "office"}, "never fires on a working day"),
        ({"repeat": "daily", "until": "2000-01-01"}, "until"),
        ({"on_missed": "twice"}, "on_missed"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_field_named(db, columns, problem):
    db.define("p", "select 1")
    db.insert("calendars", name="office")
    with pytest.raises(psycopg.Error, match=problem):
        db.insert("scheduled_jobs", job_name="p", **columns)


def test_one_bad_job_does_not_stop_the_tick(db):
    bad = schedule(db, "2026-01-01 00:00", "hourly")
    schedule(db, "2026-01-01 00:00", "hourly")
    db.superuser().execute(
        f"set session_replication_role = replica; update batchwork.scheduled_jobs set repeat = 'x' where id = {bad.id}"
    )
    drain_at(db, "2026-01-01 00:00")
    assert sorted(run.status for run in log(db)) == ["finished", "skipped"]
    assert db.column("select next_at from batchwork.upcoming") == [
        at("2026-01-01 00:00") + timedelta(hours=1)
    ]


def test_schedule_makes_and_replaces_and_unschedule_removes(marked):
    first = marked.value(
        "select batchwork.schedule('nightly', '0 3 * * *', 'vacuum', time_zone => 'Asia/Tokyo')"
    )
    second = marked.value("select batchwork.schedule('nightly', '1 hour', %s)", note("'new'"))
    marked.drain()
    assert (first, notes(marked)) == (second, ["new"])
    assert marked.row("select repeat, time_zone from batchwork.upcoming") == (
        "1 hour",
        "Asia/Tokyo",
    )
    assert marked.value("select batchwork.unschedule('nightly')")
    assert marked.rows("table batchwork.processes") == marked.rows("table batchwork.upcoming") == []
    with pytest.raises(psycopg.Error, match='no job is named "nightly"'):
        marked.execute("select batchwork.unschedule('nightly')")


def test_schedule_does_not_overwrite_another_sort_of_process(db):
    db.define("close", kind="group")
    with pytest.raises(psycopg.Error, match="Choose another name"):
        db.execute("select batchwork.schedule('close', 'daily', 'select 1')")


def test_a_one_off_job_follows_its_calendar(db):
    db.insert("calendars", name="office")
    sunday = {"fired_at": at("2030-01-06 09:00"), "calendar": "office"}
    for policy in ("previous", "next"):
        schedule(db, "2030-01-01", None, **sunday, on_holiday=policy)
    due = "select next_at from batchwork.upcoming"
    assert db.column(due) == [at("2030-01-04 09:00"), at("2030-01-07 09:00")]
    db.insert("holidays", calendar="office", day="2030-01-07")
    assert db.column(due) == [at("2030-01-04 09:00"), at("2030-01-08 09:00")]
    with pytest.raises(psycopg.Error, match="day off"):
        schedule(db, "2030-01-01", None, **sunday)
    with pytest.raises(psycopg.Error, match="fired_at must lie"):
        schedule(db, "2030-01-01", None, fired_at="-infinity")


def test_scheduling_for_another_role_permits_it_that_process_alone(db):
    user, superuser = db.new_role("user"), db.superuser()
    db.define("other", "select 1")
    superuser.execute("select batchwork.schedule('p', 'daily', 'select 1', owner => %s)", user.role)
    assert user.column("select path from batchwork.menu") == ["p"]
