"""Orders of events that random faults seldom hit."""

import signal

import psycopg
import pytest

from batchwork.worker import sql_steps
from faults.scripted import ScriptedRunner
from support.billing import Gate, marks, series
from support.database import wait_for

MARK = "insert into marks values (batchwork.run_id())"


@pytest.fixture
def shared(marked):
    """A scripted runner with a claim of runs 2 to 4. Run 1 has ended, and run 4 has a lock name."""
    marked.define("p", MARK)
    marked.define("locked", MARK, lock_name="books")
    for path in ("p", "p", "p", "locked"):
        marked.submit(path)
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
    assert db.steps(4)["locked"].attempts == 0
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


def test_a_run_that_a_split_has_ended_can_be_cleared(db, shared):
    shared.perform(1)
    shared.supervisor.split_claim(shared.held.id, 2)
    db.execute("select batchwork.clear_finished(2)")
    shared.perform(2)
    shared.claim(done=2)
    assert db.rows("select run_id, result from batchwork.task_log where run_id in (2, 3)") == [
        (3, "success")
    ]


def test_a_canceled_run_behind_a_slow_one_frees_its_lock(db, shared):
    db.execute("select batchwork.cancel(4)")
    shared.supervisor.split_claim(shared.held.id, 1)
    assert db.value("select count(*) from batchwork_private.held_locks") == 0


def test_a_run_that_was_given_back_does_not_hold_up_the_claim(db, shared):
    shared.supervisor.split_claim(shared.held.id, 1)
    shared.perform(1)
    db.session().execute("begin; select batchwork.cancel(3)")
    shared.worker.admin.db.execute("set lock_timeout = '5s'")
    shared.worker.claim(shared.held.id, 1, 0.0, False)
    assert db.run(2).result == "success"


@pytest.mark.parametrize(
    ("details", "notes"),
    [({}, {"notices": 5}), ({"computed": 1}, {}), ({"computed": {"1": 2}}, {})],
)
def test_a_body_cannot_store_a_result_that_recovery_could_not_read(shared, details, notes):
    shared.begin()
    with pytest.raises(psycopg.Error):
        shared.session.send(shared.session.sql.record_result(shared.held.id, 1, 0, details, notes))


def test_a_nested_timeout_keeps_the_outer_lock_until_the_worker_lets_go(db):
    db.define("g", kind="group", lock_name="books")
    db.define("g/inner", kind="group", timeout="1 hour")
    db.define("g/inner/p", "select")
    run_id = db.submit("g")
    runner = ScriptedRunner(db)
    assert runner.claim()
    db.set_clock("2100-01-01")
    runner.supervisor.tick()
    assert db.run(run_id).result == "error"
    assert db.value("select count(*) from batchwork_private.held_locks") == 1


def test_a_batch_whose_process_is_deleted_takes_its_records_from_its_workers(db):
    db.define("p", "select", items=series(100), transaction_type="async")
    db.submit("p")
    first = ScriptedRunner(db)
    first.claim()
    sql_steps.run_alone(first.attempt())
    assert first.claim(done=1).segments[0].batch
    db.execute("delete from batchwork.processes")
    ScriptedRunner(db).claim()
    assert db.column("select revoked from batchwork_private.claims") == [True]


def test_a_started_step_of_a_disabled_process_still_waits_for_its_handler(db):
    db.define("p", "mark", kind="python", items=series(3))
    run_id = db.submit("p")
    able = ScriptedRunner(db, kinds=("sql", "python/mark"))
    able.claim()
    sql_steps.run_alone(able.attempt())
    db.execute("update batchwork.processes set enabled = false")
    able.worker.claim(able.held.id, 1, 0.0, False)
    db.drain()
    assert db.run(run_id).status == "running"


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
