"""Orders of events that random faults seldom hit."""

import signal

import pytest

from faults.scripted import ScriptedRunner
from support.billing import Gate, marks, series
from support.database import wait_for


@pytest.fixture
def shared(marked):
    """A scripted runner with a claim of runs 2 to 4. Run 1 has ended."""
    marked.define("p", "insert into marks values (batchwork.run_id())")
    for _ in range(4):
        marked.submit("p")
    runner = ScriptedRunner(marked)
    runner.claim()
    runner.perform()
    assert runner.claim(done=1).size == 3
    return runner


def statuses(db):
    return db.column(
        "select coalesce(result, status) from batchwork.task_log where run_id > 1 order by run_id"
    )


def test_a_split_ends_the_steps_before_the_slow_one_and_gives_back_those_after(db, shared):
    shared.perform(1)
    shared.supervisor.split_claim(shared.held.id, 2)
    assert statuses(db) == ["success", "running", "pending"]
    assert db.steps(4)["p"].attempts == 0
    shared.fail(2)
    shared.claim(done=2)
    assert statuses(db) == ["success", "error", "running"]


def test_a_split_keeps_the_step_that_the_servers_loop_has_come_to(db, shared):
    shared.perform(1)
    shared.supervisor.split_claim(shared.held.id, 1)
    assert statuses(db) == ["running", "running", "pending"]
    shared.perform(2)
    shared.claim(done=2)
    assert statuses(db)[:2] == ["success", "success"]


def test_steps_that_a_stopping_runner_was_refused_do_not_count_as_done(db, shared):
    shared.supervisor.revoke()
    shared.fail(1)
    shared.fail(2)
    shared.supervisor.split_claim(shared.held.id, 3)
    shared.vanish()
    db.drain()
    assert (marks(db), statuses(db)) == ([1, 2, 3, 4], ["success"] * 3)


def test_a_cancel_of_one_step_in_a_claim_leaves_the_others_alone(db, shared):
    db.execute("select batchwork.cancel(3)")
    shared.perform(1)
    shared.perform(3)
    shared.claim(done=3)
    assert (marks(db), statuses(db)) == ([1, 2, 4], ["success", "canceled", "success"])


def test_a_cancel_that_comes_after_the_commit_does_not_hide_the_work(db, shared):
    shared.perform(1)
    db.execute("select batchwork.cancel(2)")
    shared.claim(done=1)
    assert (marks(db), statuses(db)[0]) == ([1, 2], "success")


def test_recovery_neither_repeats_what_the_servers_loop_committed_nor_calls_it_clean(db, shared):
    work = shared.attempt().work
    shared.session.send(work.enter(1, 2, 60_000))
    shared.session.send(shared.session.sql.run(work.segment.program))
    shared.vanish()
    db.drain()
    assert (marks(db), statuses(db)) == ([1, 2, 3, 4], ["warning", "warning", "success"])
    assert "any warning that it raised was lost" in db.run(2).message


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
    db.wait_until("select count(*) = 0 from batchwork_private.claims")
    assert "Traceback" not in runner.log.read_text()
