"""How far a worker has come in its claim, in memory that it shares with its supervisor.

The supervisor splits a claim that is taking long, even while the worker is stuck in a handler. No
lock is needed: the worker writes its index before it checks that it may still begin that step, and
the supervisor reads the index only once no step may begin any more.
"""

import contextlib
import mmap
import os
import time

from batchwork.protocol import Claim

CLAIM, INDEX, LAST_START_NS, IS_BUSY, FIRST_RECORD, RECORDS = range(6)
# A supervisor that is not woken still looks often enough for a timeout that leaves this window.
LONG_WINDOW_SECONDS = 0.75
MARGIN_NS = 10_000_000


class Progress:
    def __init__(self, wakeup_pipe: int) -> None:
        self._slots = memoryview(mmap.mmap(-1, 6 * 8)).cast("q")
        self._wakeup_pipe = wakeup_pipe
        self._seen = (0, 0)

    def open(self, claim: Claim) -> None:
        slots = self._slots
        slots[CLAIM] = 0
        slots[INDEX], slots[LAST_START_NS] = 1, time.monotonic_ns() + int(claim.window * 1e9)
        slots[IS_BUSY], slots[CLAIM] = 1, claim.id
        if claim.size > 1 or claim.window < LONG_WINDOW_SECONDS:
            with contextlib.suppress(BlockingIOError):
                os.write(self._wakeup_pipe, b"\0")

    def advance(self, index: int) -> bool:
        """Says that all is known of the steps before this one. False if it is too late to begin it."""
        self._slots[INDEX] = index
        return time.monotonic_ns() < self._slots[LAST_START_NS]

    @property
    def milliseconds_left(self) -> int:
        return (self._slots[LAST_START_NS] - time.monotonic_ns()) // 1_000_000

    def note_records(self, first: int, count: int) -> None:
        """Those that a handler is being called for, in case it ends the process."""
        self._slots[FIRST_RECORD], self._slots[RECORDS] = first, count

    @property
    def records(self) -> tuple[int, int]:
        return self._slots[FIRST_RECORD], self._slots[RECORDS]

    def close(self, done: int) -> None:
        self._slots[IS_BUSY] = 0
        self._slots[INDEX] = done + 1

    @property
    def needs_watching(self) -> bool:
        return bool(self._slots[IS_BUSY]) and self._position() != self._seen

    def overdue(self, *, worker_is_dead: bool) -> tuple[int, int] | None:
        """The claim and the index in it, if the supervisor should split it there."""
        slots, claim = self._slots, self._slots[CLAIM]
        is_late = time.monotonic_ns() > slots[LAST_START_NS] + MARGIN_NS
        position = self._position()
        is_due = worker_is_dead or (is_late and self.needs_watching)
        return position if is_due and claim and position[0] == claim == slots[CLAIM] else None

    def note_split(self, position: tuple[int, int]) -> None:
        self._seen = position

    def _position(self) -> tuple[int, int]:
        return self._slots[CLAIM], self._slots[INDEX]
