"""Checks, waits, calls, locks, cancel and resume across a tree."""

from datetime import timedelta

import psycopg
import pytest

from support.billing import Gate, note, notes, rejected, series
from support.tree import build, call, change, delete

MESSAGE = "select message like %s from batchwork.step_log where run_id = %s"


def outcomes(db, run_id):
    return [step.result or step.status for step in db.steps(run_id).values()]


def test_a_check_rejects_each_row_that_it_returns(marked):
    db = marked
    db.define("g", kind="group")
    db.define("g/clean", "select 1 where false", kind="check")
    db.define("g/soft", series("param.n"), kind="check", options={"severity": "warning"})
    db.define("g/hard", series(2), kind="check", retries=1, retry_wait="0")
    build(db, "g/never")
    db.define("broken", "select 1 / 0", kind="check")
    db.define("slow", "select pg_sleep(600)", kind="check", timeout="50 ms")
    broken, slow = db.submit("broken"), db.submit("slow")
    run = db.complete("g", n=1500)
    assert outcomes(db, run.run_id) == ["error", "success", "warning", "error", "skipped"]
    assert [step.items_failed for step in db.steps(run.run_id).values()][2:4] == [1500, 2]
    assert run.items_failed == len(rejected(db, run.run_id)) == 1502
    assert "division by zero" in db.run(broken).message
    assert "timed out" in db.run(slow).message


def test_a_wait_takes_no_worker_and_ends_by_time_truth_timeout_or_cancel(marked):
    db = marked
    every = {"every": "20 ms"}
    db.define("pause", kind="wait", options={"for": "300 ms"})
    db.define("until", "select count(*) > 0 from marks", kind="wait", options=every)
    db.define("never", "false", kind="wait", options=every, timeout="200 ms")
    db.define("long", kind="wait", options={"for": "1 day"}, timeout="100 ms")
    db.define("forever", kind="wait", options={"for": "1 day"})
    db.define("broken", "select 1 / 0 = 1", kind="wait")
    build(db, "write")
    with pytest.raises(psycopg.Error, match=r"either options\.for"):
        db.define("neither", kind="wait")
    paths = ("pause", "until", "never", "long", "forever", "broken")
    runs = {path: db.submit(path) for path in paths}
    db.start_runner("--workers", 1)
    db.wait_until(MESSAGE, "waiting for its query%", runs["until"])
    db.wait_until(MESSAGE, "waiting for 1 day", runs["forever"])
    db.submit("write")
    call(db, "cancel", runs["forever"])
    ended = {path: db.wait_for_end(run_id) for path, run_id in runs.items()}
    results = [run.result or run.status for run in ended.values()]
    assert results == ["success", "success", "error", "error", "canceled", "error"]
    assert ended["pause"].finished_at - ended["pause"].started_at >= timedelta(seconds=0.3)
    assert all("timed out" in ended[path].message for path in ("never", "long"))


def test_parameters_pass_down_and_a_call_adds_its_own(marked):
    db = marked
    build(db, "g/")
    db.insert("process_parameters", path="g", name="day", type="date", default_value="2030-01-31")
    db.define("g/any", note("param.day + 1"))
    db.define("g/call", "lib", kind="call", options={"params": {"n": 2}})
    db.define("g/plain", "lib", kind="call")
    db.define("lib", note("param.n * 10"))
    db.insert("process_parameters", path="lib", name="n", type="integer", default_value="1")
    runs = [db.complete("g"), db.complete("g", n=5)]
    assert [run.result for run in runs] == ["success"] * 2
    assert notes(db) == ["2030-02-01", "20", "10", "2030-02-01", "20", "50"]


def test_a_call_ends_as_its_callee_does(marked):
    db = marked
    build(db, "menu:", "gone")
    db.define("bad", "select 1 / 0")
    db.define("slow", "select pg_sleep(600)")
    reasons = {"bad": "division", "gone": "not exist", "menu": "category", "slow": "timed out"}
    for callee in reasons:
        timeout = "200 ms" if callee == "slow" else None
        db.define(f"to {callee}", callee, kind="call", timeout=timeout)
    delete(db, "gone")
    runs = [db.submit(f"to {callee}") for callee in reasons]
    db.drain()
    for run_id, reason in zip(runs, reasons.values(), strict=True):
        assert db.run(run_id).result == "error"
        assert reason in db.run(run_id).message


