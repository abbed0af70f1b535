"""test_run does the work, reports it, and keeps none."""

import json

from support.billing import FAIL_ON_2_AND_3, Gate, marks, note, rejected, series
from support.database import wait_for
from support.tree import build, call, change, role_with


def start_test(db, path, **params):
    return call(db, "test_run", path, json.dumps(params))


def test_steps_see_those_before_and_nothing_is_kept(marked):
    db = marked
    db.execute("""
        create function noisy() returns int language sql as 'insert into marks values (9) returning 3';
        create table deferred (id int unique deferrable initially deferred)
    """)
    db.define("g", kind="group", continue_on_error=True)
    db.insert("process_parameters", path="g", name="n", type="integer", default_sql="noisy()")
    db.define("g/make", "create table made as select param.n as id; create temp table t ()")
    db.define("g/again", "create temp table t (); insert into marks select id from made")
    db.define("g/look", "select id from marks order by id", kind="check")
    db.define("g/warn", "begin raise warning 'careful'; end")
    db.define("g/late", "insert into deferred values (1), (1)")
    db.define("g/commit", "insert into marks values (5); commit")
    db.define("g/block", "begin insert into marks values (6); commit; end")
    db.define("g/handler", "mark", kind="python")
    db.define("g/pause", kind="wait", options={"for": "1 day"})
    db.define("g/slow", "select pg_sleep(600)", timeout="50 ms")
    db.define("g/never", "select", only_if="select count(*) = 0 from made")
    run_id = start_test(db, "g")
    db.drain("--import", "support.handlers")

    steps = {path[2:]: step for path, step in db.steps(run_id).items()}
    assert [step.result for step in steps.values()] == [
        *["error", "success", "success", "error", "warning", "error"],
        *["success"] * 4,
        *["error", None],
    ]
    for name in ("commit", "block", "handler", "pause"):
        assert "only validated" in steps[name].message
    query = "select item from batchwork.rejected_records where path = 'g/look' order by position"
    assert db.column(query) == [{"id": 3}, {"id": 9}]
    run = db.run(run_id)
    assert (run.request_type, run.params) == ("test", {"n": 3})
    assert "rolled back, and 4 of its steps only validated" in run.message
    assert (marks(db), db.value("select to_regclass('made')")) == ([], None)


def test_batches_count_as_in_a_real_run(marked):
    db = marked
    settings = [
        {"transaction_mode": mode, "max_rejects": most}
        for mode, most in [("break", None), ("rollback", None), ("continue", None), ("continue", 1)]
    ]
    for number, columns in enumerate(settings):
        db.define(f"b{number}", FAIL_ON_2_AND_3, items=series(4), **columns)
    tests = [start_test(db, f"b{number}") for number in range(4)]
    db.drain()
    assert marks(db) == []
    reals = [db.submit(f"b{number}") for number in range(4)]
    db.drain()

    def facts(run_id):
        run = db.run(run_id)
        return run.result, run.items_total, run.items_done, run.items_failed, rejected(db, run_id)

    assert list(map(facts, tests)) == list(map(facts, reals))


def test_the_command_reports_as_the_caller_and_needs_no_handler(marked):
    db = marked
    build(db, "g/", "g/a", "g/barred")
    change(db, "g/a", f"items = '{series(3)}'")
    db.define("handler", "absent", kind="python")
    clerk = role_with(db, "run", "g")
    call(db, "exclude", clerk.role, "g/barred", "run")
    db.start_runner("--workers", 1)
    shown = db.cli("test", "g", "--db", clerk.url, "--json")
    assert (shown.returncode, json.loads(shown.stdout)["result"]) == (1, "error")
    assert "g/a: success, 3 of 3 done" in shown.stderr
    assert "g/barred: error (permission denied" in shown.stderr
    assert "unknown handler" in db.wait_for_end(start_test(db, "handler")).message
    assert marks(db) == []


def test_a_cancel_or_a_killed_runner_keeps_nothing(marked):
    db = marked
    build(db, "g/", "g/sub/")
    db.define("g/sub/a", FAIL_ON_2_AND_3, items=series(4), transaction_mode="continue")
    db.define("g/sub/gate", f"{note('1')}; {Gate.PASS}", lock_name="ledger")
    db.define("rival", "select", lock_name="ledger")
    build(db, "g/last")
    gate, runner = Gate(db), db.start_runner("--workers", 2)
    canceled = start_test(db, "g")
    gate.wait_for()
    rival = db.submit("rival")
    db.wait_until("select message like 'waiting for lock%%' from batchwork.task_log")
    call(db, "cancel", canceled)
    assert db.wait_for_end(rival).result == "success"
    statuses = [step.status for step in db.steps(canceled).values()]
    assert statuses == ["canceled", "canceled", "finished", "canceled", "skipped"]

    wait_for(lambda: not gate.waiting())
    killed = start_test(db, "g")
    gate.wait_for()
    runner.signal_family(9)
    gate.open()
    db.drain()
    assert (db.run(killed).result, rejected(db, killed), marks(db)) == ("warning", [2, 3], [])


def test_each_step_finds_the_constraints_as_a_real_one_does(db):
    db.execute("""
        create table parents (id int primary key);
        create table early (id int references parents deferrable);
        create table late (id int references parents initially deferred)
    """)
    db.define("g", kind="group", continue_on_error=True)
    db.define("g/first", "select")
    for number, table in enumerate(["late", "early"]):
        body = f"insert into {table} values ({number}); insert into parents values ({number})"
        db.define(f"g/{table}", body)
    run_id = db.value("select batchwork.test_run('g')")
    db.drain()
    steps = db.steps(run_id)
    assert (steps["g/late"].result, steps["g/early"].result) == ("success", "error")
