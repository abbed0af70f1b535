"""The examples of the README, and of the pages on the core."""

import re
from datetime import datetime

from support.docs import code_blocks, follow


def test_processes(db):
    assert "success" in follow(db, "docs/processes.md")
    assert db.column("select id from sessions") == [3]
    assert db.column("select params ->> 'age' from batchwork.scheduled_jobs order by id") == [
        "90 days",
        "7 days",
        "1 year",
        "2 years",
    ]


def test_records(db):
    assert '{"id": 700}' in follow(db, "docs/records.md")
    db.drain()
    assert db.rows("select result, items_done from batchwork.task_log order by run_id") == [
        ("warning", 4999),
        ("success", 1),
    ]


def test_handlers(db):
    follow(db, "docs/handlers.md")
    assert db.value("select count(*) from contacts where certified") == 100

    db.execute("update contacts set certified = false")
    db.execute("update batchwork.processes set body = 'certify_many'")
    assert db.complete("certify", "--import", "bulk_handlers").result == "success"
    assert db.value("select count(*) from contacts where certified") == 100


def test_readme(db):
    db.execute("create table accounts as select 1 as id, 100 as balance, true as active")
    db.execute("create table bills (account_id int, amount numeric)")
    follow(db, "README.md")
    db.drain()
    assert db.rows("select * from bills") == [(1, 1.5)]


def test_calendars(db):
    db.define("bill_run", "select 1")
    for _, text in code_blocks("docs/calendars.md", "sql"):
        *_, last = db.execute(text).results()
        if shown := re.findall(r"(?:-- |, )(\d[-\d :]+Z)", text):
            assert [row[0] for row in last] == list(map(datetime.fromisoformat, shown))
    assert db.column("select path from batchwork.upcoming") == ["bill_run"]


def test_runner(db):
    follow(db, "docs/runner.md")
    assert db.value("select poll_interval from batchwork.settings").seconds == 5
