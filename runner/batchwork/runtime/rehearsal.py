"""A test run: every step in one transaction, which is rolled back."""

from typing import Any

import psycopg

from batchwork.runtime.attempt import Attempt, error_notes
from batchwork.runtime.wire import to_json


def perform(attempt: Attempt) -> None:
    session, worker = attempt.session, attempt.worker
    session.send("begin isolation level read committed")
    number = worker.control.call("advance_test", worker.id, None, None, None)
    while number is not None:
        outcome, notes = _try_step(attempt, number)
        number = worker.control.call("advance_test", worker.id, number, outcome, to_json(notes))
    session.reset("rollback;")


def _try_step(attempt: Attempt, number: int) -> tuple[str, dict[str, Any]]:
    session = attempt.session
    task = f"batchwork_private.enter_test_step({number})"
    outcome, notes = "{}", {}
    try:
        # The first entry sets the timeout for the statement after it.
        outcome = session.value(
            f"savepoint batchwork; select from {attempt.enter}; select from {task};"
            f"select batchwork_private.test_step({task})"
        )
    except psycopg.Error as error:
        session.send("rollback to batchwork")
        notes = error_notes(error, with_traceback=False)
    notes |= {"notices": session.notices.lines or None, "warning": session.notices.warning}
    session.reset("release batchwork;")
    return outcome, notes
