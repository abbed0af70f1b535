"""One worker's turn at a record batch: it carries out the moves that the engine decides."""

import random
import time
from abc import ABC, abstractmethod
from typing import cast

import psycopg

from batchwork.errors import StepFailed
from batchwork.jsontext import loads
from batchwork.protocol import Move, Notes
from batchwork.session.attempt import Attempt
from batchwork.session.connection import BEGIN_OWN
from batchwork.worker.collisions import Collisions
from batchwork.worker.signals import Signals

SECONDS_BETWEEN_LOOKS = 0.2
COLLISION = {
    "sqlstate": "40P01",
    "message": "its records' locks collided with another transaction's",
}


class Records(ABC):
    """Runs the records of one form of body."""

    is_chunked: bool | None = None  # where only the worker knows
    is_repeatable = True  # a rollback takes all of a record's work back

    def __init__(self, attempt: Attempt) -> None:
        segment = attempt.work.segment
        assert segment.batch
        self.attempt = attempt
        self.session = attempt.session
        self.sql = attempt.session.sql
        self.batch = segment.batch
        self.settings = self.end_of_record = ""  # as from prepare_records
        self.begin = f"begin; {segment.prelude}"
        self.check = self.sql.RUN_DEFERRED
        self.commit = "commit"

    def ask(self, script: str) -> Move:
        return cast(Move, loads(self.session.value(script)))

    def roll_back(self) -> None:
        self.session.rollback()

    @abstractmethod
    def advance(self, first: str, move: Move) -> Move:
        """Sends `first`, takes a chunk unless the move is to run records, and runs some."""


class TransactionFailed(Exception):
    """A failure that no savepoint takes back."""

    def __init__(self, move: Move, position: int | None, notes: Notes) -> None:
        self.move = move
        self.position = position
        self.notes = notes


class Batch:
    """The transactions around a batch's records. A test run has savepoints in their place."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._attempt = records.attempt
        self._session = records.session
        self._sql = records.sql

    def prepare(self, before: str, after: str) -> Move:
        records, batch = self._records, self._records.batch
        self._session.batches += 1
        prepare = self._sql.prepare_records(
            batch["columns"], self._attempt.work.settings, is_atomic=batch["is_atomic"]
        )
        prepared = loads(self._session.value(f"{before}; {prepare}"))
        records.settings, records.end_of_record = prepared["settings"], prepared["end"] or ""
        update = self._sql.update_state(batch["state"], records.is_chunked, None)
        return records.ask(f"{after}; {update}")

    def carry_out(self, move: Move) -> None:
        records, begin = self._records, self._records.begin
        while move["move"] != "leave":
            try:
                if move["move"] == "fail":
                    raise StepFailed(move["failure"] or {})
                if move["move"] in ("commit", "rollback"):
                    begin, after = self._end_transaction(move)
                    if not after:
                        return
                    move = after
                move, begin = self.advance(begin, move), ""
            except psycopg.Error as error:
                if self._session.db.closed or not records.is_repeatable:
                    raise
                move = self._judge(move, None, self._attempt.error_notes(error))
            except TransactionFailed as failure:
                move = self._judge(failure.move, failure.position, failure.notes)
        self._roll_back()

    def _end_transaction(self, move: Move) -> tuple[str, Move | None]:
        """Returns what to send before the next chunk, and the move to go on from, if any."""
        records, notices = self._records, self._session.notices
        if move["move"] == "rollback":
            self._roll_back()
            time.sleep(random.uniform(0, move["conflicts"] / 1000))
            return records.begin, self.look(move)
        complete = self._sql.complete_records(move["state"], notices.warning)
        commit = f"{records.check}; {complete}; {records.commit}"
        # A quiet commit travels with the call for the next chunk.
        if not (move["failure"] or notices.has_uncommitted or self.must_commit_now(move)):
            return f"{commit}; {records.begin}", move
        self._session.send(commit)
        notices.commit()
        if move["failure"] and not self._attempt.notes:
            self._attempt.notes = move["failure"] | {"message": None}
        return records.begin, self.look(move)

    def _judge(self, move: Move, position: int | None, notes: Notes) -> Move:
        self._roll_back()
        return self._records.ask(self._sql.after_rollback(move["state"], position, notes))

    def _roll_back(self) -> None:
        self._records.roll_back()
        self._session.notices.drop_uncommitted()

    def must_commit_now(self, move: Move) -> bool:
        return True

    def look(self, move: Move) -> Move | None:
        """Between transactions. None if the worker should leave the batch."""
        return move

    def advance(self, first: str, move: Move) -> Move:
        return self._records.advance(first, move)


class BatchWorker(Batch):
    def __init__(self, records: Records, signals: Signals) -> None:
        super().__init__(records)
        self._signals = signals
        self._collisions = Collisions(records.attempt.work)
        self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS

    def run(self) -> None:
        move = self.prepare(f"{self._attempt.enter}; {BEGIN_OWN}", "commit")
        with self._collisions.watching():
            self.carry_out(move)
        self._attempt.report()
        self._session.reset()
        self._session.notices.clear()

    def must_commit_now(self, move: Move) -> bool:
        is_due = self._signals.stopping or time.monotonic() >= self._next_look
        return is_due or self._records.batch["is_atomic"]

    def look(self, move: Move) -> Move | None:
        if self._records.batch["is_atomic"]:
            return move
        if self._signals.stopping:
            return None
        if not (move["makes_way"] or self._is_time_to_look()):
            return move
        work = self._attempt.work
        role = work.calls.keep_batch(work.claim.id, has_collided=move["makes_way"])
        if role == "leave":
            return None
        if role == "shared" and not move["may_collide"]:
            self._collisions.look_often()
        return self._records.ask(self._sql.update_state(move["state"], None, role == "shared"))

    def advance(self, first: str, move: Move) -> Move:
        self._collisions.is_wanted = move["may_collide"]
        try:
            after = super().advance(first, move)
        except (psycopg.Error, TransactionFailed):
            if not self._has_collided():
                raise
        else:
            if not self._has_collided():
                self._show_progress(after)
                return after
        raise TransactionFailed(move, None, COLLISION)

    def _has_collided(self) -> bool:
        self._collisions.is_wanted = False
        return self._collisions.take()

    def _show_progress(self, move: Move) -> None:
        if not self._records.batch["is_atomic"]:
            return
        if move["move"] == "run":
            # The clock is not reset, so that the chunk's end is shown too.
            is_due = time.monotonic() >= self._next_look
        else:
            is_due = move["move"] == "next" and self._is_time_to_look()
        if is_due:
            self._attempt.report_progress(uncommitted=move["done"])

    def _is_time_to_look(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look = now + SECONDS_BETWEEN_LOOKS
        return True
