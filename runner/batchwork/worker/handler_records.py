"""Records that call a Python handler."""

import time
from dataclasses import dataclass, field
from typing import Any

from batchwork.forking.child import Interrupted
from batchwork.handlers import Context, Record
from batchwork.protocol import Move, Notes
from batchwork.session.attempt import Attempt
from batchwork.worker.batches import Records, TransactionFailed
from batchwork.worker.handler_params import load_params
from batchwork.worker.handler_steps import (
    BEGIN,
    TransactionEnded,
    call_handler,
    check_transaction,
    find_handler,
)
from batchwork.worker.progress import Progress

# A span is cut short after this long, so that the engine can end its transaction.
MOST_SECONDS = 0.2


@dataclass(slots=True)
class Span:
    kept: int = 0
    failed_at: int | None = None
    failure: Notes = field(default_factory=dict)


class HandlerRecords(Records):
    """Each call that uses the database has a savepoint, so that no record is called for twice."""

    def __init__(self, attempt: Attempt, progress: Progress) -> None:
        super().__init__(attempt)
        self._progress = progress
        self._handler = find_handler(attempt.work.segment.name)
        self.is_chunked = self._handler.chunked
        self.begin = BEGIN
        self.commit = f"{self.sql.ALLOW_COMMIT}; commit"
        (self._params,), _ = load_params(attempt.work, 1, 1)
        self._unsent = ""  # what ends the last call, and travels with the next round trip

    def advance(self, first: str, move: Move) -> Move:
        if move["move"] != "run":
            move = self.ask(f"{first}; {self.sql.take_chunk(move['state'])}")
            if move["move"] != "run":
                return move
        db, span = self.session.db, Span()
        db.savepoints, self._unsent = 0, ""
        try:
            self._run(move, span)
        except BaseException as error:
            if isinstance(error, Interrupted) or db.closed:
                raise
            if not self.session.in_transaction:
                raise TransactionEnded from error
            span.failure = self.attempt.error_notes(error, with_traceback=True)
            if not move["is_guarded"]:
                raise TransactionFailed(move, span.failed_at, span.failure) from error
            self.session.notices.drop_unkept()
            if db.on_first_use is None:
                self._unsent = "rollback to batchwork; release batchwork"
        finally:
            self.session.reset_client()
            db.on_first_use = None
        after = self.sql.after_span(
            move["state"], span.kept, db.savepoints, span.failed_at, span.failure
        )
        return self.ask(f"{self._unsent}; {after}")

    def _run(self, move: Move, span: Span) -> None:
        session, db = self.session, self.session.db
        savepoint, release = "savepoint batchwork", "release batchwork"
        if not move["is_guarded"]:
            savepoint = release = "select"
        reset = self.sql.end_record(self.settings)

        def begin_call() -> None:
            unsent, self._unsent = self._unsent, ""
            session.send(f"{unsent}; {savepoint}")
            db.savepoints += move["is_guarded"]

        session.notices.keep()
        items = self._read(move, savepoint, release)
        until = time.monotonic() + MOST_SECONDS
        for called in [items] if self.is_chunked else ([item] for item in items):
            first = move["position"] + span.kept
            span.failed_at = first if len(called) == 1 else None
            db.on_first_use = begin_call
            session.notices.keep()
            self._call(first, called)
            if db.on_first_use is None:
                if check := self.sql.CHECK_DEFERRED if move["checks"] else self.end_of_record:
                    session.send(check)
                self._unsent = f"{release}; {reset}"
            span.kept += len(called)
            if db.savepoints >= move["savepoints"] or time.monotonic() > until:
                break

    def _read(self, move: Move, savepoint: str, release: str) -> list[Record]:
        """A value that the server or Python cannot read, such as `infinity`, fails the whole span."""
        claim = self.attempt.work.claim.id
        read = self.sql.read_records(claim, move["position"], move["count"], typed=True)
        cursor = self.session.query(f"{savepoint}; {read}")
        rows: list[tuple[Any, ...]] = cursor.fetchall()
        self._unsent = release
        names = [column.name for column in cursor.description or []]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _call(self, position: int, items: list[Record]) -> None:
        if self.is_chunked:
            positions = f"-{position}-{position + len(items) - 1}"
            context = Context(self.attempt, dict(self._params), None, items, positions)
        else:
            context = Context(self.attempt, dict(self._params), items[0], None, f"-{position}")
        self._progress.note_records(position, len(items))
        try:
            call_handler(self._handler.function, context)
        finally:
            self._progress.note_records(0, 0)
        check_transaction(self.session)
