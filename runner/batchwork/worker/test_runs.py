"""A test run: every step in one transaction, which is rolled back."""

import dataclasses

import psycopg

from batchwork.session.attempt import Attempt, error_notes
from batchwork.session.connection import BEGIN_OWN


def run(attempt: Attempt) -> None:
    session, work, sql = attempt.session, attempt.work, attempt.session.sql
    session.send(BEGIN_OWN)
    segment = work.calls.advance_test(work.claim.id, None, {}, failed=False)
    while segment:
        settings = dataclasses.replace(work, segment=segment).settings
        enter = sql.enter_segment(work.claim.id, 1, 1, 0, settings)
        outcome, failure = None, {}
        try:
            outcome = session.value(
                f"savepoint batchwork; {enter}; {sql.run(segment.program)}; {sql.READ_OUTCOME}"
            )
        except psycopg.Error as error:
            session.send("rollback to batchwork")
            failure = error_notes(error, with_traceback=False)
        notes = attempt.all_notes() | failure
        session.reset_in_transaction("release batchwork")
        segment = work.calls.advance_test(work.claim.id, outcome, notes, failed=bool(failure))
    session.reset("rollback")
