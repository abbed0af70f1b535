"""A worker whose work was taken away tries to commit it anyway. Nothing has ended its backend."""

import psycopg
import pytest

from batchwork.resources import Resources
from batchwork.task import Task
from batchwork.worker import sql_steps
from faults.scripted import ScriptedRunner
from support.billing import marks, series
from support.database import wait_for

ISOLATIONS = ["read committed", "repeatable read", "serializable"]
MARK = "insert into marks values (batchwork.run_id())"


def cancel(db, runner):
    db.execute("select batchwork.cancel(max(run_id)) from batchwork.task_log")


def time_out(db, runner):
    db.set_clock("2100-01-01")
    runner.supervisor.tick()


def lose(db, runner):
    """Another runner recovers the work, but cannot end the old backend."""
    other = ScriptedRunner(db)
    runner.vanish()
    wait_for(lambda: other.supervisor.recover()["recovering"])
    db.execute("update batchwork_private.workers set gone_at = gone_at - interval '1 minute'")
    assert not other.supervisor.recover()["recovering"]


each_way = pytest.mark.parametrize("take_away", [cancel, time_out, lose])


def refused(db, runner, commit):
    with pytest.raises(psycopg.Error) as caught:
        commit()
    runner.session.rollback()
    return caught.value.sqlstate in ("BW007", "23505", "40001") and marks(db) == []


@each_way
@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_job_cannot_commit(marked, take_away, isolation):
    marked.define("p", MARK, timeout="1 hour")
    marked.submit("p")
    runner = ScriptedRunner(marked)
    runner.claim()
    runner.begin(isolation=isolation)
    take_away(marked, runner)
    assert refused(marked, runner, runner.commit)


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_job_that_was_given_back_cannot_commit(marked, isolation):
    marked.define("p", MARK)
    for _ in range(3):
        marked.submit("p")
    runner = ScriptedRunner(marked)
    runner.claim()
    runner.fail()
    assert runner.claim(done=1).size == 2
    runner.begin(2, isolation)
    runner.supervisor.split_claim(runner.held.id, 1)
    assert refused(marked, runner, lambda: runner.commit(2))


def test_nothing_commits_under_a_claim_that_is_complete(marked):
    marked.define("p", MARK)
    marked.submit("p")
    runner = ScriptedRunner(marked)
    claim = runner.claim()
    runner.begin()
    runner.worker.claim(claim.id, 0, 0.0, False)
    assert refused(marked, runner, runner.commit)


def test_a_claim_counts_only_in_its_own_session(marked):
    marked.define("p", MARK)
    marked.submit("p")
    runner = ScriptedRunner(marked)
    runner.claim()
    with pytest.raises(psycopg.Error, match="no longer wanted"):
        marked.execute(runner.attempt().record_result())


@each_way
@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_chunk_cannot_commit(marked, take_away, isolation):
    marked.define("p", MARK, items=series(3), timeout="1 hour")
    marked.submit("p")
    runner = ScriptedRunner(marked)
    runner.claim()
    sql_steps.run_alone(runner.attempt())
    claim = runner.claim(done=1)
    runner.begin(isolation=isolation)
    take = f"select (head).first from batchwork_private.take_chunk({claim.id}, 0, null)"
    assert runner.session.value(take) == "1"
    take_away(marked, runner)
    complete = (
        f"select batchwork_private.complete_chunk({claim.id}, 1, 3, '[]', false, null); commit"
    )
    assert refused(marked, runner, lambda: runner.session.send(complete))


@each_way
def test_a_file_cannot_commit(marked, take_away):
    options = {"file": "in/*.csv", "table": "marks"}
    marked.define("p", kind="import", options=options, timeout="1 hour")
    marked.submit("p")
    runner = ScriptedRunner(marked, kinds=["import"])
    runner.claim()
    task = Task(runner.attempt(), Resources())
    task.db.execute(MARK)
    take_away(marked, runner)
    assert refused(marked, runner, task.commit)
