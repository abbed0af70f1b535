"""One worker's turn at a record batch: the transactions around its chunks."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import psycopg
from psycopg import errors

from batchwork.errors import BatchworkError, describe
from batchwork.protocol import Notes
from batchwork.session.attempt import Attempt, error_notes
from batchwork.worker.handler_steps import BEGIN as BEGIN_FOR_HANDLER
from batchwork.worker.signals import Signals

MOST_CONFLICTS_IN_A_ROW = 100
SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(slots=True)
class Chunk:
    """Consecutive records that were run, of which some may have been rejected."""

    first: int
    processed: int
    rejected: list[Notes] = field(default_factory=list)

    @property
    def last(self) -> int:
        return self.first + self.processed - 1

    def reject(self, position: int, error: BaseException, *, with_traceback: bool) -> None:
        notes = error_notes(error, with_traceback=with_traceback and not self.rejected)
        self.rejected.append({"position": position, **notes})


class ChunkFailed(Exception):
    """One of the chunk's records is bad, and its transaction is spoilt."""

    def __init__(self, chunk: Chunk, error: BaseException) -> None:
        self.chunk = chunk
        self.error = error


class Records(Protocol):
    def run_chunk(self, begin: str, after: int, most: int, *, guarded: bool) -> Chunk | None:
        """Sends `begin`, takes the next chunk and runs its first records, at most `most`.

        Unless `guarded`, a bad record raises ChunkFailed instead of being rejected.
        """


def is_conflict(error: BaseException) -> bool:
    return isinstance(error, errors.DeadlockDetected | errors.SerializationFailure)


class BatchWorker:
    def __init__(
        self, attempt: Attempt, make_records: Callable[[Attempt, bool], Records], signals: Signals
    ) -> None:
        segment = attempt.work.segment
        assert segment.batch
        self._attempt = attempt
        self._session = attempt.session
        self._batch = segment.batch
        self._make_records = make_records
        self._signals = signals
        self._is_handler = segment.executor == "handler"
        self._begin = f"{BEGIN_FOR_HANDLER if self._is_handler else 'begin'}; {segment.prelude}"
        self._end = f"{self._session.sql.ALLOW_COMMIT}; commit" if self._is_handler else "commit"
        self._most = self._batch["most_records"]
        self._after = self._conflicts = 0
        self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS

    def run(self) -> None:
        if self._batch["atomic"]:
            self._run_in_one_transaction()
        else:
            self._run_chunk_by_chunk()
        self._attempt.report()
        self._session.reset()
        self._session.notices.clear()

    def _prepare(self, *, checking: bool = False) -> Records:
        prepare = self._session.sql.prepare_records(self._batch["columns"], checking)
        self._session.send(f"{self._attempt.enter}; begin read write; {prepare}; commit")
        return self._make_records(self._attempt, checking)

    def _run_chunk_by_chunk(self) -> None:
        records, work = self._prepare(), self._attempt.work
        while not self._signals.stopping:
            try:
                try:
                    if not self._run_until_next_look(records):
                        return
                except ChunkFailed as failure:
                    self._roll_back()
                    if failure.chunk.processed > 1:  # smaller chunks will find the bad record
                        self._most = failure.chunk.processed // 2
                    else:
                        self._commit_reject(failure, processed=1)
            except (errors.DeadlockDetected, errors.SerializationFailure) as conflict:
                self._back_off(conflict)
                self._most = max(1, self._most // 2)
            if self._is_time_to_look() and not work.calls.keep_batch(work.claim.id):
                return

    def _run_until_next_look(self, records: Records) -> bool:
        """False if no chunk is left. A quiet chunk's commit travels with the call for the next."""
        chunk = records.run_chunk(self._begin, self._after, self._most, guarded=True)
        while chunk:
            if not self._conflicts:
                self._most = min(self._most * 2, self._batch["most_records"])
            if (
                chunk.rejected
                or self._session.notices.has_uncommitted
                or self._signals.stopping
                or time.monotonic() >= self._next_look
            ):
                self._commit(chunk, chunk.first)
                self._after, self._conflicts = chunk.last, 0
                return True
            # Should the call fail, this chunk may or may not be done: the next look tells.
            self._after = chunk.first - 1
            ran, script = chunk, f"{self._complete(chunk, chunk.first)}; {self._begin}"
            try:
                chunk = records.run_chunk(script, ran.last, self._most, guarded=True)
            except psycopg.Error as error:
                self._blame_commit(ran, error)
                raise
            self._conflicts = 0
        self._roll_back()
        return False

    def _run_in_one_transaction(self) -> None:
        records = self._prepare()
        while True:
            try:
                self._commit(Chunk(0, self._run_all(records)), None)
            except ChunkFailed as failure:
                self._roll_back()
                self._commit_reject(self._pinpoint(failure), processed=0)
            except (errors.DeadlockDetected, errors.SerializationFailure) as conflict:
                self._back_off(conflict)
                continue
            return

    def _run_all(self, records: Records) -> int:
        begin, after, done = self._begin, 0, 0
        while chunk := records.run_chunk(begin, after, self._batch["most_records"], guarded=False):
            begin, after, done = "", chunk.last, done + chunk.processed
            if self._is_time_to_look():
                self._attempt.report_progress(uncommitted=done)
        return done

    def _pinpoint(self, failure: ChunkFailed) -> ChunkFailed:
        """Where a commit or a whole chunk failed, replays record by record, keeping nothing."""
        if failure.chunk.first and failure.chunk.processed == 1:
            return failure
        self._session.reset()
        self._session.notices.clear()
        try:
            self._run_all(self._prepare(checking=True))
        except ChunkFailed as found:
            return found
        finally:
            self._roll_back()
        raise failure.error

    def _complete(self, chunk: Chunk, first: int | None) -> str:
        claim, warning = self._attempt.work.claim.id, self._session.notices.warning
        complete = self._session.sql.complete_chunk(
            claim, first, chunk.processed, chunk.rejected, warning
        )
        return f"{complete}; {self._end}"

    def _blame_commit(self, chunk: Chunk, error: psycopg.Error) -> None:
        """An error that leaves no transaction open came from COMMIT: a deferred constraint."""
        if not self._session.in_transaction and not is_conflict(error):
            raise ChunkFailed(chunk, error) from error

    def _commit(self, chunk: Chunk, first: int | None, begin: str = "") -> None:
        try:
            self._session.send(f"{begin}{self._complete(chunk, first)}")
        except psycopg.Error as error:
            self._blame_commit(chunk, error)
            raise
        self._session.notices.commit()
        if chunk.rejected and not self._attempt.notes:
            self._attempt.notes = chunk.rejected[0] | {"message": None}

    def _commit_reject(self, failure: ChunkFailed, *, processed: int) -> None:
        chunk = Chunk(failure.chunk.first, processed)
        chunk.reject(chunk.first, failure.error, with_traceback=self._is_handler)
        self._commit(chunk, chunk.first, self._begin)

    def _roll_back(self) -> None:
        self._session.rollback()
        self._session.notices.drop_uncommitted()

    def _back_off(self, conflict: psycopg.Error) -> None:
        self._roll_back()
        self._conflicts += 1
        if self._conflicts > MOST_CONFLICTS_IN_A_ROW:
            raise BatchworkError(
                f"gave up after {MOST_CONFLICTS_IN_A_ROW} conflicts in a row: {describe(conflict)}"
            ) from conflict
        time.sleep(random.uniform(0, self._conflicts / 1000))

    def _is_time_to_look(self) -> bool:
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look = now + SECONDS_BETWEEN_LOOKS
        return True
