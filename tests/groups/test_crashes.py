"""Killing the runner at each step of a group."""

from support.billing import marks, note, notes, series
from support.database import wait_for
from support.tree import build, change

HOLD = "select pg_advisory_xact_lock_shared({})"
HELD = """
    select count(*) > 0 from pg_locks where locktype = 'advisory' and objid = %s and not granted
        and database = (select oid from pg_database where datname = current_database())
"""
OPEN_STEPS = "select count(*) from batchwork.step_log where finished_at is null"


def test_a_kill_inside_each_step_leaves_each_done_once(marked):
    db, keeper = marked, marked.session()
    build(db, "g/")
    paths = ["g/first", "g/sub/a", "g/sub/side/b", "called", "g/batch"]
    for number, path in enumerate(paths):
        if path == "g/sub/a":
            build(db, "g/sub/")
        elif path == "g/sub/side/b":
            db.define("g/sub/side", kind="group", parallel=True, lock_name="side")
            build(db, "g/sub/side/beside")
        elif path == "called":
            db.define("g/call", path, kind="call")
        db.define(path, f"insert into marks values ({number}); {HOLD.format(number)}")
        keeper.execute("select pg_advisory_lock(%s)", number)
    change(db, "g/batch", f"items = '{series(3)}'")
    run_id = db.submit("g")

    for number in range(len(paths)):
        runner = db.start_runner("--workers", 2)
        db.wait_until(HELD, number)
        runner.signal_family(9)
        runner.wait()
        keeper.execute("select pg_advisory_unlock(%s)", number)
    db.drain()
    assert db.run(run_id).result == "success"
    assert marks(db) == [0, 1, 2, 3, 4, 4, 4, None]


def test_kills_between_and_during_quick_steps_leave_each_done_once_in_order(marked):
    db = marked
    build(db, "g/", *[f"g/{outer}/" for outer in range(30)])
    names = [f"{outer}/{inner}" for outer in range(30) for inner in range(8)]
    for name in names:
        db.define(f"g/{name}", f"{note(repr(name))}; select pg_sleep(0.001)")
    run_id = db.submit("g")
    for _ in range(5):
        before = len(notes(db))
        runner = db.start_runner("--workers", 2)
        wait_for(lambda before=before: len(notes(db)) > before or not db.value(OPEN_STEPS))
        runner.signal_family(9)
        runner.wait()
    db.drain()
    assert (db.run(run_id).result, notes(db)) == ("success", names)
