"""Steps and records whose work is all SQL."""

import psycopg
from psycopg import errors, pq

from batchwork.errors import BatchworkError
from batchwork.runtime import wire
from batchwork.runtime.attempt import Attempt
from batchwork.runtime.lanes import Chunk, ChunkFailed

# Records under one savepoint while bad ones keep coming: less to redo after each.
SHORT_SPAN = 32


def perform(attempt: Attempt) -> None:
    session = attempt.session
    try:
        outcome = session.value(
            f"{attempt.start_transaction}; select batchwork_private.perform_task({attempt.enter})"
        )
    except (errors.ActiveSqlTransaction, errors.InvalidTransactionTermination):
        session.rollback()
        if attempt.claim.action != "execute" or not (statements := attempt.leave_transaction()):
            raise
        _run_outside_a_transaction(attempt, statements)
        outcome = "{}"
    attempt.finish(outcome)


def _run_outside_a_transaction(attempt: Attempt, statements: list[str]) -> None:
    session = attempt.session
    session.reset()
    session.send(f"select from {attempt.enter}")
    for statement in statements:
        session.send(statement)
        if session.db.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            raise BatchworkError(
                "COPY to or from the client has no client here: use import or export"
            )
    if session.in_transaction:
        raise BatchworkError(
            "the body began a transaction and did not commit it, so it was rolled back"
        )
    session.send("begin read write")


class SqlRecords:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._session = attempt.session
        self._had_rejects = False

    def run_chunk(self, begin: str, after: int, most: int, *, guarded: bool) -> Chunk | None:
        span = SHORT_SPAN if self._had_rejects else most
        try:
            result = self._session.send(
                f"{begin}call batchwork_private.run_chunk("
                f"{self._attempt.claim.id}, {after}, {most}, {span}, {guarded}, null, null, null)"
            )
        except psycopg.Error as error:
            if not guarded and (position := self._position_to_blame(error)):
                raise ChunkFailed(Chunk(position, 1), error) from error
            raise
        if not (first := wire.text_at(result)):
            return None
        rejected = wire.text_at(result, 2)
        self._had_rejects = rejected != "[]"
        return Chunk(
            int(first),
            int(wire.text_at(result, 1)),
            wire.loads(rejected) if self._had_rejects else [],
        )

    def _position_to_blame(self, error: psycopg.Error) -> int:
        self._session.rollback()
        told = (error.sqlstate, error.diag.message_primary, error.diag.context)
        position = self._session.value(
            "select batchwork_private.loop_position() where batchwork_private.blames_record("
            f"{', '.join(map(self._session.literal, told))})"
        )
        return int(position or 0)
