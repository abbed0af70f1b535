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
MOST_PLACES = 65_536


class Bookmark:
    def __init__(self, doorbell: int) -> None:
        self._slots = memoryview(mmap.mmap(-1, 4 * 8)).cast("q")
        self.quiet = mmap.mmap(-1, MOST_PLACES)  # 1 where a step has succeeded without a report
        self._lock = multiprocessing.get_context("fork").Lock()
        self._doorbell = doorbell
        self._narrowed = 0

    def open(self, claim_id: int, size: int) -> None:
        with self._lock:
            slots = self._slots
            slots[PLACE], slots[LAST_PLACE], slots[OPENED_NS] = 0, size - 1, time.monotonic_ns()
            slots[CLAIM] = claim_id
            self.quiet[:size] = bytes(size)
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

    def cut(self, *, worker_is_dead: bool) -> tuple[int, int, list[int]] | None:
        """If the claim is overdue, ends it at the step in hand. Returns narrow_claim's arguments."""
        if not worker_is_dead and not self._lock.acquire(timeout=0.01):
            return None
        slots, claim_id = self._slots, self._slots[CLAIM]
        overdue = worker_is_dead or time.monotonic_ns() - slots[OPENED_NS] > PATIENCE_NS
        cut = None
        if claim_id not in (0, self._narrowed) and overdue:
            place = slots[LAST_PLACE] = slots[PLACE]
            cut = claim_id, place + 1, [at + 1 for at in range(place) if self.quiet[at]]
        if not worker_is_dead:
            self._lock.release()
        return cut

    def note_narrowed(self, claim_id: int) -> None:
        self._narrowed = claim_id
