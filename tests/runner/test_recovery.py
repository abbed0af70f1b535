import signal
import time

import pytest

from support.billing import Gate, make_marks, marks, series
from support.database import wait_for

ONE = "insert into marks values (1)"


def is_alive(db, pid):
    return db.value("select exists (select from pg_stat_activity where pid = %s)", pid)


def test_a_killed_runners_backend_is_ended_and_its_run_goes_on(marked):
    marked.execute("create sequence tries")
    marked.define("p", f"{ONE}; select pg_sleep(600) where nextval('tries') = 1")
    run_id = marked.submit("p")
    first = marked.start_runner("--workers", 1)
    marked.wait_until("select is_called from tries")
    pid = marked.value("select backend_pid from batchwork.attempt_log")
    first.kill()
    marked.start_runner("--workers", 1)
    assert marked.wait_for_end(run_id, timeout=10).result == "success"
    assert (is_alive(marked, pid), marks(marked)) == (False, [1])
    assert marked.steps(run_id)["p"].attempts == 2


def test_a_healthy_job_outlives_the_lease(marked):
    marked.execute("update batchwork.settings set lease = '2 seconds'")
    marked.define("p", f"select pg_sleep(5); {ONE}")
    for _ in range(2):
        marked.start_runner("--workers", 1)
    run = marked.wait_for_end(marked.submit("p"))
    assert (marked.steps(run.run_id)["p"].attempts, marks(marked)) == (1, [1])


@pytest.mark.parametrize("moment", ["before the commit", "during the commit"])
def test_a_kill_around_the_commit_leaves_one_row_and_one_success(marked, moment):
    gate = Gate(marked)
    at_commit = f"execute 'declare c cursor with hold for {Gate.PASS}'"
    marked.define("p", f"{ONE}; {at_commit if moment == 'during the commit' else Gate.PASS}")
    marked.submit("p")
    runner = marked.start_runner("--workers", 1)
    gate.wait_for()
    runner.signal_family(signal.SIGSTOP)
    gate.open()
    marked.wait_until(
        "select count(*) = 0 from pg_stat_activity"
        " where datname = current_database() and state = 'active' and pid <> pg_backend_pid()"
        " and backend_type = 'client backend'"
    )
    assert marks(marked) == ([1] if moment == "during the commit" else [])
    runner.signal_family(signal.SIGKILL)
    marked.drain()
    assert (marked.column("select result from batchwork.task_log"), marks(marked)) == (
        ["success"],
        [1],
    )


@pytest.mark.parametrize("items", [None, series(1)])
def test_a_frozen_runner_loses_its_work_and_cannot_commit_it_later(marked, items):
    owner = marked.new_role("owner")
    marked.execute("update batchwork.settings set lease = '2 seconds'")
    marked.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    gate = Gate(marked)
    marked.define("p", f"{ONE}; {Gate.PASS}", items=items)
    run_id = owner.submit("p")
    frozen = marked.start_runner("--workers", 1)
    (pid,) = gate.wait_for()
    frozen.signal_family(signal.SIGSTOP)
    other = marked.start_runner("--workers", 1)
    wait_for(lambda: not is_alive(marked, pid))
    gate.open()
    assert marked.wait_for_end(run_id).result == "success"
    other.terminate()
    other.wait()
    frozen.signal_family(signal.SIGCONT)
    assert marked.wait_for_end(owner.submit("p")).result == "success"
    assert marks(marked) == [1, 1]


def test_work_that_is_lost_again_and_again_ends_in_an_error(db):
    db.define("p", "select pg_terminate_backend(pg_backend_pid())")
    run = db.complete("p")
    assert (run.result, db.steps(run.run_id)["p"].attempts) == ("error", 4)


@pytest.mark.parametrize(("retries", "result"), [(0, "error"), (1, "success")])
def test_lost_work_outside_a_transaction_has_an_unknown_outcome(marked, retries, result):
    gate = Gate(marked)
    marked.define("p", f"begin; {ONE}; commit; {Gate.PASS}", retries=retries, retry_wait="0")
    run_id = marked.submit("p")
    runner = marked.start_runner()
    gate.wait_for()
    runner.signal_family(signal.SIGKILL)
    gate.open()
    marked.drain()
    assert (marked.run(run_id).result, len(marks(marked))) == (result, 1 + retries)
    assert "outcome is unknown" in marked.value(
        "select message from batchwork.attempt_log where attempt = 1"
    )


def test_a_batch_survives_kill_after_kill(marked):
    body = "insert into marks values (item.id); select pg_sleep(0.001)"
    marked.define("p", body, items=series(4000), transaction_type="async", pool=40)
    run_id = marked.submit("p")
    for least in range(300, 1800, 300):
        runner = marked.start_runner("--workers", 2)
        marked.wait_until("select count(*) > %s from marks", max(least, len(marks(marked))))
        runner.signal_family(signal.SIGKILL)
    marked.drain()
    assert (marked.run(run_id).result, marked.run(run_id).items_done) == ("success", 4000)
    assert marks(marked) == list(range(1, 4001))


def test_the_runner_goes_on_after_the_database_restarts(private_db, private_server):
    make_marks(private_db)
    private_db.define("p", "insert into marks (note) values (batchwork.due_at())")
    private_db.insert("scheduled_jobs", job_name="p", repeat="200 milliseconds")
    runner = private_db.start_runner("--workers", 1)
    private_db.wait_until("select count(*) > 1 from marks")
    private_server.restart()
    after = private_db.session()
    after.wait_until("select count(*) > 2 from marks where at > pg_postmaster_start_time()")
    assert after.value("select count(*) = count(distinct note) from marks")
    assert runner.poll() is None


def test_a_claim_takes_one_job_whatever_the_statistics_say(db):
    gate = Gate(db)
    db.define("p", Gate.PASS)
    db.submit("p")
    db.execute("analyze batchwork_private.steps, batchwork.scheduled_jobs")
    for _ in range(10):
        db.submit("p")
    db.start_runner("--workers", 1)
    gate.wait_for()
    assert db.value("select count(*) from batchwork.task_log where status = 'running'") == 1


def test_cancel_stops_the_statement_within_two_seconds(marked):
    gate = Gate(marked)
    marked.define("p", f"{ONE}; {Gate.PASS}")
    run_id = marked.submit("p")
    marked.start_runner("--workers", 1, "--interval", 60_000)
    gate.wait_for()
    marked.execute("select batchwork.cancel(%s)", run_id)
    began = time.monotonic()
    wait_for(lambda: not gate.waiting())
    assert time.monotonic() - began < 2
    gate.open()
    assert (marked.run(run_id).status, marked.run(run_id).result) == ("canceled", None)
    marked.wait_for_end(marked.submit("p"))
    assert marks(marked) == [1]
