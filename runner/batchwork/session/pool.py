"""A worker's open sessions."""

import contextlib
from collections.abc import Iterator

from batchwork.errors import BatchworkError
from batchwork.protocol import WorkerCalls
from batchwork.session.connection import Session

MOST_SESSIONS = 8


class Sessions:
    """By owner id, the most recently used last."""

    def __init__(self, calls: WorkerCalls) -> None:
        self._calls = calls
        self._open: dict[int, Session] = {}

    def of(self, owner_id: int) -> Session:
        session = self._open[owner_id] = self._open.pop(owner_id)
        return session

    def log_in(self, owner_id: int, role: str) -> None:
        if owner_id in self._open:
            self._close(self._open.pop(owner_id))
        self._keep_at_most(MOST_SESSIONS - 1)
        try:
            self._open[owner_id] = Session(self._calls, owner_id, role)
        except BatchworkError as error:
            if self._open and ("too many" in str(error) or "connection slots" in str(error)):
                self._keep_at_most(0)
                self.log_in(owner_id, role)
            else:
                self._calls.report_login_failure(owner_id, str(error))

    @contextlib.contextmanager
    def another(self, owner_id: int) -> Iterator[Session]:
        role = self._open[owner_id].role
        session = Session(self._calls, owner_id, role)
        try:
            yield session
        finally:
            self._close(session)

    def drop_unusable(self) -> None:
        for owner_id in [key for key, session in self._open.items() if not session.is_usable()]:
            self._close(self._open.pop(owner_id))

    def _keep_at_most(self, count: int) -> None:
        while len(self._open) > count:
            self._close(self._open.pop(next(iter(self._open))))

    def _close(self, session: Session) -> None:
        session.db.close()
        self._calls.close_session(session.pid)
