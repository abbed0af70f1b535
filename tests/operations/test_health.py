"""health, runners, error_log, pausing and restart_services."""

import psycopg
import pytest

from support.billing import Gate, note, notes
from support.database import wait_for

STUCK = """
import batchwork, pathlib, signal, time

@batchwork.handler("stuck")
def stuck(ctx):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    pathlib.Path(__file__).with_name("stuck").touch()
    time.sleep(600)
"""


def troubles(session):
    rows = session.rows("select * from batchwork.health where not healthy")
    return {row.aspect: row.message for row in rows}


def start(db, *args):
    runner = db.start_runner("--workers", 2, *args)
    db.wait_until("select workers = 2 from batchwork.runners")
    return runner


def test_health_follows_a_runner_that_comes_and_is_killed(db):
    db.define("job", "select 1")
    db.insert("scheduled_jobs", job_name="job", fired_at="2020-01-01")
    db.submit("job")
    assert set(troubles(db)) == {"runners", "overdue_jobs"}
    assert db.value("select value from batchwork.health where aspect = 'backlog'") == 2

    runner = start(db)
    wait_for(lambda: not troubles(db))
    assert db.row("select * from batchwork.runners").name.endswith(f":{runner.pid}")
    runner.signal_family(9)
    wait_for(lambda: set(troubles(db)) == {"runners"}, timeout=10)


def test_pausing_stops_new_work_and_shows(marked):
    db = marked
    db.define("job", note("'ran'"))
    db.execute("update batchwork.settings set paused = true")
    run_id = db.submit("job")
    db.insert("scheduled_jobs", job_name="job")
    db.drain()
    assert "paused" in db.run(run_id).message
    assert "paused" in troubles(db)
    assert notes(db) == []
    db.execute("update batchwork.settings set paused = false")
    db.drain()
    assert notes(db) == ["ran", "ran"]


def test_health_names_work_that_nobody_can_serve_now_or_later(db):
    db.define("now", "select 1", queue="reports")
    db.define("night", kind="group")
    db.define("night/certify", "certify", kind="python")
    db.define("job", "select 1")
    alice = db.new_role("alice")
    db.execute("select batchwork.permit(%s, 'job', 'run')", alice.role)
    db.submit("now")
    db.insert("scheduled_jobs", job_name="night", fired_at="2100-01-01")
    alice.insert("scheduled_jobs", job_name="job", fired_at="2100-01-01")
    db.superuser().execute(f"alter role {alice.role} connection limit 1")
    start(db)

    query = "select message from batchwork.health where not healthy"
    wait_for(lambda: len(db.column(query)) == 3)
    login, handler, queue = db.column(query)
    assert f'"job": the runner cannot log in as role "{alice.role}"' in login
    assert '"night"' in handler and 'handler "certify"' in handler
    assert queue == '"now": needs a runner that serves queue "reports"'
    assert alice.column(query) == [login]
    assert db.value("select count(*) from batchwork.error_log where level = 'error'") == 1


def test_health_names_the_old_transaction_that_slows_claims(db):
    db.define("job", "nothing", kind="python")
    start(db, "--import", "support.handlers")
    reader = db.new_role("reader")
    reader.execute("begin isolation level repeatable read")
    pid = reader.value("select pg_backend_pid()")
    assert troubles(db) == {}

    db.execute(
        "insert into batchwork.scheduled_jobs (job_name) select 'job' from generate_series(1, 10500)"
    )
    db.wait_until("select count(finished_at) = 10500 from batchwork.task_log", timeout=90)
    assert f'pid {pid} (role "{reader.role}")' in troubles(db)["old_transaction"]
    reader.execute("commit")
    wait_for(lambda: not troubles(db))


def test_restart_cancels_even_a_stuck_handler_and_pending_runs_go_on(marked):
    db = marked
    (db.folder / "stuck_handler.py").write_text(STUCK)
    db.define("stuck", "stuck", kind="python")
    db.define("night", kind="group")
    db.define("night/slow", Gate.PASS)
    db.define("job", note("'ran'"))
    gate = Gate(db)
    runner = start(db, "--import", "stuck_handler")
    running = [db.submit("stuck"), db.submit("night")]
    gate.wait_for()
    wait_for((db.folder / "stuck").exists)
    pending = db.submit("job")
    workers = db.column("select id from batchwork_private.workers")

    assert db.value("select batchwork.restart_services()") == 2
    assert db.wait_for_end(pending).result == "success"
    assert [db.run(run_id).status for run_id in running] == ["canceled", "canceled"]
    db.wait_until(
        "select count(*) = 2 and min(id) > %s from batchwork_private.workers", max(workers)
    )
    wait_for(lambda: not gate.waiting())
    assert runner.poll() is None
    assert db.value("select count(*) from batchwork.error_log where message ~ 'restarted by'") == 1


def test_restart_in_a_flood_of_quick_jobs_repeats_none(marked):
    db = marked
    db.define("job", "insert into marks values (batchwork.run_id())")
    start(db)
    db.execute(
        "insert into batchwork.scheduled_jobs (job_name) select 'job' from generate_series(1, 2000)"
    )
    db.wait_until("select count(*) > 200 from marks")
    canceled = db.value("select batchwork.restart_services()")
    db.wait_until("select count(finished_at) = 2000 from batchwork.task_log")
    succeeded = "select run_id from batchwork.task_log where result = 'success' order by 1"
    assert db.column("select id from marks order by 1") == db.column(succeeded)
    assert len(db.column(succeeded)) >= 2000 - canceled >= 1998


def test_others_see_and_do_only_what_they_may(db):
    start(db)
    stranger, alice = db.new_role("stranger"), db.new_role("alice")
    db.execute("select batchwork.permit(%s, '', 'run')", alice.role)
    for view in "runners", "error_log", "active_runs":
        assert stranger.rows(f"select * from batchwork.{view}") == []
    assert alice.value("select count(*) from batchwork.runners") == 1
    assert alice.rows("select * from batchwork.error_log") == []
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="only an administrator"):
        alice.execute("select batchwork.restart_services()")
