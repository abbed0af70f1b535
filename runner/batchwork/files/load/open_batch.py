"""An open batch: each waiting file goes to a temporary table, from which SQL merges it."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside
from batchwork.files.load.batch import BadRowsError, Batch, Load, ask
from batchwork.files.load.copying import Copier, blames_data
from batchwork.files.load.inbox import BATCH_ID, File
from batchwork.files.load.writer import Writer
from batchwork.files.read.columns import Column
from batchwork.files.read.grid import BadFileError, Format
from batchwork.files.read.layout import TableColumn
from batchwork.files.read.ledger import Ledger, Target
from batchwork.files.read.reader import Reader
from batchwork.files.read.table import open_table
from batchwork.files.read.text import tidy
from batchwork.task import Task

PARALLEL_SESSIONS = 4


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
            if self._task.options["execution_mode"] == "parallel":
                self._take_in_parallel(files)
            else:
                self._take(self._task, files)
        self._batch.report()

    def _inbox(self) -> Path:
        options = self._task.options
        name = "openbatchml" if options["multi_period"] else "openbatch"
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
            TableColumn(Column(name, slot, kind, scale), is_required=default is None)
            for name, slot, kind, scale, default in self._task.db.execute(query, [table])
        ]
        query = "select name, scale from batchwork_private.fillable_columns(%s)"
        scales = dict(self._task.db.execute(query, [table]).fetchall())
        before_period = list(scales)[: list(scales).index("period")]
        place = sum(each.column.label in before_period for each in dimensions)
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

    def _take_in_parallel(self, files: list[File]) -> None:
        by_location: dict[str, list[File]] = {}
        for file in files:
            location = self._plan(self._task, file)["location"] or ""
            by_location.setdefault(location.casefold(), []).append(file)
        self._task.commit()
        lanes = deque(by_location.values())
        helpers: list[Task] = []

        def next_files() -> Iterator[File]:
            with contextlib.suppress(IndexError):
                while True:
                    yield from lanes.popleft()

        with contextlib.ExitStack() as cleanup:
            for _ in range(min(PARALLEL_SESSIONS, len(lanes))):
                helpers.append(cleanup.enter_context(self._task.another_session()))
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
        with open_table(path, self._target.header_names, form) as table:
            ledger = Ledger(table, self._target, plan, form, self._read_period)
            note = ledger.layout.ignore_unknown()
            reader = Reader(task.admin, table, ledger.layout, form, is_ledger=True)
            self._merge(task, load, reader, ledger.amount_periods, note)

    def _merge(
        self, task: Task, load: Load, reader: Reader, periods: list[str | None], note: str | None
    ) -> None:
        target, plan = self._target.table, Jsonb(load.facts)
        ask(task, "select batchwork_private.prepare_rows(%s, %s::date[])", target, periods)
        copier = Copier(task.db, load.file.path.stat().st_size)
        copier.load(reader, Writer(task.db, reader), load.reject)
        if load.rejects:
            raise BadRowsError(load)
        query = "select * from batchwork_private.count_amounts(%s::date[])"
        cells, total = task.db.execute(query, [periods]).fetchall()[0]
        if not cells:
            raise BadFileError("the file has no rows with an amount, so nothing was changed")
        if reader.skipped:
            note = "; ".join(filter(None, [note, f"rows skipped as totals: {reader.skipped}"]))
        load.record(task, "loaded", rows=copier.loaded, total=total, message=note)
        try:
            query = "select batchwork_private.merge_rows(%s, %s, %s, %s::date[])"
            ask(task, query, load.record_id, target, plan, periods)
            task.db.execute("set constraints all immediate")
        except psycopg.Error as error:
            if blames_data(error):
                self._find_refused_rows(task, load, reader, periods)
            raise

    def _find_refused_rows(
        self, task: Task, load: Load, reader: Reader, periods: list[str | None]
    ) -> None:
        """The target refused the file as a whole. Adding it piece by piece shows the lines."""
        task.rollback()
        target, plan = self._target.table, Jsonb(load.facts)
        ask(task, "select batchwork_private.prepare_rows(%s, %s::date[])", target, periods)
        query = "select batchwork_private.trial_sql(%s, %s, %s::date[])"
        writer = Writer(task.db, reader, insert=ask(task, query, target, plan, periods))
        task.db.execute("set constraints all immediate")
        # A deferrable key rules out ON CONFLICT. The file is then refused without its lines.
        with contextlib.suppress(psycopg.errors.ObjectNotInPrerequisiteState):
            Copier(task.db, load.file.path.stat().st_size).load(reader, writer, load.reject)
        if load.rejects:
            raise BadRowsError(load)
