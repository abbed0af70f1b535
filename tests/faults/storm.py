"""The fault suite: mixed work on several runners under seeded random faults, then an audit.

    PYTHONPATH=runner:tests python -m faults.storm --faults 500 --seed 1

The seed fixes the faults and their order. Where each one lands is up to the machine.
"""

import argparse
import contextlib
import heapq
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psycopg

from batchwork.install import install
from faults.kinds import FAULTS, UNFINISHED, Faults, Host
from faults.workload import Workload
from support.database import Database, wait_for
from support.server import throwaway_server

RUNNERS = 3
LEASE_SECONDS = 2
OPEN_ORDERS = 8
SETTLING_SECONDS = 90


class Storm:
    def __init__(self, db, server, seed):
        db.execute("update batchwork.settings set lease = %s", f"{LEASE_SECONDS} seconds")
        self._db = db
        self._plan = random.Random(seed)
        self._choices = random.Random(f"choices {seed}")
        self._work = Workload(db, [db.new_role("north"), db.new_role("south")])
        self._hosts = [Host(db, server) for _ in range(RUNNERS)]
        self._faults = Faults(db, server, self._hosts, self._work, self._choices)
        self._lasting = []
        self.figures = Counter()

    def run(self, count):
        """Returns what the audit found."""
        try:
            self._keep_working(1.5)
            # In shuffled rounds, so that even a short storm has every kind.
            rounds = (self._plan.sample(FAULTS, len(FAULTS)) for _ in itertools.count())
            for number, name in enumerate(
                itertools.islice(itertools.chain.from_iterable(rounds), count)
            ):
                end = getattr(self._faults, name)(self._plan.choice(self._hosts))
                seconds = self._plan.uniform(0.1, 2) * LEASE_SECONDS
                if end:
                    heapq.heappush(self._lasting, (time.monotonic() + seconds, number, name, end))
                self.figures[name] += 1
                self._keep_working(self._plan.uniform(0.2, 1.2))
            return self._settle()
        finally:
            for host in self._hosts:
                host.proxy.close()
            (self._db.folder / "server.log").write_text(self._server_log())
            self._faults.cleanup.close()

    def _server_log(self):
        return "".join(server.cluster.log.read_text() for server in self._faults.servers)

    def _keep_working(self, seconds):
        until = time.monotonic() + seconds
        while (now := time.monotonic()) < until:
            while self._lasting and self._lasting[0][0] < now:
                heapq.heappop(self._lasting)[-1]()
            for host in self._hosts:
                host.keep_alive()
            admin = self._faults.admin
            self.figures["resumes"] += self._work.resume_interrupted(admin)
            query = f"select count(distinct path) from {UNFINISHED} and path <> 'tick'"
            for _ in range(OPEN_ORDERS - admin.value(query)):
                self._work.order(admin, self._choices)
            time.sleep(min(0.4, seconds))

    def _settle(self):
        """What is frozen or cut off stays so until a fresh runner has finished all the work."""
        admin = self._faults.admin
        for *_, name, end in self._lasting:
            # A frozen worker under a healthy runner looks like a long job.
            if name in ("fill_connections", "freeze_worker"):
                end()
        self._hosts.append(Host(self._db, self._faults.servers[-1]))
        admin.execute("update batchwork.scheduled_jobs set until = now() where repeat is not null")

        def is_quiet():
            time.sleep(0.2)
            self._hosts[-1].keep_alive()
            return not admin.value(f"""
                select exists (select from {UNFINISHED}) or exists (table batchwork.upcoming)
                    or exists (select from batchwork_private.claims)
            """) and not self._work.resume_interrupted(admin)

        with contextlib.suppress(AssertionError):  # the audit names what is stuck
            wait_for(is_quiet, SETTLING_SECONDS)
        for *_, end in self._lasting:  # stale attempts get their chance to commit
            end()
        for host in self._hosts:
            host.runner.terminate()
        for host in self._hosts:
            host.runner.wait(30)

        self.figures.update(self._work.figures(admin))
        self.figures["deadlocks"] = self._server_log().count("deadlock detected")
        findings = self._work.audit(admin)
        logs = [log.read_text() for host in self._hosts for log in host.logs]
        if crashes := [log for log in logs if "Traceback" in log]:
            findings["a runner printed a traceback"] = crashes[:2]
        return findings


def weather(count, seed, folder):
    """Runs a storm on a server of its own. Returns the audit's findings, and figures."""
    with throwaway_server(fsync="off", max_connections=40) as server:
        with psycopg.connect(server.url, autocommit=True) as superuser:
            superuser.execute("create role installer login")
        with Database(server.url, "installer", "template1", folder, drop=False) as db:
            install(db.url)
            storm = Storm(db, server, seed)
            return storm.run(count), storm.figures


def main():
    parser = argparse.ArgumentParser(description="Runs the fault suite.")
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="batchwork-storm-"))
    print(f"The logs are in {folder}", flush=True)
    began = time.monotonic()
    with contextlib.redirect_stdout(None):
        findings, figures = weather(options.faults, options.seed, folder)
    for name, value in (dict(figures) | {"seconds": round(time.monotonic() - began)}).items():
        print(f"{value:>10,}  {name.replace('_', ' ')}")
    for fault, rows in findings.items():
        print(f"FAILED: {fault}", *rows, sep="\n    ")
    print("The audit failed." if findings else "Everything happened exactly once.")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
