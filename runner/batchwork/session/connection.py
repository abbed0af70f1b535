"""A session logged in as a job's owner."""

import contextlib
import select
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import AdaptersMap
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row

from batchwork import database
from batchwork.errors import BatchworkError, describe
from batchwork.jsontext import loads
from batchwork.protocol import OwnerStatements, WorkerCalls
from batchwork.session.notices import Notices

# A session is opened anew after this long, which frees what its backend has cached.
LIFETIME_SECONDS = 600
# And after this many batches: PL/pgSQL never frees a dropped function.
MOST_BATCHES = 25
USES_BEFORE_PREPARING = 2
READ_EVERY_SECONDS = 0.002
IDLE, ACTIVE = pq.TransactionStatus.IDLE, pq.TransactionStatus.ACTIVE
COPYING = (pq.ExecStatus.COPY_IN, pq.ExecStatus.COPY_OUT)
# Whatever a job has made the defaults of its session.
BEGIN_OWN = "begin read write, isolation level read committed"

_beginning = threading.Lock()


def text_at(result: PGresult, column: int = 0) -> str:
    """A value of the first row. Empty if there is none."""
    value = result.get_value(0, column) if result.ntuples and result.nfields else None
    return value.decode() if value else ""


class OwnerConnection(psycopg.Connection[Any]):
    """`on_first_use` begins a handler's transaction or savepoint only when it needs one."""

    on_first_use: Callable[[], object] | None = None
    savepoints = 0
    prepares = True  # pays only where one step sends a statement many times
    own_adapters: AdaptersMap | None = None  # those that a handler registers end with its step

    @property
    def adapters(self) -> AdaptersMap:
        if self.own_adapters is None:
            self.own_adapters = AdaptersMap(psycopg.adapters)
        return self.own_adapters

    def use(self) -> None:
        if self.on_first_use:
            with _beginning:  # a handler's threads may all come here at once
                try:
                    if self.on_first_use is not None:
                        self.on_first_use()
                finally:
                    self.on_first_use = None
        if self.prepares and self.prepare_threshold is None:
            self.prepare_threshold = USES_BEFORE_PREPARING

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        self.use()
        return super().cursor(*args, **kwargs)

    def transaction(self, *args: Any, **kwargs: Any) -> Any:
        self.use()
        self.savepoints += 1
        return super().transaction(*args, **kwargs)

    def commit(self) -> None:
        raise psycopg.ProgrammingError(
            "Batchwork ends this transaction, together with the step's outcome: return to commit, "
            "raise to roll back, or use `with ctx.db.transaction():` for a savepoint"
        )

    rollback = commit


