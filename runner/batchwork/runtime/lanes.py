"""One worker's turn at a record batch: the transactions around its chunks."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import psycopg
from psycopg import errors

from batchwork.errors import BatchworkError, describe
from batchwork.runtime.attempt import Attempt, error_notes
from batchwork.runtime.wire import to_json

MOST_CONFLICTS_IN_A_ROW = 100
SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(slots=True)
class Chunk:
    """Consecutive records that were run, of which some may have been rejected."""

    first: int
    processed: int
    rejected: list[dict[str, Any]] = field(default_factory=list)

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


class Lane:
    def __init__(self, attempt: Attempt, make_records: Callable[[bool], Records]) -> None:
        assert attempt.claim.batch
        self._attempt = attempt
        self._session = attempt.session
        self._batch = attempt.claim.batch
        self._make_records = make_records
        self._begin = attempt.start_transaction + "; "
        self._most: int = self._batch["most_records"]
        self._after = self._conflicts = 0
        self._next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS

    def run(self) -> None:
        if self._batch["atomic"]:
            self._run_in_one_transaction()
        else:
            self._run_chunk_by_chunk()
        self._attempt.report_notes()
        self._session.reset()

    def _prepare(self, *, checking: bool = False) -> Records:
        columns = self._session.literal(self._batch["columns"])
        self._session.send(
            "select batchwork_private.prepare_records("
            f"{self._attempt.enter}, {columns}, {checking})"
        )
        return self._make_records(checking)

    def _run_chunk_by_chunk(self) -> None:
        records = self._prepare()
        while not self._attempt.worker.stopping:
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
            if self._is_time_to_look() and not self._attempt.keeps_lane():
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
                or self._attempt.worker.stopping
                or time.monotonic() >= self._next_look
            ):
                self._commit(chunk, chunk.first)
                self._after, self._conflicts = chunk.last, 0
                return True
            # Should the call fail, this chunk may or may not be done: the next look tells.
            self._after = chunk.first - 1
            ran, script = chunk, f"{self._write_off(chunk, chunk.first)}; commit; {self._begin}"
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
        try:
            self._run_all(self._prepare(checking=True))
        except ChunkFailed as found:
            return found
        finally:
            self._roll_back()
        raise failure.error

    def _write_off(self, chunk: Chunk, first: int | None) -> str:
        session = self._session
        names = f"{self._attempt.claim.id}, {first or 'null'}, {chunk.processed}"
        warning = session.literal(session.notices.warning)
        if not chunk.rejected:
            return f"select batchwork_private.write_off({names}, '[]', {warning})"
        rejected = session.literal(to_json(chunk.rejected))
        return f"select batchwork_private.write_off_rejects({names}, {rejected}, {warning})"

    def _blame_commit(self, chunk: Chunk, error: psycopg.Error) -> None:
        """An error that leaves no transaction open came from COMMIT: a deferred constraint."""
        if not self._session.in_transaction and not is_conflict(error):
            raise ChunkFailed(chunk, error) from error

    def _commit(self, chunk: Chunk, first: int | None, begin: str = "") -> None:
        try:
            self._session.send(f"{begin}{self._write_off(chunk, first)}; commit")
        except psycopg.Error as error:
            self._blame_commit(chunk, error)
            raise
        self._session.notices.commit()
        if chunk.rejected and not self._attempt.notes:
            self._attempt.notes = chunk.rejected[0] | {"message": None}

    def _commit_reject(self, failure: ChunkFailed, *, processed: int) -> None:
        chunk = Chunk(failure.chunk.first, processed)
        chunk.reject(chunk.first, failure.error, with_traceback=self._attempt.claim.kind != "sql")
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
