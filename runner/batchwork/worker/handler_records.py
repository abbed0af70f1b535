"""Records that call a Python handler."""

import contextlib
import time
from typing import Any

from psycopg import Cursor, DataError

from batchwork.forking.child import Interrupted
from batchwork.handlers import Context, Record
from batchwork.session.attempt import Attempt
from batchwork.session.connection import text_at
from batchwork.worker.batches import Chunk, ChunkFailed, is_conflict
from batchwork.worker.handler_params import load_params
from batchwork.worker.handler_steps import (
    TransactionEnded,
    call_handler,
    check_transaction,
    find_handler,
)

# Under 64, with room for those that the last record's handler may open itself.
MOST_SAVEPOINTS = 56
CHUNK_SECONDS = 0.2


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
            position = int(text_at(cursor.pgresult)) + len(rows)
            raise ChunkFailed(Chunk(position, 1), error) from error
    return rows


class HandlerRecords:
    def __init__(self, attempt: Attempt, checking: bool) -> None:
        self._attempt = attempt
        self._session = attempt.session
        self._checking = checking
        self._handler = find_handler(attempt.work.segment.name)
        (self._params,), _ = load_params(attempt.work, 1, 1)

    def run_chunk(self, begin: str, after: int, most: int, *, guarded: bool) -> Chunk | None:
        take = self._session.sql.take_items(self._attempt.work.claim.id, after, most)
        cursor = self._session.query(begin + take)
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
        call_handler(self._handler.function, context)
        check_transaction(self._session)

    def _call_unguarded(self, position: int, items: list[Record]) -> None:
        chunk = Chunk(position, len(items))
        try:
            self._call(position, items)
            if self._checking:
                self._session.send("set constraints all immediate; set constraints all deferred")
        except BaseException as error:
            self._check_blame(error)
            raise ChunkFailed(chunk, error) from error

    def _call_each(self, first: int, items: list[Record], reject_room: int | None) -> Chunk:
        """A savepoint for each record that queries, so that no handler is called twice."""
        session, db = self._session, self._session.db
        chunk = Chunk(first, 0)
        until = time.monotonic() + CHUNK_SECONDS
        db.savepoints = 0
        for position, item in enumerate(items, first):
            db.on_first_use = self._set_savepoint
            session.notices.keep()
            try:
                self._call(position, [item])
            except BaseException as error:
                self._check_blame(error)
                if db.on_first_use is None:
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
        db.on_first_use = None
        return chunk

    def _set_savepoint(self) -> None:
        db = self._session.db
        self._session.send("release batchwork; " * bool(db.savepoints) + "savepoint batchwork")
        db.savepoints += 1

    def _check_blame(self, error: BaseException) -> None:
        """Raises unless the error is the record's."""
        if is_conflict(error) or isinstance(error, Interrupted) or self._session.db.closed:
            raise error
        if not self._session.in_transaction:
            raise TransactionEnded from error