class Session:
    def __init__(self, calls: WorkerCalls, owner: int, role: str) -> None:
        self.role = role
        self.db = database.connect_with(OwnerConnection, calls.admin.conninfo_of(role))
        self.db.prepare_threshold = None
        self.notices = Notices(self.db.pgconn)
        self.sql = OwnerStatements(self.quote)
        self.own_settings: list[str] = []  # names and values that must outlast a reset
        self.batches = 0
        self._escaping = pq.Escaping(self.db.pgconn)
        self._expires = time.monotonic() + LIFETIME_SECONDS
        self._reset = self.sql.reset_session()
        self._planned_for: tuple[str, float] | None = None
        self._poller = select.poll()
        self._poller.register(self.db.pgconn.socket, select.POLLIN)
        try:
            if int(self.value("select pg_catalog.pg_backend_pid()")) != self.db.info.backend_pid:
                # A pooler passes on start-up options with SET, which RESET ALL would undo.
                name = f"batchwork worker {calls.id}"
                self.own_settings = ["client_encoding", "utf8", "application_name", name]
                self._reset += f"; set client_encoding = utf8; set application_name = '{name}'"
            backend = self.send(
                f"{self._reset}; select pid, pg_catalog.to_json(backend_start),"
                " pg_catalog.current_setting('extra_float_digits')"
                " from pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid())"
            )
            self.pid = int(text_at(backend))
            self.driver_settings = self._settings_for_psycopg(float_digits=int(text_at(backend, 2)))
            calls.open_session(owner, self.pid, loads(text_at(backend, 1) or '"-infinity"'))
        except psycopg.Error as error:
            self.db.close()
            raise BatchworkError(describe(error)) from error

    def _settings_for_psycopg(self, float_digits: int) -> list[str]:
        """It reads times and intervals in one style only, and floats as exactly as they are sent."""
        status = self.db.info.parameter_status
        return (
            ["datestyle", "ISO"] * (not (status("DateStyle") or "").startswith("ISO"))
            + ["intervalstyle", "postgres"] * (status("IntervalStyle") != "postgres")
            + ["extra_float_digits", "1"] * (float_digits < 1)
        )

    def use_plans_for(self, time_zone: str) -> None:
        """A function's cached plan keeps what '2027-01-01 00:00' and 'today' meant when it was made.
        Every time zone's midnight is on a quarter of an hour."""
        wanted = (time_zone, time.time() // 900)
        if self._planned_for not in (None, wanted):
            with contextlib.suppress(psycopg.OperationalError):  # the step will find it closed
                self.send("discard plans")
        self._planned_for = wanted

    def send(self, script: str, is_far_from_done: Callable[[], bool] = bool) -> PGresult:
        """Runs statements in one round trip, at a fraction of a cursor's cost. Returns the last result.

        Waking for each of many notices would slow the server that sends them, hence `is_far_from_done`.
        libpq's own exec would lose the server's reason for ending a session."""
        pgconn = self.db.pgconn
        if pgconn.transaction_status == ACTIVE:
            pgconn.exec_(b"")  # discards what a handler has left unread
        pgconn.send_query(script.encode())
        while pgconn.flush():
            select.select([], [pgconn.socket], [])
        results = []
        while True:
            try:
                while pgconn.is_busy():
                    if is_far_from_done():
                        time.sleep(READ_EVERY_SECONDS)
                    self._poller.poll()
                    pgconn.consume_input()
            except psycopg.OperationalError:
                pass  # the results tell of a lost connection
            if (result := pgconn.get_result()) is None:
                break
            results.append(result)
            if result.status in COPYING:
                break
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
        return results[-1]

    def value(self, script: str) -> str:
        return text_at(self.send(script))

    def query(self, script: str) -> psycopg.Cursor[tuple[Any, ...]]:
        """For rows as Python values. The cursor is at the last statement's result."""
        cursor = psycopg.Cursor(self.db, row_factory=tuple_row)
        return cursor.execute(script.encode(), prepare=False).set_result(-1)

    def quote(self, text: str | None) -> str:
        if text is None:
            return "null"
        storable = database.storable(self.db, text).encode()
        return bytes(self._escaping.escape_literal(storable)).decode()

    @property
    def in_transaction(self) -> bool:
        return self.db.pgconn.transaction_status != IDLE

    def rollback(self) -> None:
        self.db.on_first_use = None
        self.send("rollback" if self.in_transaction else "select")

    def reset(self, first: str = "") -> None:
        """Leaves nothing of one job for the next. `first` travels in the same round trip."""
        self.db.on_first_use = None
        self.send(f"{first}; {BEGIN_OWN}; {self._reset}; commit")
        if self.db.prepare_threshold is not None:
            self.query("deallocate all")  # so that psycopg forgets them too
            self.db.prepare_threshold = None
        self.reset_client()

    def reset_in_transaction(self, first: str) -> None:
        self.send(f"{first}; {self._reset}")
        self.notices.clear()

    def reset_client(self) -> None:
        self.db.row_factory, self.db.cursor_factory = tuple_row, psycopg.Cursor
        self.db.prepares, self.db.own_adapters = True, None

    def is_usable(self) -> bool:
        """An idle session has something to read only when the server has ended it."""
        is_worn = time.monotonic() > self._expires or self.batches >= MOST_BATCHES
        return not (self.db.closed or self._poller.poll(0) or is_worn)
