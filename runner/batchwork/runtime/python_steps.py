"""Steps and records that call a Python handler."""

import contextlib
import time
from typing import Any

from psycopg import Cursor, DataError, pq
from psycopg.rows import tuple_row

from batchwork.errors import BatchworkError
from batchwork.handlers import HANDLERS, Context, Handler, Record
from batchwork.runtime import wire
from batchwork.runtime.attempt import Attempt
from batchwork.runtime.lanes import Chunk, ChunkFailed, is_conflict
from batchwork.runtime.sessions import Session

# Under 64, with room for those that the last record's handler may open itself.
MOST_SAVEPOINTS = 56
CHUNK_SECONDS = 0.2


class TransactionEnded(BatchworkError):
    def __init__(self) -> None:
        super().__init__("the handler ended the transaction itself, which only Batchwork may do")


def perform(attempt: Attempt) -> bool:
    """Calls the handler. True if it succeeded without a query or a word: not reported yet."""
    session, claim = attempt.session, attempt.claim
    params = claim.params[attempt.place]
    if claim.typed:
        session.send(f"select from {attempt.enter}")
        params = _typed_params(attempt)
    session.db.prelude = attempt.begin
    try:
        _handler(claim.handler).function(Context(attempt, params))
    finally:
        attempt.worker.control.await_commit()
    if session.db.prelude is None:
        _check_transaction(session)
    elif session.notices.lines or claim.typed:
        session.send("begin")
    else:
        session.db.prelude = None
        return True
    attempt.finish()
    return False


def _handler(name: str) -> Handler:
    if name not in HANDLERS:
        raise BatchworkError(f'this runner has not imported a handler named "{name}"')
    return HANDLERS[name]


def _select(session: Session, query: str, *args: Any) -> tuple[list[str], list[tuple[Any, ...]]]:
    cursor = Cursor(session.db, row_factory=tuple_row).execute(query.encode(), args or None)
    return [column.name for column in cursor.description or []], cursor.fetchall()


def _loadable_rows(cursor: Cursor[tuple[Any, ...]], *, partly: bool) -> list[tuple[Any, ...]]:
    """A chunk's records. One with a value that Python cannot hold, such as `infinity`, is bad."""
    with contextlib.suppress(DataError):
        return cursor.fetchall()
    rows: list[tuple[Any, ...]] = []
    try:
        while row := cursor.fetchone():
            rows.append(row)
    except DataError as error:
        if not (rows and partly):
            assert cursor.pgresult
            position = int(wire.text_at(cursor.pgresult)) + len(rows)
            raise ChunkFailed(Chunk(position, 1), error) from error
    return rows


def _typed_params(attempt: Attempt) -> dict[str, Any]:
    session = attempt.session
    step = wire.loads(_select(session, f"{attempt.DESCRIBE}::text")[1][0][0])
    if not step["param_columns"]:
        return dict(step["params"])
    names, (values,) = _select(
        session,
        "select * from pg_catalog.jsonb_to_record(batchwork_private.describe_step() -> 'params')"
        f" param ({step['param_columns']})",
    )
    return {**step["params"], **dict(zip(names, values, strict=True))}


def _check_transaction(session: Session) -> None:
    status = session.db.pgconn.transaction_status
    if status == pq.TransactionStatus.IDLE:
        raise TransactionEnded
    if status != pq.TransactionStatus.INTRANS:
        raise BatchworkError(
            "the handler caught a database error and returned, with its transaction aborted: "
            "put a statement that may fail inside `with ctx.db.transaction():`"
        )


class PythonRecords:
    def __init__(self, attempt: Attempt, *, checking: bool) -> None:
        self._attempt = attempt
        self._session = attempt.session
        self._checking = checking
        self._handler = _handler(attempt.claim.handler)
        self._params = _typed_params(attempt)

    def run_chunk(self, begin: str, after: int, most: int, *, guarded: bool) -> Chunk | None:
        self._session.db.prelude = begin
        cursor = Cursor(self._session.db, row_factory=tuple_row).execute(
            "select first_position, reject_room, item.*"
            " from batchwork_private.take_chunk(%s, %s),"
            " pg_catalog.unnest(records[:%s]::pg_temp.batchwork_item[]) item",
            [self._attempt.claim.id, after, most],
        )
        if not (rows := _loadable_rows(cursor, partly=guarded)):
            return None
        names = [column.name for column in cursor.description or []]
        first, reject_room = rows[0][:2]
        items = [dict(zip(names[2:], row[2:], strict=True)) for row in rows]
        if self._handler.chunked and not self._checking:
            self._call_unguarded(first, items)
        elif guarded:
            return self._call_each(first, items, reject_room)
        else:
            for position, item in enumerate(items, first):
                self._call_unguarded(position, [item])
        return Chunk(first, len(items))

    def _call(self, position: int, items: list[Record]) -> None:
        if self._handler.chunked:
            positions = f"-{position}-{position + len(items) - 1}"
            context = Context(self._attempt, dict(self._params), None, items, positions)
        else:
            context = Context(self._attempt, dict(self._params), items[0], None, f"-{position}")
        self._handler.function(context)
        _check_transaction(self._session)

    def _call_unguarded(self, position: int, items: list[Record]) -> None:
        chunk = Chunk(position, len(items))
        try:
            self._call(position, items)
            if self._checking:
                self._session.send("set constraints all immediate; set constraints all deferred")
        except (Exception, SystemExit) as error:
            if self._is_no_fault_of_the_record(error):
                raise
            raise ChunkFailed(chunk, error) from error

    def _call_each(self, first: int, items: list[Record], reject_room: int | None) -> Chunk:
        """A savepoint for each record that queries, so that no handler is called twice."""
        session, db = self._session, self._session.db
        chunk = Chunk(first, 0)
        until = time.monotonic() + CHUNK_SECONDS
        db.savepoints = 0
        for position, item in enumerate(items, first):
            db.prelude = (
                "release batchwork; savepoint batchwork" if db.savepoints else "savepoint batchwork"
            )
            session.notices.keep()
            try:
                self._call(position, [item])
            except (Exception, SystemExit) as error:
                if self._is_no_fault_of_the_record(error):
                    raise
                if not session.in_transaction:
                    raise TransactionEnded from error
                if db.prelude is None:
                    session.send("rollback to batchwork")
                session.notices.drop_unkept()
                chunk.reject(position, error, with_traceback=True)
            chunk.processed += 1
            if (
                db.savepoints >= MOST_SAVEPOINTS
                or (reject_room is not None and len(chunk.rejected) > reject_room)
                or time.monotonic() > until
            ):
                break
        db.prelude = None
        return chunk

    def _is_no_fault_of_the_record(self, error: BaseException) -> bool:
        return is_conflict(error) or isinstance(error, TransactionEnded) or self._session.db.closed
