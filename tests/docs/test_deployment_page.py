"""The examples of docs/deployment.md."""

import configparser
import os
import shlex

from support.docs import code_blocks, follow

PAGE = "docs/deployment.md"


def test_a_restored_copy_is_paused(db, empty_db, postgres_bin, monkeypatch):
    db.define("p", "select 1")
    db.complete("p")
    run_id = db.submit("p")
    monkeypatch.setenv("PATH", f"{postgres_bin}{os.pathsep}{os.environ['PATH']}")
    follow(db, PAGE, LIVE=db.url, COPY=empty_db.url)
    empty_db.drain("--workers", 1)
    assert "paused" in empty_db.run(run_id).message


def test_the_units_command_runs_jobs_and_stops_on_sigterm(db):
    ((_, text),) = code_blocks(PAGE, "ini")
    unit = configparser.ConfigParser(strict=False)
    unit.read_string(text)
    _, command, *options = shlex.split(unit["Service"]["ExecStart"])
    db.define("p", "select 1")
    runner = db.start_runner(*options)
    assert (command, db.wait_for_end(db.submit("p")).result) == ("run", "success")
    runner.terminate()
    assert runner.wait(int(unit["Service"]["TimeoutStopSec"])) == 0
