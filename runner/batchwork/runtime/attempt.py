"""One step in a worker's hands, and the ways in which it ends."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psycopg

from batchwork.errors import BatchworkError, describe
from batchwork.runtime.sessions import Session
from batchwork.runtime.wire import to_json

if TYPE_CHECKING:
    from batchwork.runtime.worker import Worker


class Interrupted(KeyboardInterrupt):
    """The step was canceled or timed out. As for Ctrl-C, psycopg cancels the query in flight."""


@dataclass(slots=True)
class Claim:
    """What batchwork_private.claim hands out: one step, or several plain ones."""

    id: int
    owner: int
    action: str
    kind: str
    runs: list[int]
    steps: list[int]
    handler: str
    params: list[dict[str, Any]]
    typed: bool
    batch: dict[str, Any] | None = None
    isolation: str | None = None

    @property
    def starts_ahead(self) -> bool:
        """A lone handler starts while its claim commits, and its first query waits for that.

        Should the commit fail, the handler is called again, as after any crash.
        """
        lone = len(self.runs) == 1
        return lone and self.kind == "python" and self.action == "execute" and not self.typed


def error_notes(error: BaseException, *, with_traceback: bool) -> dict[str, Any]:
    """An error, under the names of attempt_log's columns."""
    notes: dict[str, Any] = {}
    if isinstance(error, psycopg.Error) and error.sqlstate:
        diag = error.diag
        notes = {
            "sqlstate": error.sqlstate,
            "message": diag.message_primary or describe(error),
            "detail": diag.message_detail,
            "hint": diag.message_hint,
            "context": diag.context,
        }
    elif isinstance(error, BatchworkError):
        return {"message": str(error)}
    else:
        notes = {"message": "".join(traceback.format_exception_only(error)).strip()}
    if with_traceback:
        notes["traceback"] = "".join(traceback.format_exception(error))
    return notes


class Attempt:
    DESCRIBE = "select batchwork_private.describe_step()"

    __slots__ = (
        "_began",
        "_key",
        "claim",
        "notes",
        "place",
        "run_id",
        "session",
        "step_no",
        "worker",
    )

    def __init__(self, worker: Worker, session: Session, claim: Claim, place: int) -> None:
        self.worker = worker
        self.session = session
        self.claim = claim
        self.place = place
        self.run_id = claim.runs[place]
        self.step_no = claim.steps[place]
        self.notes: dict[str, Any] = {}
        self._key = ""
        self._began = time.monotonic()

    @property
    def start_transaction(self) -> str:
        return f"begin isolation level {self.claim.isolation}" if self.claim.isolation else "begin"

    @property
    def enter(self) -> str:
        """A call that sets the session up for this step, and returns its task."""
        return f"batchwork_private.enter_step({self._names})"

    @property
    def begin(self) -> str:
        return f"{self.start_transaction}; select from {self.enter}"

    def key(self) -> str:
        self._key = self._key or self._report("step_key", self.run_id, self.step_no)
        return self._key

    def finish(self, outcome: str = "{}") -> None:
        """Commits the open transaction together with the outcome, a JSON object."""
        session = self.session
        told: dict[str, Any] = {}
        if session.notices.warning is not None:
            told["warning"] = session.notices.warning
        if self.place:
            told["seconds"] = time.monotonic() - self._began
        if told:
            # Joined as text, so that numbers in the outcome stay exact.
            outcome = to_json(told)[:-1] + ("}" if outcome == "{}" else "," + outcome[1:])
        notes = to_json(self._all_notes()) if self.notes or session.notices.lines else "{}"
        session.reset(
            f"select batchwork_private.finish_action({self._names}, {session.literal(outcome)},"
            f" {session.literal(notes)}); commit;"
        )
        self.worker.succeeded += 1

    def fail(self, error: BaseException) -> None:
        try:
            self.session.rollback()
        except psycopg.Error:
            # The work is lost rather than failed: the worker ends, and recovery takes over.
            raise ConnectionError(f"its connection was lost: {describe(error)}") from error
        self.notes |= error_notes(error, with_traceback=self.claim.kind != "sql")
        self.report_notes(failed=True)
        self.session.reset()

    def report_notes(self, *, failed: bool = False) -> None:
        if notes := self._all_notes():
            self._report("report_notes", self.run_id, self.step_no, to_json(notes), failed)

    def report_progress(
        self,
        *,
        done: int | None = None,
        total: int | None = None,
        uncommitted: int | None = None,
    ) -> None:
        self._report("report_progress", done, total, uncommitted)

    def keeps_lane(self) -> bool:
        return bool(self._report("keep_lane"))

    def leave_transaction(self) -> list[str] | None:
        statements: list[str] | None = self._report("leave_transaction", self.run_id, self.step_no)
        return statements

    @contextlib.contextmanager
    def in_another_session(self) -> Iterator[Attempt]:
        with self.worker.sessions.another(self.claim.owner) as session:
            other = Attempt(self.worker, session, self.claim, self.place)
            yield other
            if session.notices.warning is not None:
                self.session.notices.add("WARNING", session.notices.warning)

    @property
    def _names(self) -> str:
        return f"{self.claim.id}, {self.run_id}, {self.step_no}"

    def _all_notes(self) -> dict[str, Any]:
        lines = self.session.notices.lines
        return self.notes | {"notices": lines} if lines else self.notes

    def _report(self, function: str, *args: Any) -> Any:
        return self.worker.control.call(function, self.worker.id, *args)
