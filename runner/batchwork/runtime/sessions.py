"""Sessions logged in as jobs' owners."""

import contextlib
import select
import time
from collections.abc import Iterator
from typing import Any

import psycopg
from psycopg import pq
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row

from batchwork import database
from batchwork.errors import BatchworkError, describe
from batchwork.runtime import wire
from batchwork.runtime.control import Control
from batchwork.runtime.notices import Notices

MOST_SESSIONS = 8
# A session is opened anew after this long, and so picks up ALTER ROLE ... SET.
LIFETIME_SECONDS = 600
# A short job prepares no statements, and so needs no round trip to forget them.
USES_BEFORE_PREPARING = 10

# The server ends a backend whose worker has died, even in the middle of a statement.
SETTINGS = (
    "set client_connection_check_interval = 500; set client_min_messages = notice;"
    "set idle_in_transaction_session_timeout = 0"
)
# DISCARD ALL, less the plans of Batchwork's own functions.
RESET = (
    "set session authorization default; reset role; reset all; close all; unlisten *;"
    "select pg_catalog.pg_advisory_unlock_all(); discard temp; discard sequences; deallocate all;"
    + SETTINGS
)


class OwnerConnection(psycopg.Connection[Any]):
    """`prelude` is sent before the next use, so a handler that never queries costs no trip."""

    control: Control
    prelude: str | None = None
    uses = 0
    savepoints = 0

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        self.uses += 1
        if self.uses == USES_BEFORE_PREPARING:
            self.prepare_threshold = 2
        if self.prelude:
            prelude, self.prelude = self.prelude, None
            self.savepoints += 1
            self.control.await_commit()
            wire.send(self.pgconn, prelude)
        return super().wait(*args, **kwargs)

    def transaction(self, *args: Any, **kwargs: Any) -> Any:
        self.savepoints += 1
        return super().transaction(*args, **kwargs)

    def commit(self) -> None:
        raise psycopg.ProgrammingError(
            "Batchwork ends this transaction, together with the step's outcome: return to commit, "
            "raise to roll back, or use `with ctx.db.transaction():` for a savepoint"
        )

    rollback = commit


class Session:
    def __init__(self, control: Control, worker_id: int, owner_id: int, role: str) -> None:
        self.role = role
        self.db = database.connect_with(OwnerConnection, control.conninfo_of(role))
        self.db.control, self.db.prepare_threshold = control, None
        self.notices = Notices()
        self.db.add_notice_handler(self.notices.receive)
        self._expires = time.monotonic() + LIFETIME_SECONDS
        self._reset = RESET
        try:
            if int(self.value("select pg_catalog.pg_backend_pid()")) != self.db.info.backend_pid:
                # A pooler passes on start-up options with SET, which RESET ALL would undo.
                name = f"batchwork worker {worker_id}"
                self._reset += f"; set client_encoding = utf8; set application_name = '{name}'"
                self.send(self._reset)
            backend = self.send(
                f"{SETTINGS}; select pid, pg_catalog.to_json(backend_start)"
                " from pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"
            )
            self.pid = int(wire.text_at(backend))
            started = wire.loads(wire.text_at(backend, 1) or '"-infinity"')
            control.call("open_session", worker_id, owner_id, self.pid, started)
        except psycopg.Error as error:
            self.db.close()
            raise BatchworkError(describe(error)) from error
        self._poller = select.poll()
        self._poller.register(self.db.pgconn.socket, select.POLLIN)

    def send(self, script: str) -> PGresult:
        return wire.send(self.db.pgconn, script)

    def value(self, script: str) -> str:
        return wire.text_at(self.send(script))

    def literal(self, text: str | None) -> str:
        return wire.literal(self.db.pgconn, text)

    @property
    def in_transaction(self) -> bool:
        return self.db.pgconn.transaction_status != pq.TransactionStatus.IDLE

    def rollback(self) -> None:
        """Raises if the connection is lost, which is how a worker tells that from a job's error."""
        self.db.prelude = None
        self.send("rollback" if self.in_transaction else "select")

    def reset(self, first: str = "") -> None:
        """Leaves nothing of one job for the next. `first` travels in the same round trip."""
        self.db.prelude = None
        self.send(first + self._reset)
        if self.db.prepare_threshold is not None:
            self.db.execute("deallocate all", prepare=False)  # so that psycopg forgets them too
        self.db.row_factory, self.db.prepare_threshold, self.db.uses = tuple_row, None, 0
        self.notices.clear()

    def is_usable(self) -> bool:
        """An idle session has something to read only when the server has ended it."""
        return not (self.db.closed or self._poller.poll(0) or time.monotonic() > self._expires)


class Sessions:
    """A worker's open sessions by owner id, the most recently used last."""

    def __init__(self, control: Control, worker_id: int) -> None:
        self._control = control
        self.worker_id = worker_id
        self._open: dict[int, Session] = {}

    def of(self, owner_id: int) -> Session:
        session = self._open[owner_id] = self._open.pop(owner_id)
        return session

    def log_in(self, owner_id: int, role: str) -> None:
        if owner_id in self._open:
            self._close(self._open.pop(owner_id))
        self._keep_at_most(MOST_SESSIONS - 1)
        try:
            self._open[owner_id] = Session(self._control, self.worker_id, owner_id, role)
        except BatchworkError as error:
            if self._open and ("too many" in str(error) or "connection slots" in str(error)):
                self._keep_at_most(0)
                self.log_in(owner_id, role)
            else:
                self._control.call("report_login_failure", self.worker_id, owner_id, str(error))

    @contextlib.contextmanager
    def another(self, owner_id: int) -> Iterator[Session]:
        role = self._open[owner_id].role
        session = Session(self._control, self.worker_id, owner_id, role)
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
        self._control.call("close_session", self.worker_id, session.pid)
