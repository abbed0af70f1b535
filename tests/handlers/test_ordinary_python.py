"""A handler is ordinary Python, and leaves its worker as it was."""

import pytest

from support.billing import Gate, marks, notes, series

IMPORT = ("--import", "handlers.ordinary", "--import", "support.handlers", "--workers", 1)
each_shape = pytest.mark.parametrize("items", [None, series(1)], ids=["job", "record"])


def no_worker_ended(db):
    return db.value("select last_value from batchwork_private.workers_id_seq") == 1


@pytest.mark.parametrize("name", ["pool", "children"])
def test_child_processes_work(marked, name):
    marked.define("p", name, kind="python")
    for _ in range(40):
        marked.submit("p")
    marked.drain(*IMPORT)
    assert (marks(marked), no_worker_ended(marked)) == ([14] * 40, True)


@pytest.mark.parametrize("prepare", [None, True])
def test_a_statement_that_one_job_prepared_never_reaches_the_next(db, prepare):
    db.execute("create sequence calls")
    db.define("p", "new_columns", kind="python")
    for _ in range(20):
        db.submit("p", prepare=prepare)
    db.drain(*IMPORT)
    assert db.column("select result from batchwork.task_log") == ["success"] * 20
    assert db.value("select last_value from calls") == 20


def test_a_loader_that_one_handler_registers_does_not_reach_the_next(marked):
    marked.define("litter", "act", kind="python")
    marked.define("p", "show", kind="python")
    marked.insert("process_parameters", path="p", name="amount", type="numeric")
    marked.submit("litter", do="litter")
    marked.complete("p", *IMPORT, amount="12345678901234567.89")
    assert "Decimal('12345678901234567.89')" in notes(marked)[0]


def test_threads_share_the_handlers_transaction(marked):
    marked.define("p", "threads", kind="python")
    for _ in range(40):
        marked.submit("p")
    marked.drain(*IMPORT)
    assert marks(marked) == sorted([*range(8)] * 40)


def test_the_servers_idle_timeout_does_not_end_a_handler_that_has_yet_to_query(marked):
    marked.execute(f"alter database {marked.name} set idle_session_timeout = 500")
    marked.define("p", "slow_start", kind="python")
    assert (marked.complete("p", *IMPORT).result, no_worker_ended(marked)) == ("success", True)


def test_a_handlers_signals_work_and_the_worker_still_stops_gracefully(db):
    gate = Gate(db)
    for name in ("signals", "nap"):
        db.define(name, name, kind="python")
    runs = [db.submit("signals"), db.submit("nap")]
    runner = db.start_runner(*IMPORT, "--grace", 600)
    gate.wait_for()
    runner.terminate()
    gate.open()
    assert runner.wait(20) == 0
    assert db.rows("select result, attempts from batchwork.step_log") == [("success", 1)] * len(
        runs
    )


@each_shape
@pytest.mark.parametrize("name", ["coroutine", "generator"])
def test_work_that_a_decorator_hides_is_no_success(db, name, items):
    db.define("p", name, kind="python", items=items)
    run = db.complete("p", *IMPORT)
    assert (run.result, "plain function" in run.message) == ("error", True)


@each_shape
@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("closing", "closed ctx.db"),
        ("using it closed", "the connection is closed"),
        ("a with block", "Batchwork ends this transaction"),
        ("leaving a query open", "in the middle of a query"),
        ("KeyboardInterrupt", "KeyboardInterrupt"),
        ("CancelledError", "CancelledError"),
        ("GeneratorExit", "GeneratorExit"),
    ],
)
def test_whatever_a_handler_does_is_one_attempt_with_its_real_error(marked, by, message, items):
    marked.define("p", "misbehave", kind="python", items=items)
    bad, good = marked.submit("p", by=by), marked.submit("p", by="nothing")
    marked.drain(*IMPORT)
    assert message in marked.run(bad).message
    assert (marked.run(bad).result, marked.steps(bad)["p"].attempts) == ("error", 1)
    assert (marked.run(good).result, marks(marked), no_worker_ended(marked)) == (
        "success",
        [1],
        True,
    )


@each_shape
@pytest.mark.parametrize("swallow", [False, True])
@pytest.mark.parametrize(
    "ending", ["commit", "end", "commit and chain", "commit; begin", "rollback"]
)
def test_a_handler_cannot_commit_with_sql(marked, ending, swallow, items):
    marked.define("p", "send", kind="python", items=items, retries=2, retry_wait="0")
    insert = "insert into marks values (1)"
    run = marked.complete("p", *IMPORT, sql=[insert, ending, insert, "commit"], swallow=swallow)
    assert (run.result, marks(marked)) == ("error", [])
