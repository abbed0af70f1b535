"""One step in a worker's hands, and the ways in which it ends."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

import psycopg

from batchwork.errors import BatchworkError, StepFailed, describe
from batchwork.protocol import Claim, Notes, Segment, WorkerCalls
from batchwork.session.connection import BEGIN_OWN, Session
from batchwork.session.pool import Sessions


def _describe_error(error: BaseException, *, with_traceback: bool) -> Notes:
    if isinstance(error, psycopg.Error) and error.sqlstate:
        diag = error.diag
        notes: Notes = {
            "sqlstate": error.sqlstate,
            "message": diag.message_primary or describe(error),
            "detail": diag.message_detail,
            "hint": diag.message_hint,
            "context": diag.context,
        }
    elif isinstance(error, StepFailed):
        return error.notes
    elif isinstance(error, BatchworkError):
        return {"message": str(error)}
    else:
        notes = {"message": "".join(traceback.format_exception_only(error)).strip()}
        if isinstance(error.__cause__, psycopg.Error):  # as an ORM wraps it
            notes["sqlstate"] = error.__cause__.sqlstate
    if with_traceback:
        notes["traceback"] = "".join(traceback.format_exception(error))
    return notes


def _transaction_timeout(error: BaseException | None) -> BaseException | None:
    """It ends the session, and is still the step's own failure."""
    while error and not isinstance(error, psycopg.errors.TransactionTimeout):
        error = error.__context__
    return error


@dataclass(slots=True)
class Work:
    """What the steps of a segment have in common."""

    calls: WorkerCalls
    sessions: Sessions
    session: Session
    claim: Claim
    segment: Segment

    @property
    def settings(self) -> str:
        settings = self.segment.settings + self.session.own_settings
        if self.segment.executor == "handler":
            # So a handler that gets out of its transaction can write nothing.
            settings += ["default_transaction_read_only", "on", *self.session.driver_settings]
        return self.session.sql.text_array(settings)

    def enter(self, first: int, last: int, milliseconds: int = 0) -> str:
        """Sets the session up for step `first`, in a transaction of its own, since the settings
        include how the next one begins."""
        call = self.session.sql.enter_segment(
            self.claim.id, first, last, milliseconds, self.settings
        )
        return f"{BEGIN_OWN}; {call}; commit"


class Attempt:
    __slots__ = ("_key", "index", "notes", "run_id", "session", "step_no", "work")

    def __init__(self, work: Work, index: int, run_id: int, step_no: int) -> None:
        self.work = work
        self.session = work.session
        self.index = index
        self.run_id = run_id
        self.step_no = step_no
        self.notes: Notes = {}
        self._key = ""

    @property
    def enter(self) -> str:
        return self.work.enter(self.index, self.index)

    def key(self) -> str:
        self._key = self._key or self.work.calls.step_key(self.run_id, self.step_no)
        return self._key

    def error_notes(self, error: BaseException, *, with_traceback: bool = False) -> Notes:
        hide = self.session.notices.hide_secrets
        return {
            name: hide(text) if isinstance(text, str) and name != "sqlstate" else text
            for name, text in _describe_error(error, with_traceback=with_traceback).items()
        }

    def all_notes(self) -> Notes:
        notices = self.session.notices
        if not notices.lines:
            return self.notes
        return self.notes | {"notices": notices.lines, "warning": notices.warning}

    def record_result(self, *, rows: int | None = None, details: Notes | None = None) -> str:
        """The statement that records success in the open transaction."""
        self.session.notices.commit()
        return self.session.sql.record_result(
            self.work.claim.id, self.index, rows, details or {}, self.all_notes()
        )

    def commit(self, record: str) -> None:
        """Commits with the statement `record`, and resets the session."""
        self.session.reset(f"{record}; commit")
        self.close()

    def close(self) -> None:
        """After the commit, in which a deferred trigger may have raised more notices."""
        notices = self.session.notices
        if notices.lines:
            if notices.has_uncommitted:
                self.report()
            notices.clear()

    def fail(self, error: BaseException) -> None:
        db = self.session.db
        try:
            self.session.rollback()
        except psycopg.Error:
            if timeout := _transaction_timeout(error):
                error = timeout
            elif db.broken:
                # The work is lost rather than failed: the worker ends, and recovery takes over.
                raise ConnectionError(f"its connection was lost: {describe(error)}") from error
            db.close()  # a handler has closed it, or left it in a state that nothing follows
        is_python = self.work.segment.executor in ("handler", "kind")
        self.notes |= self.error_notes(error, with_traceback=is_python)
        self.report(failed=True)
        if not db.closed:
            self.session.reset()
        self.session.notices.clear()

    def report(self, *, failed: bool = False) -> None:
        if notes := self.all_notes():
            self.work.calls.report(self.work.claim.id, self.index, notes, failed=failed)

    def report_progress(
        self, *, done: int | None = None, total: int | None = None, uncommitted: int | None = None
    ) -> None:
        self.work.calls.report_progress(self.work.claim.id, done, total, uncommitted)

    @contextlib.contextmanager
    def in_another_session(self) -> Iterator[Attempt]:
        work = self.work
        with work.sessions.another(work.claim.owner) as session:
            other = Work(work.calls, work.sessions, session, work.claim, work.segment)
            yield Attempt(other, self.index, self.run_id, self.step_no)
            if session.notices.warning is not None:
                self.session.notices.add("WARNING", session.notices.warning)
