"""Clearing and pruning, and reading a long history."""

import psycopg
import pytest

from support.billing import FAIL_ON_2_AND_3, Gate, note, notes, series
from support.tree import role_with

JOBS = "select coalesce(name, description) from batchwork.scheduled_jobs order by id"


def run_ids(session, view="task_log"):
    return session.column(f"select run_id from batchwork.{view} order by run_id")


def add_jobs(session, path, count):
    session.execute(
        "insert into batchwork.scheduled_jobs (job_name) select %s from generate_series(1, %s)",
        path,
        count,
    )


def test_clear_removes_ended_runs_only_and_fires_nothing_again(marked):
    db = marked
    db.define("bill", FAIL_ON_2_AND_3, items=series(4), transaction_mode="continue")
    db.define("slow", Gate.PASS)
    db.define("elsewhere", "select 1", queue="other")
    gate = Gate(db)
    first, second, running, pending = map(db.submit, ["bill", "bill", "slow", "elsewhere"])
    db.start_runner()
    gate.wait_for()
    db.wait_for_end(first), db.wait_for_end(second)
    assert run_ids(db, "active_runs") == [running, pending]

    for unfinished in running, pending:
        with pytest.raises(psycopg.Error, match="only an ended run can be cleared"):
            db.execute("select batchwork.clear_finished(%s)", unfinished)
    assert db.value("select batchwork.clear_finished(%s)", first) == 1
    assert run_ids(db) == [second, running, pending]
    assert db.value("select batchwork.clear_finished()") == 1
    assert db.value("select count(*) from batchwork_private.rejects") == 0

    db.execute("select batchwork.cancel(%s)", running)
    assert db.value("select batchwork.clear_finished(%s)", running) == 1
    assert run_ids(db) == [pending]
    assert db.rows("select * from batchwork.upcoming") == []


def test_a_role_clears_only_its_own_runs(db):
    db.define("job", "select 1")
    alice = role_with(db, "run", "")
    other, _ = db.submit("job"), alice.submit("job")
    assert len(run_ids(alice, "active_runs")) == 1
    db.drain()
    with pytest.raises(psycopg.Error, match="is not yours"):
        alice.execute("select batchwork.clear_finished(%s)", other)
    assert alice.value("select batchwork.clear_finished()") == 1
    assert run_ids(db) == [other]


def test_old_runs_go_the_unfinished_one_stays_and_nothing_fires_again(marked):
    db = marked
    db.set_clock("2030-01-01")
    db.define("job", note("'ran'"))
    db.define("elsewhere", "select 1", queue="other")
    unfinished = db.submit("elsewhere")
    add_jobs(db, "job", 1000)
    db.drain()
    db.set_clock("2030-03-31")
    db.drain()
    assert len(run_ids(db)) == 1001

    db.set_clock("2030-04-02")
    db.drain()
    assert run_ids(db) == [unfinished]
    assert db.column("select job_name from batchwork.scheduled_jobs") == ["elsewhere"]
    assert len(notes(db)) == 1000
    assert db.value("select count(*) from batchwork.error_log where logged_at < '2030-02-01'") == 0


def test_a_process_keeps_its_own_history_and_only_spent_jobs_go(db):
    db.set_clock("2030-01-01")
    db.define("usual", "select 1")
    db.define("brief", "select 1", keep_history="1 hour")
    db.define("forever", "select 1", keep_history="100000 years")
    add_jobs(db, "usual", 2500)  # more than a slice
    kept = db.submit("forever")
    for description, columns in {
        "once": {},
        "ended": {"repeat": "daily", "until": "2030-01-01 01:00"},
        "named": {"name": "named"},
        "future": {"fired_at": "2040-01-01"},
        "disabled": {"enabled": False},
        "paused": {"repeat": "daily", "until": "2030-01-01 01:00", "enabled": False},
        "recurring": {"repeat": "yearly"},
    }.items():
        db.insert("scheduled_jobs", job_name="brief", description=description, **columns)
    db.start_runner()
    db.wait_until("select count(finished_at) = 2505 from batchwork.task_log")

    db.set_clock("2030-01-02")
    db.wait_until("select count(*) = 2501 from batchwork.task_log")
    db.wait_until("select count(*) = 2506 from batchwork.scheduled_jobs")
    assert list(filter(None, db.column(JOBS))) == [
        "named",
        "future",
        "disabled",
        "paused",
        "recurring",
    ]
    db.execute("update batchwork.settings set keep_history = '12 hours'")
    db.wait_until("select count(*) = 1 from batchwork.task_log")
    assert run_ids(db) == [kept]


def test_a_run_with_many_records_goes_in_slices_and_cannot_be_half_resumed(db):
    db.define("bill", "select 1 / 0", items=series(1200), transaction_type="async", pool=1)
    run = db.complete("bill")
    db.execute("update batchwork.settings set keep_history = '0'")
    runner = db.value(
        "select batchwork_private.register_runner(current_user, 'by hand', '{}', null, null)"
    )
    prune = "select batchwork_private.prune(current_user, %s)"
    assert db.value(prune, runner)
    assert 0 < db.value("select count(*) from batchwork_private.chunks") < 1000
    with pytest.raises(psycopg.Error, match="is being removed"):
        db.execute("select batchwork.resume(%s)", run.run_id)
    while db.value(prune, runner):
        pass
    assert run_ids(db) == []
    assert db.value("select count(*) from batchwork_private.chunks") == 0


@pytest.mark.parametrize("count", [0, 1000, 1001, 1500])
def test_a_role_sees_each_of_its_runs_once_however_many_it_has(db, count):
    db.define("job", "select 1")
    alice = role_with(db, "run", "")
    db.submit("job")
    own = alice.column("select batchwork.submit('job') from generate_series(1, %s)", count)
    db.submit("job")
    assert run_ids(alice) == own
    assert len(run_ids(db)) == count + 2
