"""Orders of events that random faults seldom hit."""

import signal

import pytest

from faults.scripted import ScriptedRunner
from support.billing import Gate, marks, series
from support.database import wait_for


@pytest.fixture
def shared(marked):
    """A scripted runner, and its claim of three runs. One run before them has ended."""
    marked.define("p", "insert into marks values (batchwork.run_id())")
    for _ in range(4):
        marked.submit("p")
    runner = ScriptedRunner(marked)
    runner.perform(runner.claim(), 0)
    claim = runner.claim(pace=10_000, succeeded=1)
    assert claim["runs"] == [2, 3, 4]
    return runner, claim


def test_a_slow_step_that_fails_after_its_claim_was_narrowed_ends(db, shared):
    runner, claim = shared
    runner.perform(claim, 0)
    runner.supervise("narrow_claim", claim["id"], 2, [])
    runner.fail(claim, 1)
    runner.claim(succeeded=1)
    assert db.run(3).result == "error"


def test_steps_that_a_stopping_runner_was_refused_do_not_count_as_done(db, shared):
    runner, claim = shared
    runner.supervise("revoke_runner")
    runner.fail(claim, 0)
    runner.fail(claim, 1)
    runner.supervise("narrow_claim", claim["id"], 3, [])
    runner.supervisor.connection.close()
    db.drain()
    assert marks(db) == [1, 2, 3, 4]


def test_narrowing_ends_the_steps_that_succeeded_quietly(db, shared):
    runner, claim = shared
    runner.supervise("narrow_claim", claim["id"], 3, [2])
    assert [db.run(run_id).status for run_id in claim["runs"]] == ["pending", "finished", "running"]


def test_a_lost_backend_is_ended_however_late_that_becomes_possible(marked):
    owner = marked.new_role("owner")
    superuser = marked.superuser()
    marked.execute("update batchwork.settings set lease = '2 seconds'")
    marked.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    gate = Gate(marked)
    body = f"insert into marks values (item.id); {Gate.PASS}"
    marked.define("p", body, items=series(1), transaction_type="async")
    run_id = owner.submit("p")
    frozen = marked.start_runner("--workers", 1)
    gate.wait_for()
    frozen.signal_family(signal.SIGSTOP)  # with the only chunk locked
    superuser.execute(f"alter role {owner.role} connection limit 0")
    gate.open()
    other = marked.start_runner("--workers", 1)
    wait_for(lambda: marked.steps(run_id)["p"].attempts == 2)
    superuser.execute(f"alter role {owner.role} connection limit -1")
    assert (marked.wait_for_end(run_id, timeout=15).result, marks(marked)) == ("success", [1])
    assert other.log.read_text().count("cannot end backend") == 1


def test_a_cancel_that_lands_in_a_notice_stops_the_worker_cleanly(db):
    db.execute("create sequence notices")
    db.define("p", "begin loop raise notice '%', nextval('notices'); end loop; end")
    run_id = db.submit("p")
    runner = db.start_runner("--workers", 1)
    db.wait_until("select last_value > 1000 from notices")
    db.execute("select batchwork.cancel(%s)", run_id)
    db.wait_until("select count(claim_id) = 0 from batchwork_private.workers")
    assert "Traceback" not in runner.log.read_text()
