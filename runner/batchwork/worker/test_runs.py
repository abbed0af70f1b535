"""A test run: every step in one transaction, which is rolled back."""

import dataclasses

import psycopg

from batchwork.errors import StepFailed
from batchwork.jsontext import loads
from batchwork.protocol import Notes
from batchwork.session.attempt import Attempt
from batchwork.session.connection import BEGIN_OWN
from batchwork.worker.batches import Batch
from batchwork.worker.sql_records import TestRecords


def run(attempt: Attempt) -> None:
    session, work, sql = attempt.session, attempt.work, attempt.session.sql
    session.send(BEGIN_OWN)
    segment = work.calls.advance_test(work.claim.id, None, {}, failed=False)
    while segment:
        step = Attempt(
            dataclasses.replace(work, segment=segment), 1, segment.run_id, segment.step_no
        )
        enter = sql.enter_segment(work.claim.id, 1, 1, 0, step.work.settings)
        outcome, failure = None, Notes()
        try:
            outcome = session.value(
                f"savepoint batchwork; {enter}; {sql.run(segment.program)}; {sql.READ_OUTCOME}"
            )
            if segment.batch:
                outcome, failure = _run_records(step, loads(outcome)[1])
        except psycopg.Error as error:
            session.send("rollback to batchwork")
            outcome, failure = None, attempt.error_notes(error)
        notes = step.all_notes() | failure
        session.reset_in_transaction("release batchwork")
        segment = work.calls.advance_test(work.claim.id, outcome, notes, failed=bool(failure))
    session.reset("rollback")


def _run_records(step: Attempt, listed: Notes) -> tuple[str, Notes]:
    """Returns the outcome and, if the step failed, its error. What its records did before that stays."""
    records, failure = TestRecords(step), Notes()
    records.batch["columns"] = listed["columns"]
    batch = Batch(records)
    step.session.notices.commit()
    try:
        batch.carry_out(batch.prepare("", ""))
    except StepFailed as error:
        records.roll_back()
        failure = error.notes
    return step.session.value(step.session.sql.test_batch_outcome(listed["total"])), failure
