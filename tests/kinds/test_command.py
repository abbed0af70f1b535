"""The command kind, with real programs that start children."""

import json
import sys

import psutil
import psycopg
import pytest

from support.database import wait_for
from support.outside import all_logs, output_of, run_all

# A plain child, one that ignores SIGTERM, one in a session of its own, an orphan, and an orphan
# in a process group of its own.
FAMILY = """
    echo started
    sleep 600 & echo $! >> pids
    (trap '' TERM; exec sleep 600) & echo $! >> pids
    {python} -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)' >> pids &
    (sleep 600 & echo $! >> pids)
    bash -c 'set -m; sleep 600 & echo $! >> pids'
    wait
"""


def shell(script, **options):
    return {"options": {"argv": ["sh", "-c", script], **options}}


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != "zombie"
    except psutil.NoSuchProcess:
        return False


def test_commands_wait_for_a_runner_that_allows_them(db):
    db.define("job", kind="command", **shell("true"))
    run_id = db.submit("job")
    db.start_runner("--workers", 1)
    wait_for(lambda: "set up for kind command" in db.run(run_id).message)
    db.drain("--allow-commands")
    assert db.run(run_id).result == "success"


def test_exit_codes_and_output(db, files):
    runs = run_all(
        db,
        "command",
        "--allow-commands",
        "--files",
        files,
        good=shell(r"echo out; echo err >&2; printf '\377\0'; cat"),
        odd=shell("exit 3", warning_codes=[3]),
        allowed=shell("exit 1", success_codes=[0, 1]),
        bad=shell("echo one; echo no such ledger >&2; exit 2"),
        killed=shell("kill -9 $$"),
        missing={"options": {"argv": ["no-such-program"]}},
        astray=shell("true", directory=".."),
        loud=shell("echo first; yes | head -c 50000000; echo last"),
        parent=shell("sleep 600 & echo $!"),
    )
    assert (runs.good.result, output_of(db, runs.good)) == ("success", "out\nerr\n\ufffd?")
    assert (runs.odd.result, runs.allowed.result) == ("warning", "success")
    assert (runs.bad.result, runs.bad.message) == ("error", "sh exited with code 2: no such ledger")
    assert runs.killed.message.startswith("sh was killed")
    assert runs.missing.message.startswith("cannot start no-such-program")
    assert "outside" in runs.astray.message
    loud = output_of(db, runs.loud)
    assert (loud[:5], loud[-5:], len(loud) < 70_000) == ("first", "last\n", True)
    assert runs.parent.result == "success"
    assert not is_alive(output_of(db, runs.parent))


def test_parameters_arrive_as_variables_and_credentials_do_not(db, files):
    show = "import json, os, sys; json.dump(dict(os.environ), open('env', 'w')); print(sys.argv[1], os.environ['T'])"
    name = "$(touch x); {secret.token}"
    runs = run_all(
        db,
        "command",
        "--allow-commands",
        "--files",
        files,
        env={"PGPASSWORD": "x", "CLOUD_KEY": "x", "BATCHWORK_SECRET_TOKEN": "hunter2"},
        params={"name": name, "home": "/nowhere", "rate": 0.5, "list": [True]},
        job={
            "options": {
                "argv": [sys.executable, "-c", show, "{name} *"],
                "env": {"T": "{secret.token}", "N": "{name}"},
            }
        },
        cut=shell("yes $T | head -n 50001; exit 1", env={"T": "{secret.TOKEN}"}),
    )
    seen = json.loads((files / "env").read_text())
    assert {key: value for key, value in seen.items() if "_PARAM_" in key} == {
        "BATCHWORK_PARAM_NAME": name,
        "BATCHWORK_PARAM_HOME": "/nowhere",
        "BATCHWORK_PARAM_RATE": "0.5",
        "BATCHWORK_PARAM_LIST": "[true]",
    }
    assert (seen["T"], seen["N"]) == ("hunter2", name)
    assert not seen.keys() & {
        "PGPASSWORD",
        "PGPASSFILE",
        "CLOUD_KEY",
        "BATCHWORK_DB",
        "BATCHWORK_SECRET_TOKEN",
    }
    assert output_of(db, runs.job) == "{name} * [hidden]\n"
    assert not any(part in all_logs(db) for part in ("hunt", "ter2"))


@pytest.mark.parametrize("how", ["cancel", "timeout", "crash"])
def test_stopping_a_command_ends_its_children(db, files, how):
    script = FAMILY.format(python=sys.executable)
    db.define("job", kind="command", timeout="1 hour", **shell(script))
    (files / "pids").touch()
    runner = db.start_runner("--allow-commands", "--files", files, "--workers", 1)
    run_id = db.submit("job")
    wait_for(lambda: len((files / "pids").read_text().split()) == 5)
    if how == "cancel":
        db.execute("select batchwork.cancel(%s)", run_id)
    elif how == "timeout":
        db.execute("update batchwork_private.steps set deadline = now(); notify batchwork_tick")
    else:
        runner.kill()
        db.start_runner("--allow-commands", "--files", files, "--workers", 1)
    run = db.wait_for_end(run_id)
    wait_for(lambda: not any(map(is_alive, (files / "pids").read_text().split())))
    assert {"cancel": "canceled", "timeout": "timed out", "crash": "outcome is unknown"}[
        how
    ] in run.message
    if how != "crash":
        wait_for(lambda: output_of(db, run) == "started\n")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"argv": []},
        {"argv": "ls -l"},
        {"argv": ["ls", 1]},
        {"argv": ["ls"], "warning_codes": ["1"]},
    ],
)
def test_bad_options_are_refused_when_saved(db, options):
    with pytest.raises(psycopg.Error, match=r'option "(argv|warning_codes)"'):
        db.define("job", kind="command", options=options)
