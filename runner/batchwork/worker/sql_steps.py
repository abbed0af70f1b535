"""Steps whose work is all SQL."""

import psycopg
from psycopg import pq

from batchwork.errors import BatchworkError
from batchwork.jsontext import loads
from batchwork.session.attempt import Attempt
from batchwork.session.connection import BEGIN_OWN, Session
from batchwork.worker.progress import Progress
from batchwork.worker.signals import interrupts_held


def run_alone(attempt: Attempt) -> None:
    """The worker commits, so the step's notices commit with it."""
    session, work, sql = attempt.session, attempt.work, attempt.session.sql
    body = f"{work.segment.prelude} {sql.run(work.segment.program)}"
    session.send(f"{attempt.enter}; begin; {body}; {sql.RUN_DEFERRED}")
    session.notices.commit()
    attempt.commit(sql.record_outcome(work.claim.id, attempt.index, attempt.all_notes()))


def run_loop(attempt: Attempt, progress: Progress) -> None:
    """The server runs the segment from this step on, and commits each. `attempt` follows it."""
    session, work = attempt.session, attempt.work
    lost_reports: list[psycopg.Error] = []

    def move_to(index: int) -> None:
        try:
            if index > attempt.index:
                attempt.close()
        except psycopg.Error as error:  # libpq would swallow it
            lost_reports.append(error)
        attempt.index = index
        if not lost_reports:
            progress.advance(index)

    session.send(work.enter(attempt.index, work.segment.last, progress.milliseconds_left))
    session.notices.on_next_step = move_to
    try:
        # A stop ends the backend, and what it had sent by then must still be read.
        with interrupts_held():
            session.send(
                session.sql.run(work.segment.program),
                lambda: work.segment.last - attempt.index > 20,
            )
            if not lost_reports:
                attempt.close()
                progress.advance(attempt.index + 1)
    finally:
        session.notices.on_next_step = None
        if lost_reports:
            raise ConnectionError(f"it could not report its notices: {lost_reports[0]}")
    if session.own_settings:
        session.reset()


def send_statements(session: Session, columns: str | None, record: str | None) -> int | None:
    """Runs a body outside a transaction. Returns the row count of its last statement."""
    rows = None
    for statement in loads(session.value(session.sql.statements_to_send(columns, record))):
        rows = session.send(statement).command_tuples
        if session.db.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            raise BatchworkError(
                "COPY to or from the client has no client here: use import or export"
            )
    if session.in_transaction:
        raise BatchworkError(
            "the body began a transaction and did not commit it, so it was rolled back"
        )
    return rows


def run_outside(attempt: Attempt) -> None:
    attempt.session.send(attempt.enter)
    rows = send_statements(attempt.session, None, None)
    attempt.commit(f"{BEGIN_OWN}; {attempt.record_result(rows=rows)}")
