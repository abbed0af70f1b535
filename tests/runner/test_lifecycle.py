from datetime import timedelta

import pytest

from support.billing import Gate, marks, series

ONE = "insert into marks values (1)"


def test_sigterm_finishes_what_is_in_hand_and_takes_no_more(marked):
    gate = Gate(marked)
    marked.define("p", f"{Gate.PASS}; {ONE}")
    first, second = marked.submit("p"), marked.submit("p")
    runner = marked.start_runner("--workers", 1)
    gate.wait_for()
    runner.signal_family(15)
    gate.open()
    assert runner.wait(20) == 0
    assert (marked.run(first).result, marked.run(second).status) == ("success", "pending")


@pytest.mark.parametrize("items", [None, series(1)])
def test_after_the_grace_work_is_rolled_back_and_given_back(marked, items):
    gate = Gate(marked)
    marked.define("p", f"{ONE}; {Gate.PASS}", items=items)
    run_id = marked.submit("p")
    runner = marked.start_runner("--grace", 0.1)
    gate.wait_for()
    runner.terminate()
    assert runner.wait(20) == 0
    assert (marked.run(run_id).finished_at, gate.waiting(), marks(marked)) == (None, [], [])
    gate.open()
    marked.drain()
    assert (marked.run(run_id).result, marks(marked)) == ("success", [1])


def test_a_notification_starts_work_between_polls_and_a_due_time_is_kept(db):
    db.define("p", "select 1")
    db.start_runner("--interval", 600_000, "--workers", 1)
    db.wait_for_end(db.submit("p"))
    db.execute(
        "insert into batchwork.scheduled_jobs (job_name, fired_at) values ('p', now() + '1.5 s')"
    )
    db.wait_until("select count(*) = 2 from batchwork.task_log where result = 'success'")
    late = db.value(
        "select started_at - due_at from batchwork.task_log order by run_id desc limit 1"
    )
    assert timedelta(0) <= late < timedelta(seconds=5)


def test_polling_alone_runs_everything_and_follows_the_setting(db):
    db.execute(
        "create or replace function batchwork_private.wake(channel text) returns void language sql as ''"
    )
    db.execute("update batchwork.settings set poll_interval = '1 day'")
    db.define("g", kind="group")
    db.define("g/p", "select 1", items=series(3))
    db.start_runner("--workers", 1)
    db.wait_until("select count(*) = 1 from batchwork_private.workers")
    db.execute("update batchwork.settings set poll_interval = '50 ms'")
    db.insert("scheduled_jobs", job_name="g")
    assert db.wait_until("select result = 'success' from batchwork.task_log")


def test_a_timeout_rolls_back_and_counts_as_a_failed_attempt(marked):
    marked.define("p", f"{ONE}; select pg_sleep(600)", timeout="200 ms", retries=1, retry_wait="0")
    run = marked.complete("p")
    assert (run.result, "timed out" in run.message, marks(marked)) == ("error", True, [])
    assert marked.column("select sqlstate from batchwork.attempt_log") == ["57014"] * 2


def test_retries_wait_twice_as_long_each_time_and_hold_no_worker(db):
    db.define("p", "select 1/0", retries=2, retry_wait="200 ms")
    db.define("later", "select 1/0", retries=1, retry_wait="1 hour")
    later = db.submit("later")
    db.complete("p", "--workers", 1)
    waits = db.column("""
        select extract(epoch from started_at - lag(finished_at) over (order by attempt))::float
        from batchwork.attempt_log where path = 'p' order by attempt offset 1
    """)
    assert (len(waits), waits[0] >= 0.2, waits[1] >= 0.4) == (2, True, True)
    assert (db.run(later).status, "waiting to retry" in db.run(later).message) == ("pending", True)


def test_processes_that_share_a_lock_name_never_overlap(db):
    gate = Gate(db)
    db.define("a", Gate.PASS, lock_name="ledger")
    db.define("b", "select 1", lock_name="ledger")
    db.define("free", "select 1")
    first = db.submit("a")
    db.start_runner("--workers", 2)
    gate.wait_for()
    second = db.submit("b")
    db.wait_for_end(db.submit("free"))
    db.wait_until(
        """select message like 'waiting for lock "ledger", held%' from batchwork.task_log"""
    )
    gate.open()
    assert db.wait_for_end(second).started_at >= db.run(first).finished_at


def test_repeatable_read_jobs_finish(marked):
    owner = marked.new_role("owner")
    marked.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    owner.execute("alter role current_user set default_transaction_isolation = 'repeatable read'")
    marked.define("g", kind="group", parallel=True)
    marked.define("g/slow", f"select pg_sleep(1); {ONE}")
    marked.define("g/spread", ONE, items=series(200), transaction_type="async")
    marked.define(
        "g/whole",
        f"select pg_sleep(0.3) where item.id = 1; {ONE}",
        items=series(1500),
        transaction_mode="rollback",
    )
    run_id = owner.submit("g")
    marked.drain()
    assert (marked.run(run_id).result, len(marks(marked))) == ("success", 1701)
