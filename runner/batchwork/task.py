"""What a kind's `execute` is given."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchwork.database import Connection
from batchwork.runtime.attempt import Attempt
from batchwork.runtime.wire import loads, to_json
from batchwork.tools import Tools

# position, item, SQLSTATE, message
Reject = tuple[int | None, Mapping[str, Any], str | None, str]

REJECTS_PER_CALL = 1000


class Task:
    """One step, with a transaction open as its owner.

    When `execute` returns, success is recorded in that transaction. To fail the step, raise.
    """

    def __init__(self, attempt: Attempt, parent: "Task | None" = None) -> None:
        self._attempt = attempt
        self._counts: dict[str, int] = parent._counts if parent else {}
        self.db: Connection = attempt.session.db
        self.control: Connection = attempt.worker.control.db
        self.tools: Tools = attempt.worker.tools
        self.run_id = attempt.run_id
        self.step_no = attempt.step_no
        self.message: str | None = None
        step = loads(attempt.session.value(f"{attempt.begin}; {attempt.DESCRIBE}"))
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
        fence = f"select batchwork_private.hold_claim({self._attempt.claim.id})"
        self._attempt.session.value(f"{fence}; commit; {self._attempt.begin}")

    def rollback(self) -> None:
        self._attempt.session.value(f"rollback; {self._attempt.begin}")

    def warn(self, text: str) -> None:
        """Makes the result `warning`. The first warning becomes the step's message."""
        self._attempt.session.notices.add("WARNING", text)

    def set_output(self, text: str) -> None:
        """Shown in attempt_log, however the attempt ends."""
        self._attempt.notes["output"] = text

    def progress(self, done: int | None = None, total: int | None = None) -> None:
        self._counts |= {
            name: count
            for name, count in (("items_done", done), ("items_total", total))
            if count is not None
        }
        self._attempt.report_progress(done=done, total=total)

    def reject(self, rows: Iterable[Reject]) -> None:
        """Adds to rejected_records in the open transaction. Commit it before failing the step."""
        fields = ("position", "item", "sqlstate", "message")
        rows = iter(rows)
        while block := list(itertools.islice(rows, REJECTS_PER_CALL)):
            rejected = to_json([dict(zip(fields, row, strict=True)) for row in block])
            self.db.execute("select batchwork_private.store_rejects(%s)", [rejected])
            self._counts["items_failed"] = self._counts.get("items_failed", 0) + len(block)

    @contextlib.contextmanager
    def another_session(self) -> Iterator["Task"]:
        """The same step on another connection, for a thread. Only what it commits is kept."""
        with self._attempt.in_another_session() as attempt:
            yield Task(attempt, parent=self)

    def outcome(self) -> dict[str, Any]:
        counts = {"items_failed": 0, **self._counts} if self._counts else {}
        return {"message": self.message, **counts}
