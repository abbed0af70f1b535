"""A worker's signals, which handlers and their child processes neither inherit nor disturb."""

import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from batchwork.forking.child import INTERRUPT, Interrupted, signal_pipe
from batchwork.session.notices import Notices

OWN = {signal.SIGTERM, INTERRUPT}
RESTORED = OWN | {
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGALRM,
    signal.SIGCHLD,
    signal.SIGPIPE,
    signal.SIGUSR2,
}


def _interrupt(number: int, frame: FrameType | None) -> None:
    """libpq swallows what its notice callback raises, so there the signal is put off."""
    if any(caller.f_code is Notices.receive.__code__ for caller, _ in traceback.walk_stack(frame)):
        threading.Timer(0.02, signal.pthread_kill, [threading.get_ident(), number]).start()
    else:
        raise Interrupted


@contextlib.contextmanager
def interrupts_held() -> Iterator[None]:
    signal.pthread_sigmask(signal.SIG_BLOCK, {INTERRUPT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {INTERRUPT})


class Signals:
    is_forked = False  # true in a process that a handler has forked

    def __init__(self) -> None:
        self.stopping = False
        self.pipe, self._write_end = signal_pipe()
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(INTERRUPT, _interrupt)
        self._handlers = {number: signal.getsignal(number) for number in RESTORED}
        self._masks = threading.local()
        os.register_at_fork(
            before=self._hold, after_in_parent=self._release, after_in_child=self._start_child
        )

    def restore(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, RESTORED)

    def _stop(self, *_: object) -> None:
        self.stopping = True

    def _hold(self) -> None:
        """A signal that reaches the child before it has the default handlers would be lost."""
        self._masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, OWN)

    def _release(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.before)

    def _start_child(self) -> None:
        Signals.is_forked = True
        for number in OWN:
            if signal.getsignal(number) == self._handlers[number]:
                signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        self._release()
