"""`batchwork demo`."""

import pytest

from support.billing import make_marks, note, notes

BILLS = "select count(*) from batchwork_demo.bills"


def test_the_demo_installs_bills_and_can_be_run_again(empty_db):
    first = empty_db.cli("demo")
    assert first.returncode == 0, first.stderr
    assert "insert into batchwork.scheduled_jobs" in first.stdout
    assert "49,997/50,000" in first.stdout
    assert "id=1207 balance=-80.00" in first.stdout
    assert "amount_is_positive" in first.stdout
    assert "\x1b" not in first.stdout + first.stderr

    # What a user might leave behind: a view, a run that nobody took, and work of their own.
    db = empty_db
    db.execute("create view my_bills as select * from batchwork_demo.bills")
    left = db.submit("demo_bill_run", rate=1)
    make_marks(db)
    db.define("bill_run", note("'mine'"))
    mine = db.submit("bill_run")

    second = db.cli("demo")
    assert second.returncode == 0, second.stderr
    assert db.value("select count(*) from my_bills") == 49_997
    assert db.run(left).status == "canceled"
    assert (db.run(mine).status, notes(db)) == ("pending", [])
    assert db.value("select count(*) from batchwork_private.runners") == 0

    db.execute("update batchwork_demo.accounts set balance = 100 where (balance > 0) is not true")
    db.execute("select batchwork.resume(max(run_id)) from batchwork.task_log")
    db.drain()
    assert db.value(BILLS) == 50_000


@pytest.mark.parametrize(
    ("arrangement", "complaint"),
    [
        ("create schema batchwork_demo", "schema batchwork_demo is not the demo's own"),
        (
            "insert into batchwork.processes (path, body) values ('demo_bill_run', 'select 1')",
            "process demo_bill_run is not the demo's own",
        ),
        ("update batchwork.settings set paused = true", "paused"),
        ("update batchwork_private.installation set digest = 'old'", "batchwork install"),
    ],
)
def test_the_demo_leaves_what_is_not_its_own(db, arrangement, complaint):
    db.execute(arrangement)
    before = db.rows("select * from batchwork.processes")
    result = db.cli("demo")
    assert result.returncode == 1
    assert complaint in result.stderr
    assert db.rows("select * from batchwork.processes") == before
    assert db.value("select to_regclass('batchwork_demo.accounts')") is None