def test_cancel_and_resume_cross_a_whole_tree_whose_steps_are_fixed(marked):
    db = marked
    build(db, "g/", "g/a", "g/side/", "g/z", "lib/", "lib/b")
    change(db, "g/side", "parallel = true")
    db.define("g/side/x", f"{note(repr('x'))}; {Gate.PASS}")
    db.define("g/side/call", "lib", kind="call")
    db.define("lib/y", f"{note(repr('y'))}; {Gate.PASS}")
    gate = Gate(db)
    db.start_runner("--workers", 2)
    run_id = db.submit("g")
    gate.wait_for(2)
    build(db, "g/late")
    call(db, "cancel", run_id)
    db.wait_for_end(run_id)
    assert outcomes(db, run_id) == [
        *["canceled", "success", "canceled", "canceled", "canceled", "canceled"],
        *["success", "canceled", "skipped"],
    ]
    gate.open()
    assert db.wait_for_end(call(db, "resume", run_id)).result == "success"
    assert sorted(notes(db)) == list("abxyz")


def test_resume_redoes_a_failure_that_its_group_went_past(marked):
    db = marked
    build(db, "g/", "g/a", "g/b", "g/c")
    change(db, "g", "continue_on_error = true, result_on_error = 'warning'")
    change(db, "g/b", "body = body || '; select 1 / 0'")
    run = db.complete("g")
    change(db, "g/b", "body = split_part(body, ';', 1)")
    resumed = call(db, "resume", run.run_id)
    db.drain()
    assert (run.result, db.run(resumed).result, notes(db)) == ("warning", "success", list("acb"))


@pytest.fixture
def locked(marked):
    """A session that holds the table `busy`."""
    marked.execute("create table busy ()")
    keeper = marked.session()
    keeper.execute("begin; lock table busy")
    return keeper


def test_a_child_that_fails_on_a_lock_is_tried_again_without_a_worker(db, locked):
    build(db, "g/", "g/a", "other")
    change(db, "g", "lock_retries = 10, lock_retry_wait = '1 s', lock_timeout = '20 ms'")
    db.define("g/b", f"{note(repr('b'))}; table busy")
    db.start_runner("--workers", 1)
    run_id = db.submit("g")
    db.wait_until(MESSAGE, "waiting to retry%lock timeout%", run_id)
    db.wait_for_end(db.submit("other"))
    locked.execute("commit")
    assert db.wait_for_end(run_id).result == "success"
    assert (notes(db), db.steps(run_id)["g/a"].attempts) == (["a", "other", "b"], 1)


def test_lock_retries_run_out_and_judge_only_direct_childrens_lock_failures(db, locked):
    settings = {"lock_retries": 2, "lock_retry_wait": "0", "lock_timeout": "10 ms"}
    db.define("g", kind="group", continue_on_error=True, **settings)
    db.define("g/nowait", "lock table busy nowait")
    db.define("g/batch", "table busy", items=series(2))
    db.define("g/deadlock", "begin raise deadlock_detected; end")
    db.define("g/call", "g/nowait", kind="call")
    db.define("g/other", "select 1 / 0")
    build(db, "g/sub/")
    db.define("g/sub/nowait", "lock table busy nowait")
    run = db.complete("g")
    query = "select attempts from batchwork.step_log where kind = 'sql' order by step_no"
    assert (run.result, db.column(query)) == ("error", [3, 3, 3, 3, 1, 1])


def test_a_lock_name_keeps_whole_groups_apart(marked):
    db = marked
    for name, inner in ("ab", "ba"):
        db.define(name, kind="group", lock_name=name, parallel=True)
        for step in "12":
            db.define(
                f"{name}/{step}", f"{note(repr(name))}; select pg_sleep(0.02)", lock_name=inner
            )
    runs = [db.submit(path) for path in "abab"]
    db.drain()
    assert {db.run(run_id).result for run_id in runs} == {"success"}
    assert notes(db)[::2] == notes(db)[1::2]
