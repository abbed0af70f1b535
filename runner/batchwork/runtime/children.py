"""Worker processes, from the outside. A handler that hangs or crashes takes down only its own."""

import contextlib
import importlib
import multiprocessing
import os
import runpy
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import NoReturn

import psycopg

from batchwork.errors import BatchworkError, describe
from batchwork.kinds import Kind
from batchwork.runtime.attempt import Interrupted
from batchwork.runtime.bookmark import Bookmark
from batchwork.runtime.family import family_of, send
from batchwork.runtime.settings import RunnerSettings
from batchwork.runtime.worker import Worker

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
SECONDS_BEFORE_KILL = 1.0
CANNOT_IMPORT = 78


def signal_pipe() -> tuple[int, int]:
    """A pipe that gets a byte for each signal, so that a wait can end on one."""
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    return read_end, write_end


def _interrupt(number: int, frame: FrameType | None) -> None:
    """libpq swallows what its notice callback raises, so there the signal is put off."""
    if any(caller.f_code.co_name == "_notice_handler" for caller, _ in traceback.walk_stack(frame)):
        threading.Timer(0.02, signal.pthread_kill, [threading.get_ident(), number]).start()
    else:
        raise Interrupted


def _kill_session(leader: int) -> None:
    """The leader dies with its group, so it cannot report its program's death as a failure."""
    for process in family_of(leader):
        with contextlib.suppress(OSError):
            if os.getpgid(process.pid) != leader:
                send(signal.SIGKILL, [process])
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Child:
    """A forked process that leads its own session, so that its children end with it.

    It dies when the last write end of `lifeline` closes, which the supervisor holds.
    """

    def __init__(self, lifeline: tuple[int, int], let_go: Callable[[], None]) -> None:
        self._was_asked_to_stop = False
        self._kill_at: float | None = None
        self._last_words, self._speak = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=self._start, args=(lifeline, let_go)
        )
        self.started = time.monotonic()
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the child has its own handlers
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self._speak.close()

    def main(self) -> None:
        """Runs in the child."""

    def fileno(self) -> int:
        """Readable once the process has ended."""
        return self._process.sentinel

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    def ask_to_stop(self) -> None:
        if not self._was_asked_to_stop:
            self._was_asked_to_stop = True
            self._process.terminate()

    def interrupt(self) -> None:
        """Raises Interrupted in the process. Called again a second later, kills it."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + SECONDS_BEFORE_KILL
            if self.exit_code is None and self._process.pid:
                os.kill(self._process.pid, signal.SIGUSR1)
        elif time.monotonic() >= self._kill_at:
            self.kill()

    def kill(self) -> None:
        assert self._process.pid
        _kill_session(self._process.pid)
        self._process.kill()
        self._process.join()

    def cause_of_death(self) -> str:
        with contextlib.suppress(EOFError), self._last_words:
            if self._last_words.poll():
                return str(self._last_words.recv())
        code = self.exit_code or 0
        if code < 0:
            return f"its process was killed by {signal.Signals(-code).name}"
        return f"its process exited with code {code}"

    def die(self, code: int, last_words: str) -> NoReturn:
        self._speak.send(last_words[-10000:])
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(code)

    def _start(self, lifeline: tuple[int, int], let_go: Callable[[], None]) -> None:
        def die_with_the_supervisor() -> None:
            os.read(lifeline[0], 1)
            _kill_session(os.getpid())

        os.setsid()
        os.close(lifeline[1])
        let_go()
        threading.Thread(target=die_with_the_supervisor, daemon=True).start()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, _interrupt)
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            try:
                self.main()
            finally:
                signal.signal(signal.SIGUSR1, lambda *_: None)  # it is ending anyway
        except Interrupted:
            self.die(0, "it was stopped")
        except (psycopg.Error, BatchworkError, ConnectionError) as error:
            self.die(1, describe(error))
        self.die(0, "it has stopped")


class WorkerProcess(Child):
    def __init__(
        self,
        settings: RunnerSettings,
        kinds: Mapping[str, Kind],
        runner_id: int,
        number: int,
        doorbell: int,
        lifeline: tuple[int, int],
        let_go: Callable[[], None],
    ) -> None:
        self.number = number
        self.bookmark = Bookmark(doorbell)
        self._settings = settings
        self._kinds = kinds
        self._runner_id = runner_id
        super().__init__(lifeline, let_go)

    def main(self) -> None:
        settings = self._settings
        # Only here, so that nothing that a module opens is shared between processes.
        self._import_handlers()
        worker = Worker(
            settings.conninfo,
            self._runner_id,
            self.number,
            settings.tools,
            self._kinds,
            self.bookmark,
        )
        signal.signal(signal.SIGTERM, lambda *_: setattr(worker, "stopping", True))
        worker.serve(signal_pipe()[0])

    def _import_handlers(self) -> None:
        if self._settings.modules:
            sys.path.append(str(Path.cwd()))
        for module in self._settings.modules:
            try:
                if module.endswith(".py"):
                    runpy.run_path(module, run_name=Path(module).stem)
                else:
                    importlib.import_module(module)
            except (Exception, SystemExit) as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                place = (
                    f" ({where.filename}, line {where.lineno})" if where.name == "<module>" else ""
                )
                self.die(
                    CANNOT_IMPORT, f"cannot import {module}: {type(error).__name__}: {error}{place}"
                )
