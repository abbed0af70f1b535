"""A worker's place in a claim of several steps, in memory that it shares with its supervisor.

The supervisor cuts a claim that is taking long, even while the worker is stuck in a handler.
"""

import contextlib
import mmap
import multiprocessing
import os
import time

CLAIM, PLACE, LAST_PLACE, OPENED_NS = range(4)
PATIENCE_NS = 40_000_000


class Bookmark:
    def __init__(self, doorbell: int) -> None:
        self._slots = memoryview(mmap.mmap(-1, 4 * 8)).cast("q")
        self._lock = multiprocessing.get_context("fork").Lock()
        self._doorbell = doorbell
        self._narrowed = 0

    def open(self, claim_id: int, size: int) -> None:
        with self._lock:
            slots = self._slots
            slots[PLACE], slots[LAST_PLACE], slots[OPENED_NS] = 0, size - 1, time.monotonic_ns()
            slots[CLAIM] = claim_id
        with contextlib.suppress(BlockingIOError):
            os.write(self._doorbell, b"\0")

    def advance(self, place: int) -> bool:
        """False if the claim has been cut before this place."""
        self._lock.acquire()
        if allowed := place <= self._slots[LAST_PLACE]:
            self._slots[PLACE] = place
        self._lock.release()
        return allowed

    def close(self) -> None:
        self._slots[CLAIM] = 0

    @property
    def is_open(self) -> bool:
        return self._slots[CLAIM] not in (0, self._narrowed)

    def cut(self, *, worker_is_dead: bool) -> tuple[int, int] | None:
        """If the claim is overdue, ends it at the step in hand. Returns its id and new size."""
        if not worker_is_dead and not self._lock.acquire(timeout=0.01):
            return None
        slots, claim_id = self._slots, self._slots[CLAIM]
        overdue = worker_is_dead or time.monotonic_ns() - slots[OPENED_NS] > PATIENCE_NS
        cut = (
            (claim_id, slots[PLACE] + 1)
            if claim_id not in (0, self._narrowed) and overdue
            else None
        )
        if cut:
            slots[LAST_PLACE] = slots[PLACE]
        if not worker_is_dead:
            self._lock.release()
        return cut

    def note_narrowed(self, claim_id: int) -> None:
        self._narrowed = claim_id
