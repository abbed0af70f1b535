"""The work of a role that loses its permit, or CONNECT, stops."""

import pytest
from psycopg.errors import InsufficientPrivilege

from support.billing import Gate, marks, series
from support.tree import build, call, role_with

LOSSES = {
    "permit": lambda db, ana: call(db, "forget", ana.role, ""),
    "exclusion": lambda db, ana: call(db, "exclude", ana.role, "p", "run"),
    "connect": lambda db, ana: db.execute(f"revoke connect on database {db.name} from public"),
}
UNHEALTHY = "select message from batchwork.health where aspect = 'schedules' and not healthy"


@pytest.fixture
def ana(marked):
    return role_with(marked, "run", "")


@pytest.mark.parametrize("loss", LOSSES)
def test_a_recurring_job_stops_with_one_announcement(db, ana, loss):
    build(db, "p")
    db.execute("update batchwork.settings set notify_to = '{ops}'")
    ana.insert("scheduled_jobs", job_name="p", repeat="yearly")
    db.execute("update batchwork.settings set paused = true")
    LOSSES[loss](db, ana)
    assert "will not run: permission denied" in db.value(UNHEALTHY)
    for faster in "repeat = '1 second'", "priority = 9", "on_missed = 'all'":
        with pytest.raises(InsufficientPrivilege):
            ana.execute(f"update batchwork.scheduled_jobs set {faster}")
    ana.execute("update batchwork.scheduled_jobs set description = 'mine'")

    db.execute("update batchwork.settings set paused = false")
    db.set_clock("2100-01-01")
    db.drain()
    run = db.row("table batchwork.task_log")
    assert (run.status, "has stopped: permission denied" in run.message) == ("skipped", True)
    assert db.value("select count(*) from batchwork.notifications") == 1
    assert db.rows("table batchwork.upcoming") == []
    assert "has stopped" in db.value(UNHEALTHY)

    call(db, "forget", ana.role, "p")
    call(db, "permit", ana.role, "", "run")
    db.execute(f"grant connect on database {db.name} to public")
    ana.execute("update batchwork.scheduled_jobs set enabled = true")
    assert (db.rows(UNHEALTHY), len(db.rows("table batchwork.upcoming"))) == ([], 1)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("items", [None, series(3)])
def test_running_work_stops(db, ana, loss, items):
    db.define("p", f"insert into marks values (1); {Gate.PASS}", items=items)
    gate, run_id = Gate(db), ana.submit("p")
    db.start_runner("--workers", 1)
    gate.wait_for()
    LOSSES[loss](db, ana)
    run = db.wait_for_end(run_id)
    gate.open()
    assert (run.result, "permission denied" in run.message, marks(db)) == ("error", True, [])


def test_an_open_session_does_not_outlast_connect(db, ana):
    build(db, "p", "q")
    db.start_runner("--workers", 1)
    ana.wait_for_end(ana.submit("p"))
    with ana.connection.transaction():
        late = ana.submit("p")
        LOSSES["connect"](db, ana)
    db.wait_until("select message ~ 'CONNECT' from batchwork.task_log where run_id = %s", late)
    assert (db.run(late).status, len(marks(db))) == ("pending", 1)
