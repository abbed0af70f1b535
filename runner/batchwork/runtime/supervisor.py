"""The runner's main process: ticks, beats, and keeps its workers alive. It does no job itself."""

import itertools
import logging
import os
import signal
import socket
import time
from datetime import timedelta
from multiprocessing.connection import wait
from typing import Any

import psycopg
from psycopg import errors

from batchwork import kinds, schema
from batchwork.errors import BatchworkError, describe
from batchwork.notify.couriers import Couriers
from batchwork.runtime import backends
from batchwork.runtime.children import CANNOT_IMPORT, WorkerProcess, signal_pipe
from batchwork.runtime.chores import Chores
from batchwork.runtime.control import Control
from batchwork.runtime.settings import RunnerSettings

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.5
BUSY_SECONDS = 0.025  # while a shared claim is open, work is being recovered, or draining
FIRST_LOOK_SECONDS = 0.04
RECONNECT_SECONDS = 0.5
FAREWELL_SECONDS = 5
STALE = "BW007"


class Supervisor:
    def __init__(self, settings: RunnerSettings) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._settings = settings
        self._kinds = kinds.served_with(settings.tools)
        self._digest = schema.digest()
        self._id: int | None = None
        self._workers: list[WorkerProcess] = []
        self._unreported: list[tuple[WorkerProcess, str]] = []
        self._numbers = itertools.count(1)
        self._lifeline = os.pipe()
        self._couriers = Couriers(settings, self._lifeline)
        self._signals, self._doorbell = signal_pipe()
        self._stop_by: float | None = None
        self._fatal: BatchworkError | None = None
        self._lease_ends = self._next_beat = self._next_tick = self._next_spawn = 0.0
        self._look_again = FIRST_LOOK_SECONDS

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
                except psycopg.Error as error:
                    self._recover_from(error)
        finally:
            self._kill_workers()
        log.info("stopped")
        if self._fatal:
            raise self._fatal

    def _connect(self) -> None:
        settings = self._settings
        self._control = control = Control(settings.conninfo, "batchwork_tick")
        schema.require_current(control.db)
        control.raw("set lock_timeout = 200")  # someone's open transaction must not stop the beat
        interval = settings.interval_ms and timedelta(milliseconds=settings.interval_ms)
        identity = (self.name, list(settings.queues), interval)
        if self._id is not None:
            self._id = control.call_as_admin("register_runner", *identity, self._id)
        if self._id is None:
            self._kill_workers()
            self._unreported.clear()
            self._id = control.call_as_admin("register_runner", *identity, None)
            log.info("runner %s started with %s workers", self.name, settings.workers)
        self._next_beat = self._next_tick = 0
        self._chores = Chores(control, self._call, tries_logins=not settings.drain)

    def _recover_from(self, error: psycopg.Error) -> None:
        log.warning("%s; connecting again", describe(error))
        if error.sqlstate != STALE and not self._control.db.closed:
            time.sleep(RECONNECT_SECONDS)  # the same error may well come again
        told = ""
        while not self._is_finished():
            self._control.db.close()
            try:
                self._connect()
            except schema.WrongSchema:
                raise
            except (psycopg.Error, BatchworkError) as failure:
                if told != (told := describe(failure)):
                    log.warning("%s", told)
            else:
                return
            if time.monotonic() > self._lease_ends:  # others may have taken the work over
                self._kill_workers()
            if self._stop_by is not None and not any(w.exit_code is None for w in self._workers):
                self._stop_by = -FAREWELL_SECONDS
            time.sleep(RECONNECT_SECONDS)

    def _turn(self) -> bool:
        """One round of the loop. True when the runner has retired."""
        self._watch_workers()
        if time.monotonic() >= self._next_beat:
            self._beat()
        if self._stop_by is not None:
            if self._wind_down():
                return True
        else:
            self._spawn_workers()
            if time.monotonic() >= self._next_tick:
                self._tick()
            self._chores.attend()
            if self._chores.are_pressing:
                return False
            if self._settings.drain and self._is_drained():
                self._stop()
        self._wait()
        return False

    def _is_drained(self) -> bool:
        return self._call("is_drained", self._settings.workers) and not self._call("has_messages")

    def _wait(self) -> None:
        now = time.monotonic()
        until = min(self._next_beat, self._next_tick)
        if (
            self._stop_by is not None
            or self._settings.drain
            or any(worker.bookmark.is_open for worker in self._workers)
        ):
            until = min(self._next_beat if self._stop_by else until, now + BUSY_SECONDS)
        wakeups = self._control.wakeups()
        if not wakeups and until > now:
            sources = [self._control.fileno(), self._signals, *(w.fileno() for w in self._workers)]
            if self._signals in wait(sources, until - now):
                os.read(self._signals, 4096)
            wakeups = self._control.wakeups()
        if "revoked" in wakeups:
            self._next_beat = 0
        if wakeups:
            self._next_tick, self._look_again = 0, FIRST_LOOK_SECONDS

    def _tick(self) -> None:
        seconds = self._call("tick")
        # Of concurrent writers only one notifies, so look again soon after a wake-up.
        self._next_tick = time.monotonic() + min(seconds, self._look_again)
        if seconds > self._look_again:
            self._look_again *= 3

    def _beat(self) -> None:
        began = time.monotonic()
        beat = self._call("heartbeat")
        self._lease_ends = began + beat["lease"]
        self._next_beat = began + (BUSY_SECONDS * 2 if beat["recovering"] else HEARTBEAT_SECONDS)
        if beat["digest"] != self._digest and not self._fatal:
            self._fail(BatchworkError("the schema has been upgraded: start the matching runner"))
        for worker in self._workers:
            if worker.number in beat["revoked"]:
                worker.interrupt()
        for orphan in beat["orphans"]:
            backends.end_orphan(self._control, orphan)

    def _watch_workers(self) -> None:
        for worker in list(self._workers):
            if worker.exit_code is None:
                self._narrow(worker, is_dead=False)
                continue
            cause = self._bury(worker)
            if worker.exit_code == CANNOT_IMPORT:
                self._fail(BatchworkError(cause))
            elif worker.exit_code and self._stop_by is None:
                log.warning("worker %s ended: %s", worker.number, cause)
                self._next_spawn = worker.started + RECONNECT_SECONDS
        for entry in list(self._unreported):
            worker, cause = entry
            self._narrow(worker, is_dead=True)
            reason = f"worker {worker.number} of runner {self.name} ended: {cause}"
            if self._call("report_exit", worker.number, reason):
                self._unreported.remove(entry)
                self._next_beat = 0

    def _narrow(self, worker: WorkerProcess, *, is_dead: bool) -> None:
        if worker.bookmark.is_open and (cut := worker.bookmark.cut(worker_is_dead=is_dead)):
            self._call("narrow_claim", *cut)
            worker.bookmark.note_narrowed(cut[0])

    def _spawn_workers(self) -> None:
        assert self._id is not None
        self._couriers.keep_alive(self._id, self._control)
        while len(self._workers) < self._settings.workers and time.monotonic() >= self._next_spawn:
            self._workers.append(
                WorkerProcess(
                    self._settings,
                    self._kinds,
                    self._id,
                    next(self._numbers),
                    self._doorbell,
                    self._lifeline,
                    self._control.abandon,
                )
            )

    def _bury(self, worker: WorkerProcess) -> str:
        worker.kill()
        self._workers.remove(worker)
        cause = worker.cause_of_death()
        self._unreported.append((worker, cause))
        return cause

    def _kill_workers(self) -> None:
        self._couriers.kill()
        for worker in list(self._workers):
            self._bury(worker)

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
                self._narrow(worker, is_dead=False)
            self._call("revoke_runner")
            for worker in self._workers:
                worker.interrupt()
        if not self._couriers.have_stopped() and time.monotonic() < self._stop_by:
            return False
        return not self._workers and not self._unreported and self._call("retire_runner")

    def _is_finished(self) -> bool:
        """Past this point a stopping runner leaves the rest to recovery."""
        return self._stop_by is not None and time.monotonic() > self._stop_by + FAREWELL_SECONDS

    def _call(self, function: str, *args: Any) -> Any:
        return self._control.call_as_admin(function, self._id, *args)
