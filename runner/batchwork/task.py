"""What a kind's `execute` is given."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchwork.database import Connection
from batchwork.jsontext import loads
from batchwork.resources import Resources
from batchwork.session.attempt import Attempt

# position, item, SQLSTATE, message
Reject = tuple[int | None, Mapping[str, Any], str | None, str]

REJECTS_PER_CALL = 1000


class Task:
    """One step, with a transaction open as its owner.

    When `execute` returns, success is recorded in that transaction. To fail the step, raise.
    """

    def __init__(self, attempt: Attempt, resources: Resources) -> None:
        self._attempt = attempt
        self._session = session = attempt.session
        self.db: Connection = attempt.session.db
        self.admin: Connection = attempt.work.calls.admin.db
        self.resources = resources
        self.run_id = attempt.run_id
        self.step_no = attempt.step_no
        self.message: str | None = None
        step = loads(session.value(f"{attempt.enter}; begin; {session.sql.DESCRIBE_STEP}"))
        self.path: str = step["path"]
        self.body: str = step["body"] or ""
        self.options: dict[str, Any] = step["options"]
        self.params: dict[str, Any] = step["params"]
        self.param_types: dict[str, str] = step["param_types"]
        self.transaction_mode: str = step["transaction_mode"]
        self.max_rejects: int | None = step["max_rejects"]

    @property
    def key(self) -> str:
        """The same on every attempt at this step."""
        return self._attempt.key()

    def commit(self) -> None:
        """Keeps what is done so far, unless this attempt is stale, and begins anew."""
        fence = self._session.sql.hold_claim(self._attempt.work.claim.id)
        self._session.send(f"{fence}; commit; begin")

    def rollback(self) -> None:
        self._session.send("rollback; begin")

    def warn(self, text: str) -> None:
        """Makes the result `warning`. The first warning becomes the step's message."""
        self._session.notices.add("WARNING", text)

    def set_output(self, text: str) -> None:
        """Shown in attempt_log, however the attempt ends."""
        self._attempt.notes["output"] = text

    def progress(self, done: int | None = None, total: int | None = None) -> None:
        self._attempt.report_progress(done=done, total=total)

    def reject(self, rows: Iterable[Reject]) -> None:
        """Adds to rejected_records in the open transaction. Commit it before failing the step."""
        fields = ("position", "item", "sqlstate", "message")
        rows = iter(rows)
        while block := list(itertools.islice(rows, REJECTS_PER_CALL)):
            rejects = [dict(zip(fields, row, strict=True)) for row in block]
            self._session.send(self._session.sql.store_rejects(rejects))

    @contextlib.contextmanager
    def another_session(self) -> Iterator["Task"]:
        """The same step on another connection, for a thread. Only what it commits is kept."""
        with self._attempt.in_another_session() as attempt:
            yield Task(attempt, self.resources)
