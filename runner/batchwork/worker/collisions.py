"""Noticing that a worker waits for another worker of its batch, or is in a deadlock.

A transaction that holds many records makes deadlocks that no record would, and the server takes a second to
notice each. A body that catches errors would take that error, or a short lock_timeout's, for its own.
"""

import contextlib
import threading
from collections.abc import Iterator

import psycopg

from batchwork.session.attempt import Work

FIRST_SECONDS = 0.015
MOST_SECONDS = 0.2


class Collisions:
    """While `is_wanted`, a thread cancels the statement that waits. Its transaction must then not commit."""

    def __init__(self, work: Work) -> None:
        self.is_wanted = False
        self._work = work
        self._has_collided = False
        self._pause = FIRST_SECONDS
        self._canceling = threading.Lock()
        self._ended = threading.Event()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()

    def look_often(self) -> None:
        """It looks less and less often while it finds nothing, since each look costs the server."""
        self._pause = FIRST_SECONDS

    def take(self) -> bool:
        """Whether it has canceled since the last call. No cancel is under way when this returns."""
        with self._canceling:
            collided, self._has_collided = self._has_collided, False
        return collided

    def _watch(self) -> None:
        work = self._work
        # A lost connection is the worker's to find.
        with contextlib.suppress(psycopg.Error):
            while not self._ended.wait(self._pause):
                self._pause = min(self._pause * 1.1, MOST_SECONDS)
                with self._canceling:
                    if self.is_wanted and work.calls.is_colliding(work.claim.id):
                        self._has_collided, self._pause = True, FIRST_SECONDS
                        work.session.db.cancel_safe()
