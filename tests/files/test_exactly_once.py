"""Crashes, rivals, cancels and files that are still being written."""

import signal
import time

import pytest

from support.database import wait_for
from support.files import INBOX, cells

NAMES = [f"{id}_Texas_Actual_Jan-2004_Jan-2004_AA.txt" for id in "abc"]
# While the test holds the advisory lock, a row for account `gate` cannot be written.
GATE = """
    create table t (account text, amount numeric);
    create function pass_gate() returns trigger language plpgsql as $$
    begin
        perform pg_advisory_xact_lock_shared(1) where new.account = 'gate';
        return new;
    end $$;
    create trigger gate before insert on ledger for each row execute function pass_gate();
    create trigger gate before insert on t for each row execute function pass_gate();
    select pg_advisory_lock(1)
"""
WAITING = """
    select count(*) = %s from pg_locks
    where locktype = 'advisory' and not granted
        and database = (select oid from pg_database where datname = current_database())
"""
# For `run --import`: halts a worker just before or after it moves the second file.
HALT = """
import os, pathlib, signal, sys

def halt(event, args):
    if event == "os.rename" and os.path.basename(args[0]).startswith("b_") and not marker.exists():
        marker.touch()
        if {moved}:
            os.rename(*args[:2])
        marker.write_text("halted")
        os.kill(os.getpid(), signal.SIGSTOP)

marker = pathlib.Path(__file__).with_name("marker")
sys.addaudithook(halt)
"""


class Loader:
    """Three files, of which the second must pass the gate, and a process that takes them."""

    def __init__(self, site, kind, **columns):
        self.site, self.db = site, site.db
        self.db.execute(GATE)
        for name, account in zip(NAMES, ["A", "gate", "C"], strict=True):
            site.put(name, f"account,amount\n{account},1\n")
        if kind == "import":
            self.table, self.path = (
                "t",
                site.importer(file=f"{INBOX}/*", if_missing="success", **columns),
            )
        else:
            self.table, self.path = "ledger", site.open_batch(execution_mode=kind, **columns)

    def start(self):
        run_id = self.db.submit(self.path)
        self.db.wait_until(WAITING, 1)
        return run_id

    def open_gate(self):
        self.db.execute("select pg_advisory_unlock(1)")

    def amounts(self):
        return self.db.rows(f"select account, amount from {self.table} order by lower(account)")

    def assert_loaded_once(self, run_id):
        run = self.db.wait_for_end(run_id)
        assert run.result == "success", run.message
        assert self.amounts() == [("A", 1), ("C", 1), ("gate", 1)]
        assert self.site.listing() == [f"BATCH/{name}" for name in NAMES]
        assert self.db.column("select name from batchwork.loaded_files order by 1") == NAMES


@pytest.mark.parametrize("kind", ["serial", "import"])
@pytest.mark.parametrize("stage", ["before the commit", "before the move", "after the move"])
def test_a_killed_runner_loads_each_file_once(own_site, kind, stage):
    loader, folder = Loader(own_site, kind), own_site.db.folder
    if stage == "before the commit":
        runner = own_site.start_runner()
        run_id = loader.start()
    else:
        (folder / "halt.py").write_text(HALT.format(moved=stage == "after the move"))
        runner = own_site.start_runner("--import", "halt")
        run_id = loader.start()
        loader.open_gate()
        wait_for(lambda: (folder / "marker").exists() and (folder / "marker").read_text())
    runner.signal_family(signal.SIGKILL)
    loader.open_gate()
    own_site.start_runner()
    loader.assert_loaded_once(run_id)
    assert own_site.db.steps(run_id)[loader.path].attempts == 2


@pytest.mark.parametrize("kind", ["parallel", "import"])
def test_two_runners_on_one_folder_load_each_file_once(own_site, kind):
    loader = Loader(own_site, kind)
    own_site.start_runner()
    own_site.start_runner()
    first = loader.start()
    second = own_site.db.submit(loader.path)
    own_site.db.wait_until(WAITING, 2)
    loader.open_gate()
    loader.assert_loaded_once(first)
    loader.assert_loaded_once(second)


@pytest.mark.parametrize("kind", ["serial", "parallel", "import"])
@pytest.mark.parametrize("stop", ["cancel", "timeout"])
def test_a_stopped_run_leaves_the_file_in_hand_for_the_next(site, kind, stop):
    loader = Loader(site, kind, timeout="1 hour")
    run_id = loader.start()
    if stop == "cancel":
        site.db.execute("select batchwork.cancel(%s)", run_id)
    else:
        site.db.execute(
            "update batchwork_private.steps set deadline = now() where run_id = %s", run_id
        )
    run = site.db.wait_for_end(run_id)
    site.db.wait_until(WAITING, 0)
    loader.open_gate()
    assert run.status == "canceled" if stop == "cancel" else "timed out" in run.message
    assert loader.amounts() == [("A", 1)]
    assert site.listing() == [f"BATCH/{NAMES[0]}", *NAMES[1:]]
    loader.assert_loaded_once(site.db.submit(loader.path))


@pytest.mark.parametrize("kind", ["serial", "import"])
def test_a_file_that_changes_while_it_loads_is_rolled_back(site, kind):
    loader = Loader(site, kind)
    run_id = loader.start()
    site.put(NAMES[1], "account,amount\ngate,1\nB,2\n")
    loader.open_gate()
    assert site.db.wait_for_end(run_id).result == "success"
    assert loader.amounts() == [("A", 1), ("B", 2), ("C", 1), ("gate", 1)]


def test_a_file_that_is_still_growing_is_loaded_once_and_whole(site):
    with site.put(NAMES[0], "").open("ab", buffering=0) as file:
        file.write(b"A,1\nA,1")
        run_id = site.db.submit(site.open_batch(settle="2.5 seconds"))
        for piece in (b"0\nA,10", b"0\nA,100", b"0\n"):
            time.sleep(1)
            file.write(piece)
    assert site.outcomes(site.db.wait_for_end(run_id)) == {NAMES[0]: "loaded"}
    assert site.ledger() == cells(A=[1111])
