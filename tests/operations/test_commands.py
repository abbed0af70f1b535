"""The control panel's commands. Most are called in this process, which is quicker."""

import csv
import io
import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from batchwork.cli import main
from support.billing import FAIL_ON_2_AND_3, Gate, marks, series
from support.terminal import Terminal

HOSTILE = "=[red]x[/] :smile: \x1b[2J\x9b1m\u202e 請求"


def call(session, *args, code=0):
    result = CliRunner().invoke(
        main, ["--db", session.url, *map(str, args)], catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result.stderr if code and result.stderr else result.stdout


def listed(session, *args, key="run_id", code=0):
    return [row[key] for row in json.loads(call(session, *args, "--json", code=code))]


@pytest.fixture
def busy(marked):
    """Runs 1 to 4: a group that fails, a warning, another role's success, and a pending one."""
    db = marked
    db.define("close", kind="group", translations={"fr": {"description": "Clôture"}})
    db.define("close/bill", FAIL_ON_2_AND_3, items=series(4), transaction_mode="continue")
    db.define("close/post", "do $$ begin raise 'no ledger' using hint = 'Open it.'; end $$")
    db.define("closet", "select 1", queue="other", description=HOSTILE)
    db.define("ping", "select 1")
    db.alice = db.new_role("alice")
    db.execute("select batchwork.permit(%s, 'ping', 'run')", db.alice.role)
    db.submit("close"), db.submit("close/bill"), db.alice.submit("ping"), db.submit("closet")
    db.drain("--workers", 1)
    return db


def test_log_filters_sorts_and_pages(busy):
    for options, expected in {
        "": [4, 3, 2, 1],
        "--asc": [1, 2, 3, 4],
        "--path close": [2, 1],
        "--path ping --path close/bill": [3, 2],
        "--root close --kind sql": [2],
        "--status PENDING": [4],
        "--result error,warning": [2, 1],
        f"--user {busy.alice.role}": [3],
        "--request-type scheduled": [],
        "--sort path": [1, 2, 4, 3],
        "--sort path --desc --limit 3 --page 2": [1],
    }.items():
        assert listed(busy, "log", *options.split()) == expected, options
    for column in [*busy.run(1)._fields, "took", "state"]:
        assert len(listed(busy, "log", "--sort", column)) == 4
    assert listed(busy, "log", "--sort", "started_at")[-1] == 4
    assert listed(busy.alice, "log") == [3]
    assert call(busy, "log", "--limit", 2).count("\n") == 3
    assert call(busy, "log", "--path", "'; drop table marks; --") == "No runs match.\n"


def test_show_tree_schedules_and_errors(busy):
    shown = call(busy, "show", 1)
    for part in "Run 1 of close: error", "├ bill", "└ post", "■", "2/4", "Open it.", "resume 1":
        assert part in shown
    whole = json.loads(call(busy, "show", 1, "--json"))
    assert [step["result"] for step in whole["steps"]] == ["error", "warning", "error"]
    assert whole["attempts"][-1]["hint"] == "Open it."

    assert listed(busy, "tree", "LEDGER", key="path") == ["close", "close/post"]
    assert len(listed(busy, "tree", "clôture", "--lang", "fr", key="path")) == 3
    assert listed(busy.alice, "tree", key="path") == ["ping"]
    assert "Clôture" in call(busy, "tree", "--lang", "fr")

    for next_at in "infinity", "-infinity":
        job = busy.insert("scheduled_jobs", job_name="ping")
        busy.execute(
            "update batchwork.scheduled_jobs set next_at = %s where id = %s", next_at, job.id
        )
    busy.insert("scheduled_jobs", job_name="close", repeat="0 3 * * *", time_zone="Asia/Tokyo")
    assert listed(busy, "schedules", key="path") == ["ping", "close", "ping"]
    assert listed(busy, "schedules", "--path", "close", key="path") == ["close"]
    assert "0 3 * * * (Asia/Tokyo)" in call(busy, "schedules")
    assert "late" in call(busy, "schedules")
    assert "1 should have fired" in call(busy, "status", code=1)

    assert listed(busy, "errors", key="message") == ["stopped", "started"]
    assert call(busy, "errors", "--level", "warning") == "Nothing is logged.\n"
    assert "only an administrator" in call(busy.alice, "errors", code=1)


def test_steering_and_status(busy):
    db = busy
    assert call(db, "cancel", 4) == "Canceled run 4.\n"
    assert json.loads(call(db, "status", "--json", code=1))["healthy"] is False
    runner = db.start_runner()
    db.wait_until("select workers = 4 from batchwork.runners")
    assert f":{runner.pid}" in call(db, "status")

    db.execute(
        "update batchwork.processes set body = 'insert into marks values (item.id)' where items is not null"
    )
    assert call(db, "resume", 2, "--wait") == "5\n"
    assert marks(db) == [1, 1, 2, 3, 4, 4]
    assert "show 5" in call(db, "show", 2)
    assert call(db, "restart") == "Canceled 0 runs. Workers are restarting.\n"
    assert call(db, "clear", 5) == "Cleared 1 run.\n"
    with Terminal(db, "clear") as terminal:
        terminal.wait_for("Remove every")
        os.write(terminal.screen, b"n\n")
        terminal.finish()
    assert json.loads(call(db, "clear", "--json")) == {"cleared": 4}


def test_a_mistake_gets_one_line(db):
    for command in "show", "rejects", "cancel", "resume", "clear":
        assert call(db, command, 99, code=1) == "Error: run 99 does not exist, or is not yours\n"
        assert "Invalid value" in call(db, command, "9" * 30, code=2)
    for misuse in "log --status done", "log --sort x", "log --page 0", "rejects 1 --csv --json":
        assert "Error" in call(db, *misuse.split(), code=2)
    assert "may not see" in call(db.new_role("stranger"), "status", code=1)
    assert "\\x1b" in call(db, "submit", HOSTILE, code=1)


def test_users_text_stays_text_and_every_screen_fits(db):
    path = "[bold]請求書の作成と送付 for all of the accounts in the ledger"
    db.execute("create table notes as select %s::text as note, -1.10 as amount", HOSTILE)
    db.define(path, kind="group", description=HOSTILE)
    body = "begin raise '%', item.note using detail = item.note; end"
    db.define(f"{path}/bill", body, items="select * from notes")
    run_id = db.complete(path, note=HOSTILE).run_id

    for command in ["log"], ["show", run_id], ["rejects", run_id], ["tree"]:
        piped, as_json = call(db, *command), call(db, *command, "--json")
        assert "=[red]x[/] :smile: \\x1b[2J\\x9b1m\\u202e 請求" in piped
        assert not set(piped + as_json) & set("\x1b\x9b\u202e")
        with Terminal(db, *command, columns=60) as terminal:
            assert max(map(cell_len, terminal.finish().splitlines())) <= 60
            assert "\x1b[1m" in terminal.raw and "\x1b[2J" not in terminal.raw
    assert listed(db, "rejects", run_id, key="message") == [HOSTILE]
    (row,) = csv.DictReader(io.StringIO(call(db, "rejects", run_id, "--csv")))
    assert (row["message"], row["item.note"]) == (f"'{HOSTILE}", f"'{HOSTILE}")
    assert (row["position"], row["item.amount"]) == ("1", "-1.10")


def test_rejects_come_whole_and_a_closed_pipe_is_no_error(db):
    db.define("check", series(5000), kind="check")
    run_id = db.complete("check").run_id
    assert listed(db, "rejects", run_id, key="position") == list(range(1, 5001))
    for form in "--csv", "--json":
        command = f"'{sys.executable}' -m batchwork rejects {run_id} {form} | head -1"
        result = subprocess.run(
            command, shell=True, env=db.environment(), capture_output=True, timeout=30
        )
        assert (result.stdout.count(b"\n"), result.stderr) == (1, b"")


def test_show_follows_a_run_and_watch_refreshes(db):
    body = f"{Gate.PASS} where item.id = 3"
    db.define("bill", body, items=series(4), transaction_type="async", pool=1)
    gate = Gate(db)
    run_id = db.submit("bill")
    with Terminal(db, "show", run_id) as show, Terminal(db, "log", "--watch", 0.1) as log:
        log.wait_for("pending")
        db.start_runner("--workers", 1)
        show.wait_for(r"50%  [\d.]+/s  \S+ left")
        gate.open()
        assert "Run 1 of bill: success" in show.finish()
        log.wait_for("success")
        log.send_signal(signal.SIGINT)
        log.finish()
        assert (show.returncode, log.returncode) == (0, 0)
