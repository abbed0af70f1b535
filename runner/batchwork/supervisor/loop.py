"""The runner's main process: ticks, beats, and keeps its workers alive. It does no job itself."""

import contextlib
import itertools
import logging
import math
import os
import signal
import socket
import time
from datetime import timedelta
from functools import partial
from multiprocessing.connection import wait

import psycopg
from psycopg import errors

from batchwork import kinds, schema
from batchwork.admin import FIRST_POLL_SECONDS, AdminConnection
from batchwork.errors import BatchworkError, describe
from batchwork.forking.child import BackgroundCall, Parent, signal_pipe
from batchwork.notify.senders import Senders
from batchwork.protocol import STALE, RunnerCalls
from batchwork.settings import RunnerSettings
from batchwork.supervisor import backends
from batchwork.supervisor.maintenance import Maintenance
from batchwork.supervisor.workers import CANNOT_IMPORT, WorkerProcess

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.5
BUSY_SECONDS = 0.025  # while a claim is being watched, work is being recovered, or draining
RECONNECT_SECONDS = 0.5
EXIT_SECONDS = 5


class Supervisor:
    def __init__(self, settings: RunnerSettings) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._settings = settings
        self._kinds = kinds.served_with(settings.resources)
        self._digest = schema.digest()
        self._id: int | None = None
        self._workers: list[WorkerProcess] = []
        self._unreported: list[tuple[WorkerProcess, str]] = []
        self._numbers = itertools.count(1)
        self._parent = Parent()
        self._senders = Senders(settings, self._parent)
        self._orphans = backends.Orphans(partial(BackgroundCall, self._parent))
        self._signals, self._wakeup_pipe = signal_pipe()
        self._stop_by: float | None = None
        self._fatal: BatchworkError | None = None
        self._lease_ends = self._next_beat = self._next_recovery = 0.0
        self._next_tick = self._next_spawn = 0.0
        self._poll_again = FIRST_POLL_SECONDS

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)
        backends.refuse_transaction_pooling(self._settings.conninfo)
        self._connect()
        try:
            while not self._is_finished():
                try:
                    if self._turn():
                        break
                except (errors.LockNotAvailable, errors.DeadlockDetected) as error:
                    log.warning("held up by a lock: %s", describe(error))
                    self._report_trouble(error)
                except psycopg.Error as error:
                    self._recover_from(error)
        finally:
            self._kill_workers()
        log.info("stopped")
        if self._fatal:
            raise self._fatal

    def _connect(self) -> None:
        settings = self._settings
        self._admin = AdminConnection(settings.conninfo, "batchwork_tick")
        self._parent.let_go = self._admin.abandon
        schema.require_current(self._admin.db)
        # Someone's open transaction must not stop the heartbeat.
        self._admin.db.execute("set lock_timeout = 200")
        self._calls = calls = RunnerCalls(self._admin)
        interval = timedelta(milliseconds=settings.interval_ms) if settings.interval_ms else None
        register = partial(calls.register, self.name, settings.queues, interval)
        if self._id is None or not register(self._id):
            self._id = None
            self._kill_workers()
            self._unreported.clear()
            register(None)
            self._id = calls.id
            log.info("runner %s started with %s workers", self.name, settings.workers)
        self._next_beat = self._next_recovery = self._next_tick = 0
        self._maintenance = Maintenance(
            calls, partial(BackgroundCall, self._parent), tries_logins=not settings.drain
        )

    def _recover_from(self, error: psycopg.Error) -> None:
        log.warning("%s; connecting again", describe(error))
        if error.sqlstate != STALE and not self._admin.db.closed:
            time.sleep(RECONNECT_SECONDS)  # the same error may well come again
        said = ""
        while not self._is_finished():
            self._admin.db.close()
            try:
                self._connect()
            except schema.WrongSchema:
                raise
            except (psycopg.Error, BatchworkError) as failure:
                if said != (said := describe(failure)):
                    log.warning("%s", said)
            else:
                self._report_trouble(error)
                return
            if time.monotonic() > self._lease_ends:  # others may have taken the work over
                self._kill_workers()
            if self._stop_by is not None and not any(w.exit_code is None for w in self._workers):
                self._stop_by = -EXIT_SECONDS
            time.sleep(RECONNECT_SECONDS)

    def _report_trouble(self, error: psycopg.Error) -> None:
        with contextlib.suppress(psycopg.Error):  # the next turn meets the same fault
            self._calls.report_trouble(describe(error))

    def _turn(self) -> bool:
        """One round of the loop. True when the runner has retired."""
        self._beat()
        self._watch_workers()
        if time.monotonic() >= self._next_recovery:
            self._recover()
        if self._stop_by is not None:
            if self._wind_down():
                return True
        else:
            self._spawn_workers()
            if time.monotonic() >= self._next_tick:
                self._tick()
            self._maintenance.attend()
            if self._maintenance.is_pressing:
                return False
            if self._settings.drain and self._calls.is_drained(self._settings.workers):
                for reason in self._calls.left_waiting():
                    log.warning("left waiting: %s", reason)
                self._stop()
        self._wait()
        return False

    def _wait(self) -> None:
        now = time.monotonic()
        until = min(
            self._next_beat, self._next_recovery, math.inf if self._stop_by else self._next_tick
        )
        if (
            self._stop_by is not None
            or self._unreported
            or self._settings.drain
            or any(worker.progress.needs_watching for worker in self._workers)
        ):
            until = min(until, now + BUSY_SECONDS)
        wakeups = self._admin.wakeups()
        if not wakeups and until > now:
            sources = [self._admin.fileno(), self._signals, *(w.fileno() for w in self._workers)]
            if self._signals in wait(sources, until - now):
                os.read(self._signals, 4096)
            wakeups = self._admin.wakeups()
        if "revoked" in wakeups:
            self._next_recovery = 0
        if wakeups:
            self._next_tick, self._poll_again = 0, FIRST_POLL_SECONDS

    def _tick(self) -> None:
        seconds = self._calls.tick()
        self._next_tick = time.monotonic() + min(seconds, self._poll_again)
        if seconds > self._poll_again:
            self._poll_again *= 3

    def _beat(self) -> None:
        if (began := time.monotonic()) < self._next_beat:
            return
        beat = self._calls.heartbeat()
        self._lease_ends, self._next_beat = began + beat["lease"], began + HEARTBEAT_SECONDS
        self._next_recovery = 0
        if beat["digest"] != self._digest and not self._fatal:
            self._fail(BatchworkError("the schema has been upgraded: start the matching runner"))

    def _recover(self) -> None:
        recovery = self._calls.recover()
        soon = time.monotonic() + BUSY_SECONDS * 2
        self._next_recovery = soon if recovery["recovering"] else math.inf
        for worker in self._workers:
            if worker.number in recovery["revoked"]:
                worker.interrupt()
        self._orphans.end(self._admin, recovery["orphans"])

    def _watch_workers(self) -> None:
        for worker in list(self._workers):
            if worker.exit_code is None:
                self._split(worker, is_dead=False)
                continue
            cause = self._reap(worker)
            if worker.exit_code == CANNOT_IMPORT:
                self._fail(BatchworkError(cause))
            elif worker.exit_code and self._stop_by is None:
                log.warning("worker %s ended: %s", worker.number, cause)
                self._next_spawn = worker.started + RECONNECT_SECONDS
        for entry in list(self._unreported):
            worker, cause = entry
            reason = f"worker {worker.number} of runner {self.name} ended: {cause}"
            if self._split(worker, is_dead=True) and self._calls.report_exit(
                worker.number, reason, worker.progress.records
            ):
                self._unreported.remove(entry)
                self._next_recovery = 0

    def _split(self, worker: WorkerProcess, *, is_dead: bool) -> bool:
        """False if it must be tried again."""
        if position := worker.progress.overdue(worker_is_dead=is_dead):
            self._beat()
            try:
                self._calls.split_claim(*position)
            except (errors.LockNotAvailable, errors.DeadlockDetected):
                return False
            worker.progress.note_split(position)
            self._next_tick = 0  # to learn of its deadline
        return True

    def _spawn_workers(self) -> None:
        assert self._id is not None
        self._senders.keep_alive(self._calls)
        while len(self._workers) < self._settings.workers and time.monotonic() >= self._next_spawn:
            self._beat()
            number = next(self._numbers)
            self._workers.append(
                WorkerProcess(
                    self._settings, self._kinds, self._id, number, self._wakeup_pipe, self._parent
                )
            )

    def _reap(self, worker: WorkerProcess) -> str:
        worker.kill()
        self._workers.remove(worker)
        cause = worker.exit_reason()
        self._unreported.append((worker, cause))
        return cause

    def _kill_workers(self) -> None:
        self._senders.kill()
        for worker in list(self._workers):
            self._reap(worker)
            worker.progress.note_records(0, 0)  # no record is to blame

    def _on_signal(self, *_: object) -> None:
        """A second signal cuts the grace short."""
        if self._stop_by is None:
            self._stop()
        else:
            self._stop_by = min(self._stop_by, time.monotonic())

    def _fail(self, error: BatchworkError) -> None:
        self._fatal = self._fatal or error
        self._stop()

    def _stop(self) -> None:
        if self._stop_by is None:
            self._stop_by = time.monotonic() + self._settings.grace_seconds

    def _wind_down(self) -> bool:
        assert self._stop_by is not None
        for worker in self._workers:
            worker.ask_to_stop()
        if self._workers and time.monotonic() >= self._stop_by:
            for worker in self._workers:
                self._split(worker, is_dead=False)
            self._calls.revoke()
            for worker in self._workers:
                worker.interrupt()
        if not self._senders.have_stopped() and time.monotonic() < self._stop_by:
            return False
        return not self._workers and not self._unreported and self._calls.retire()

    def _is_finished(self) -> bool:
        """Past this point a stopping runner leaves the rest to recovery."""
        return self._stop_by is not None and time.monotonic() > self._stop_by + EXIT_SECONDS
