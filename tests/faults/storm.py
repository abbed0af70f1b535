"""The fault suite: mixed work on several runners under seeded random faults, then an audit.

    PYTHONPATH=runner:tests python -m faults.storm --faults 500 --seed 1

The seed fixes the faults and their order. Where each one lands is up to the machine.
"""

import argparse
import contextlib
import heapq
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from faults.proxy import Proxy
from faults.workload import Workload
from support.database import Database, Session, wait_for
from support.server import throwaway_server

RUNNERS = 3
LEASE_SECONDS = 2
OPEN_ORDERS = 8
SETTLING_SECONDS = 90
UNFINISHED = "batchwork.task_log where finished_at is null"


class Host:
    """A runner behind its own network, started again whenever it has ended."""

    def __init__(self, db, server):
        self._db = db
        self.proxy = Proxy(server.port)
        self.logs = []
        self.runner = None
        self.keep_alive()

    def keep_alive(self):
        if self.runner is None or self.runner.poll() is not None:
            url = make_conninfo(self._db.url, port=self.proxy.port)
            options = ["--workers", 2, "--grace", 0.2, "--import", "faults.handlers"]
            self.runner = self._db.start_runner("--db", url, *options)
            self.logs.append(self.runner.log)

    def processes(self):
        """The supervisor, then its workers."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return self.runner.family()
        return []


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Faults:
    """Each public method is a fault. One that lasts returns the function that ends it."""

    def __init__(self, db, server, hosts, work, choices):
        self._db = db
        self._work = work
        self._hosts = hosts
        self.servers = [server]
        self.cleanup = contextlib.ExitStack()
        self._random = choices
        self._reconnect()

    def kill_runner(self, host):
        host.runner.kill()

    def kill_worker(self, host):
        send(self._a_worker(host), signal.SIGKILL)

    def terminate_runner(self, host):
        host.runner.terminate()

    def freeze_runner(self, host):
        return self._freeze(host.processes())

    def freeze_supervisor(self, host):
        return self._freeze(host.processes()[:1])

    def freeze_worker(self, host):
        return self._freeze(self._a_worker(host))

    def reset_network(self, host):
        host.proxy.reset()

    def half_close_network(self, host):
        host.proxy.reset_clients()
        return host.proxy.reset

    def blackhole_network(self, host):
        host.proxy.blackhole()
        return host.proxy.restore

    def terminate_backends(self, _):
        pids = self.admin.column("""
            select pid from pg_stat_activity
            where datname = current_database() and usename <> current_user order by pid
        """)
        chosen = self._random.sample(pids, min(3, len(pids)))
        self.admin.execute("select pg_terminate_backend(pid) from unnest(%s::int[]) pid", chosen)

    def fill_connections(self, host):
        """Takes every free slot, and then those of one runner."""
        taken = contextlib.ExitStack()
        url = make_conninfo(self._db.url, port=self._server.port)
        for _ in range(2):
            with contextlib.suppress(psycopg.OperationalError):
                while True:
                    taken.callback(psycopg.connect(url).close)
            host.proxy.reset()
        return taken.close

    def restart_server(self, _):
        self._server.restart()
        self._reconnect()

    def crash_server(self, _):
        self._server.crash()
        self._server.start()
        self._reconnect()

    def promote_standby(self, _):
        old = self._server
        self.servers.append(self.cleanup.enter_context(old.standby()))
        old.wait_for_standby()
        old.crash()
        shutil.rmtree(old.cluster.data)
        self._server.promote()
        for host in self._hosts:
            host.proxy.target_port = self._server.port
        self._reconnect()

    def cancel_and_resume(self, _):
        for run_id in self.admin.column(f"select run_id from {UNFINISHED} and status = 'running'"):
            try:
                self.admin.execute("select batchwork.cancel(%s)", run_id)
            except psycopg.Error as error:
                if error.sqlstate != "BW005":  # it has just ended
                    raise

    def cancel_unheard(self, host):
        """With every supervisor frozen nobody stops the canceled work. Only the fence is left."""
        self._work.order(self.admin, self._random, "slow")
        with contextlib.suppress(AssertionError):  # other faults may hold up every runner
            query = f"select status = 'running' from {UNFINISHED} and path = 'slow'"
            self.admin.wait_until(query, timeout=1)
        thaw = self._freeze([first for each in self._hosts for first in each.processes()[:1]])
        try:
            time.sleep(0.1)  # for calls that were under way
            self.cancel_and_resume(host)
            time.sleep(0.6)
        finally:
            thaw()

    @property
    def _server(self):
        return self.servers[-1]

    def _reconnect(self):
        self.admin = Session(make_conninfo(self._server.url, dbname=self._db.name))
        self.admin.execute("set jit = off; set lock_timeout = '20 s'")

    def _a_worker(self, host):
        workers = host.processes()[1:]
        return [self._random.choice(workers)] if workers else []

    @staticmethod
    def _freeze(processes):
        send(processes, signal.SIGSTOP)
        return lambda: send(processes, signal.SIGCONT)


FAULTS = [name for name in vars(Faults) if not name.startswith("_")]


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
                    or exists (select from batchwork_private.workers where claim_id is not null)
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
