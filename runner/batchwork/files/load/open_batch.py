"""An open batch: each waiting file goes to a temporary table, from which SQL merges it."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from psycopg.types.json import Jsonb

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside
from batchwork.files.load.batch import Batch
from batchwork.files.load.inbox import BATCH_ID, File, is_waiting, printable
from batchwork.files.load.ledger_file import LedgerFile
from batchwork.files.load.record import Load, ask
from batchwork.files.read.columns import Column
from batchwork.files.read.grid import BadFileError, Format
from batchwork.files.read.ledger import Ledger, Target
from batchwork.files.read.lines import tidy
from batchwork.files.read.table import open_table
from batchwork.task import Task

PARALLEL_SESSIONS = 4
INBOXES = {True: "openbatchml", False: "openbatch"}  # by multi_period


class OpenBatch:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._batch = Batch(task)
        query = "select name, target_table from batchwork_private.current_application()"
        self._application, table = task.db.execute(query).fetchall()[0]
        self._target = self._describe(table)
        # On the runner's connection, because it is called while COPY holds the owner's.
        self._read_period = functools.lru_cache(10_000)(self._ask_period)
        self._done = 0
        self._stopping = threading.Event()

    def run(self) -> None:
        folder = self._inbox()
        with self._batch.opened([folder], folder.iterdir) as files:
            self._task.progress(done=0, total=len(files))
            if self._task.options["execution_mode"] == "parallel" and not self._is_serializable():
                self._take_in_parallel(files)
            else:
                self._take(self._task, files)
        self._batch.report("no files were waiting", self._about_other_inbox())

    def _about_other_inbox(self) -> str:
        options = self._task.options
        name = str(
            Path("inbox/batches", INBOXES[not options["multi_period"]], options["directory"] or "")
        )
        waiting = sorted(
            path.name for path in (self._batch.root / name).glob("*") if is_waiting(path)
        )
        if not waiting:
            return ""
        more = f" and {len(waiting) - 1:,} more" * (len(waiting) > 1)
        return f"; waiting in {name}, which it does not read (see multi_period): {printable(waiting[0])}{more}"

    def _inbox(self) -> Path:
        options = self._task.options
        name = INBOXES[options["multi_period"]]
        top = inside(self._batch.root, f"inbox/batches/{name}")
        directory = options["directory"] or ""
        folder = inside(self._batch.root, str(top / directory))
        if ".." in Path(directory).parts or Path(directory).is_absolute():
            raise BatchworkError(f"directory {directory!r} leads outside inbox/batches/{name}")
        if any(map(BATCH_ID.fullmatch, Path(directory).parts)):
            raise BatchworkError(f"directory {directory!r} is an archive of loaded files")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BatchworkError(f"cannot make the inbox: {error}") from error
        return folder

    def _describe(self, table: str) -> Target:
        query = "select name, slot, kind, scale, default_sql from batchwork_private.dimension_columns(%s)"
        dimensions = [
            Column(name, slot, kind, scale, is_required=default is None)
            for name, slot, kind, scale, default in self._task.db.execute(query, [table])
        ]
        query = "select name, scale from batchwork_private.fillable_columns(%s)"
        scales = dict(self._task.db.execute(query, [table]).fetchall())
        before_period = list(scales)[: list(scales).index("period")]
        place = sum(column.label in before_period for column in dimensions)
        amount = Column("amount", "a1", "number", scales["amount"], is_amount=True)
        return Target(table, dimensions, amount, place)

    def _ask_period(self, label: str) -> str | None:
        query = "select to_char(batchwork_private.read_period(%s), 'YYYY-MM-DD')"
        period: str | None = self._task.admin.execute(query, [label]).fetchall()[0][0]
        return period

    def _plan(self, task: Task, file: File) -> dict[str, Any]:
        query = "select batchwork_private.plan_load(%s, %s, %s)"
        plan: dict[str, Any] = ask(
            task, query, tidy(file.name), Jsonb(task.options), self._target.table
        )
        return plan

    def _take(self, task: Task, files: Iterable[File]) -> None:
        for file in files:
            if self._stopping.is_set():
                return
            self._batch.take(task, [file], functools.partial(self._load, task))
            self._done += 1
            self._batch.show_progress(task, self._done)
        self._batch.show_progress(task, self._done, now=True)

    def _is_serializable(self) -> bool:
        """Then files that load side by side would keep failing each other."""
        return bool(ask(self._task, "show transaction_isolation") == "serializable")

    def _take_in_parallel(self, files: list[File]) -> None:
        by_location: dict[str, list[File]] = {}
        for file in files:
            location = self._plan(self._task, file)["location"] or ""
            by_location.setdefault(location.casefold(), []).append(file)
        self._task.commit()
        locations = deque(by_location.values())
        helpers: list[Task] = []

        def next_files() -> Iterator[File]:
            with contextlib.suppress(IndexError):
                while True:
                    yield from locations.popleft()

        with contextlib.ExitStack() as cleanup:
            for _ in range(min(PARALLEL_SESSIONS, len(locations))):
                helpers.append(cleanup.enter_context(self._task.another_session()))
            for task in helpers:
                task.rollback()  # a snapshot from before the others joined the claim could not commit
            pool = cleanup.enter_context(ThreadPoolExecutor(PARALLEL_SESSIONS))
            try:
                futures = [pool.submit(self._take, task, next_files()) for task in helpers]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._stopping.set()
                for task in helpers:
                    task.db.cancel_safe()
                raise
        self._task.commit()
        self._batch.show_progress(self._task, self._done, now=True)

    def _load(self, task: Task, loads: Iterator[Load]) -> None:
        load = next(loads)
        plan = self._plan(task, load.file)
        load.facts = plan | {
            "target_application": self._application,
            "target_table": self._target.table,
        }
        query = "select batchwork_private.order_problem(%s, %s)"
        if problem := plan["problem"] or ask(task, query, load.batch_id, Jsonb(plan)):
            raise BadFileError(problem)
        path = load.file.open()
        if plan["method"] != "RR":
            load.refuse_repeat(task)
        form = Format.of(task.options, plan["settings"])
        target = self._target.with_codes(plan["mapped"])
        with open_table(path, target.header_names, form) as table:
            ledger = Ledger(table, target, plan, form, self._read_period)
            LedgerFile(task, load, ledger, form).merge()
