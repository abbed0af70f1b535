"""One try at one file: its rejects, the rows that it passes over, and its row of loaded_files."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from psycopg.types.json import Jsonb

from batchwork.files.load.copying import Spool
from batchwork.files.load.inbox import File
from batchwork.files.read.grid import BadFileError, Reject, Skip
from batchwork.task import Task

SKIPS_PER_CALL = 5000


def ask(task: Task, query: str, *args: Any) -> Any:
    """The one value of a query."""
    return task.db.execute(query, args).fetchall()[0][0]


@dataclass
class Load:
    file: File
    batch_id: str
    facts: dict[str, Any] = field(default_factory=dict)  # columns of loaded_files
    rejects: Spool[Reject] = field(default_factory=Spool)
    first_reject: Reject | None = None
    skips: Spool[Skip] = field(default_factory=Spool)
    doubtful_skips: list[Skip] = field(default_factory=list)  # the first few
    record_id: int | None = None
    outcome: str = ""

    def reject(self, reject: Reject) -> None:
        self.first_reject = self.first_reject or reject
        self.rejects.append(reject)

    def skip(self, skip: Skip) -> None:
        self.skips.append(skip)
        if skip.warns and len(self.doubtful_skips) < 5:
            self.doubtful_skips.append(skip)

    def describe_rejects(self) -> str:
        assert self.first_reject
        count = len(self.rejects)
        first = f"line {self.first_reject.line}: {self.first_reject.message}"
        return first if count == 1 else f"{count} bad rows, the first on {first}"

    def refuse_repeat(self, task: Task) -> None:
        if task.options["allow_repeats"]:
            return
        # Against the same file in another folder at the same time.
        ask(task, "select pg_advisory_xact_lock(hashtextextended(%s, 0))", self.file.sha256)
        facts = Jsonb(self.facts | {"sha256": self.file.sha256})
        if problem := ask(task, "select batchwork_private.repeat_problem(%s)", facts):
            raise BadFileError(problem)

    def record_loaded(self, task: Task, note: str | None, **facts: Any) -> None:
        """With the rows that it has passed over."""
        count = len(self.skips)
        passed = (
            f"passed over {count:,} row{'s' * (count > 1)}: see skipped_rows" if count else None
        )
        notes = [self.describe_rejects() if self.rejects else note, passed]
        self.record(task, "loaded", message="; ".join(filter(None, notes)) or None, **facts)
        skips = self.skips.drain()
        while some := list(itertools.islice(skips, SKIPS_PER_CALL)):
            lines, reasons, texts, _ = map(list, zip(*some, strict=True))
            query = (
                "select batchwork_private.record_skips(%s, %b::bigint[], %b::text[], %b::text[])"
            )
            ask(task, query, self.file.name, lines, reasons, texts)
        if self.doubtful_skips:
            rows = ", ".join(
                f'line {skip.line} ("{skip.text[:100]}")' for skip in self.doubtful_skips
            )
            warning = f"total_rows has skipped what does not add up: {rows}"
            ask(task, "select batchwork_private.warn_of_file(%s, %s)", self.record_id, warning)

    def record(self, task: Task, outcome: str, **facts: Any) -> None:
        self.outcome = outcome
        known = {key: getattr(self.file, key) for key in ("folder", "name", "version", "sha256")}
        known |= {"batch_id": self.batch_id, "outcome": outcome, "rejected": len(self.rejects)}
        query = "select batchwork_private.record_file(%s)"
        self.record_id = ask(task, query, Jsonb(self.facts | known | facts))


class BadRowsError(BadFileError):
    """Refuses a file for the rows that it has already rejected."""

    def __init__(self, load: Load, reason: str | None = None) -> None:
        super().__init__(reason or load.describe_rejects())
