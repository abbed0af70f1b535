"""The faults that a storm draws from."""

import contextlib
import shutil
import signal
import time

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from faults.proxy import Proxy
from support.database import Session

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
