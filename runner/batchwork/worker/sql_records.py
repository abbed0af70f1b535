"""Records whose body is SQL."""

import psycopg

from batchwork.errors import BatchworkError, describe
from batchwork.jsontext import loads
from batchwork.session.attempt import Attempt, error_notes
from batchwork.session.connection import Session, text_at
from batchwork.worker.batches import Chunk, ChunkFailed
from batchwork.worker.sql_steps import send_statements

# Records under one savepoint while bad ones keep coming: less to redo after each.
SHORT_SPAN = 32


def _is_records_fault(session: Session, error: psycopg.Error) -> bool:
    session.rollback()
    notes = error_notes(error, with_traceback=False)
    return session.value(session.sql.judge_error(notes)) == "record"


class SqlRecords:
    def __init__(self, attempt: Attempt, checking: bool) -> None:
        self._claim = attempt.work.claim.id
        self._session = attempt.session
        self._had_rejects = False

    def run_chunk(self, begin: str, after: int, most: int, *, guarded: bool) -> Chunk | None:
        session = self._session
        span = SHORT_SPAN if self._had_rejects else most
        call = session.sql.run_chunk(self._claim, after, most, span, guarded)
        try:
            result = session.send(begin + call)
        except psycopg.Error as error:
            if not guarded and _is_records_fault(session, error):
                position = int(session.value(session.sql.loop_position()))
                raise ChunkFailed(Chunk(position, 1), error) from error
            raise
        if not (first := text_at(result)):
            return None
        rejected = loads(text_at(result, 2))
        self._had_rejects = bool(rejected)
        return Chunk(int(first), int(text_at(result, 1)), rejected)


class OutsideRecords:
    """A body that commits by itself runs between two transactions, one record at a time."""

    def __init__(self, attempt: Attempt, checking: bool) -> None:
        assert attempt.work.segment.batch
        self._attempt = attempt
        self._columns = attempt.work.segment.batch["columns"]

    def run_chunk(self, begin: str, after: int, most: int, *, guarded: bool) -> Chunk | None:
        attempt, session = self._attempt, self._attempt.session
        result = session.send(begin + session.sql.take_record(attempt.work.claim.id, after))
        if not (first := text_at(result)):
            return None
        session.send("commit")
        chunk = Chunk(int(first), 1)
        try:
            send_statements(session, self._columns, text_at(result, 1))
        except psycopg.Error as error:
            if not (guarded and _is_records_fault(session, error)):
                # Not even a conflict is tried again, since part of the record may have committed.
                raise BatchworkError(f"record {first}: {describe(error)}") from error
            chunk.reject(chunk.first, error, with_traceback=False)
        session.send("begin read write")
        return chunk
