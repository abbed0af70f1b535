"""Forked processes, from the outside. One that hangs or crashes takes down only itself."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Generic, NoReturn, TypeVar

import psycopg

from batchwork.errors import BatchworkError, describe
from batchwork.forking.process_tree import descendants_of, send

INTERRUPT = signal.SIGUSR1
SIGNALS = {signal.SIGTERM, signal.SIGINT, INTERRUPT}
SECONDS_BEFORE_KILL = 1.0

Result = TypeVar("Result")


class Interrupted(KeyboardInterrupt):
    """The step was canceled or timed out. As for Ctrl-C, psycopg cancels the query in flight."""


@dataclass
class Parent:
    """Children die when the last write end of `pipe` closes. Each calls `let_go` first, to give up
    what it must not share."""

    pipe: tuple[int, int] = field(default_factory=os.pipe)
    let_go: Callable[[], None] = lambda: None


def signal_pipe() -> tuple[int, int]:
    """A pipe that gets a byte for each signal, so that a wait can end on one."""
    read_end, write_end = os.pipe()
    os.set_blocking(read_end, False)
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
    return read_end, write_end


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise Interrupted


def _kill_session(leader: int) -> None:
    """The leader dies with its group, so it cannot report its program's death as a failure."""
    for process in descendants_of(leader):
        with contextlib.suppress(OSError):
            if os.getpgid(process.pid) != leader:
                send(signal.SIGKILL, [process])
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class Child:
    """A forked process that leads its own session, so that its children end with it."""

    def __init__(self, parent: Parent) -> None:
        self._was_asked_to_stop = False
        self._kill_at: float | None = None
        self._from_child, self._to_parent = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=self._start, args=(parent,)
        )
        self.started = time.monotonic()
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the child has its own handlers
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self._to_parent.close()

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
                os.kill(self._process.pid, INTERRUPT)
        elif time.monotonic() >= self._kill_at:
            self.kill()

    def kill(self) -> None:
        assert self._process.pid
        _kill_session(self._process.pid)
        self._process.kill()
        self._process.join()

    def exit_reason(self) -> str:
        with contextlib.suppress(EOFError), self._from_child:
            if self._from_child.poll():
                return str(self._from_child.recv())
        code = self.exit_code or 0
        if code < 0:
            return f"its process was killed by {signal.Signals(-code).name}"
        return f"its process exited with code {code}"

    def die(self, code: int, reason: str) -> NoReturn:
        self._to_parent.send(reason[-10000:])
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(code)

    def _start(self, parent: Parent) -> None:
        def die_with_the_supervisor() -> None:
            os.read(parent.pipe[0], 1)
            _kill_session(os.getpid())

        os.setsid()
        os.close(parent.pipe[1])
        parent.let_go()
        threading.Thread(target=die_with_the_supervisor, daemon=True).start()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(INTERRUPT, _interrupt)
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            try:
                self.main()
            finally:
                signal.signal(INTERRUPT, lambda *_: None)  # it is ending anyway
        except KeyboardInterrupt:
            self.die(0, "it was stopped")
        except (psycopg.Error, BatchworkError, ConnectionError) as error:
            self.die(1, describe(error))
        self.die(0, "it has stopped")


class BackgroundCall(Child, Generic[Result]):
    """For what may wait on the network, such as a login, and so must not hold up a heartbeat."""

    def __init__(self, parent: Parent, function: Callable[[], Result]) -> None:
        self._function = function
        super().__init__(parent)

    def main(self) -> None:
        self._to_parent.send((self._function(),))

    def is_done(self) -> bool:
        return self._from_child.poll()

    def result(self) -> Result | None:
        """None if the process died first."""
        with contextlib.suppress(EOFError), self._from_child:
            if isinstance(said := self._from_child.recv(), tuple):
                result: Result = said[0]
                return result
        return None
