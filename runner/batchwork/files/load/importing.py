"""An import: files that match a pattern go into one table."""

import glob
from collections.abc import Iterator
from pathlib import Path

from psycopg import sql

from batchwork.files.confine import inside
from batchwork.files.load.batch import Batch
from batchwork.files.load.copying import Copier
from batchwork.files.load.destination import Destination
from batchwork.files.load.inbox import BATCH_ID, File
from batchwork.files.load.record import BadRowsError, Load
from batchwork.files.load.writer import Writer
from batchwork.files.read.columns import Column
from batchwork.files.read.grid import BadFileError, Format
from batchwork.files.read.layout import import_layout
from batchwork.files.read.reader import Reader
from batchwork.files.read.table import open_table
from batchwork.placeholders import fill_file_name
from batchwork.task import Task


class Import:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._batch = Batch(task)
        self._mode: str = task.options["mode"]
        self._pattern = fill_file_name(task, task.options["file"], glob.escape)
        self._destination = Destination(task.db, task.options["table"])
        self._table: str = self._destination.name
        self._columns = list(self._describe())
        self._loaded = 0
        self._rejected = 0

    def run(self) -> None:
        task = self._task
        inside(self._batch.root, self._pattern)
        with self._batch.opened({path.parent for path in self._find()}, self._find) as files:
            together = self._mode == "replace" or task.transaction_mode == "rollback"
            for group in [files] if together else [[file] for file in files]:
                if not self._take(group):
                    break
        task.progress(done=self._loaded, total=self._loaded + self._rejected)
        self._batch.report(f"no file matches {self._pattern}")

    def _describe(self) -> Iterator[Column]:
        query = "select * from batchwork_private.fillable_columns(%s)"
        for name, _, kind, scale, _, own, required in self._task.db.execute(query, [self._table]):
            is_amount = kind in ("number", "float")
            yield Column(
                name, name, kind, scale, is_required=required, is_own=own, is_amount=is_amount
            )

    def _find(self) -> Iterator[Path]:
        root = self._batch.root
        for name in glob.iglob(self._pattern, root_dir=root, recursive=True):  # noqa: PTH207
            folder = inside(root, str(Path(name).parent))
            if not any(map(BATCH_ID.fullmatch, folder.relative_to(root).parts)):
                yield folder / Path(name).name

    def _tolerance(self) -> int | None:
        """How many more bad rows the step can bear."""
        if self._task.transaction_mode != "continue":
            return 0
        limit = self._task.max_rejects
        return None if limit is None else limit - self._rejected

    def _take(self, files: list[File]) -> bool:
        """Loads the files in one transaction. False if the step is to stop there."""
        copiers: list[Copier] = []

        def load_all(loads: Iterator[Load]) -> None:
            size = sum(file.path.stat().st_size for file in files)
            copiers.append(Copier(self._task.db, size, self._tolerance()))
            self._load_all(loads, copiers[-1])

        outcomes = self._batch.take(self._task, files, load_all)
        if not outcomes:
            return True
        self._rejected += copiers[-1].rejected
        self._loaded += 0 if "refused" in outcomes else copiers[-1].loaded
        goes_on = self._task.transaction_mode == "continue" and not copiers[-1].stopped
        return goes_on or outcomes == {"loaded"}

    def _load_all(self, loads: Iterator[Load], copier: Copier) -> None:
        task = self._task
        if self._mode == "replace":
            self._destination.empty()
        else:
            task.db.execute("set constraints all immediate")
        for load in loads:
            before = copier.loaded
            note = self._load(load, copier)
            if load.rejects and (copier.stopped or self._is_wiped(copier)):
                raise BadRowsError(load)
            load.record_loaded(task, note, rows=copier.loaded - before)
        if self._is_wiped(copier):
            raise BadFileError("the file has no rows, so the table was left as it is")

    def _is_wiped(self, copier: Copier) -> bool:
        return self._mode == "replace" and not copier.loaded

    def _load(self, load: Load, copier: Copier) -> str | None:
        task = self._task
        load.facts = {"target_table": self._table, "method": self._mode}
        path = load.file.open()
        if self._mode == "append":
            load.refuse_repeat(task)
        form = Format.of(task.options)
        with open_table(path, [column.label for column in self._columns], form) as table:
            layout = import_layout(table, self._columns, form)
            reader = Reader(task.admin, layout, form, load.skip)
            copier.load(
                reader,
                self._writer(reader),
                load.reject,
                lambda: self._batch.show_progress(task, self._loaded + copier.loaded),
            )
        return layout.note

    def _writer(self, reader: Reader) -> Writer:
        names = [column.name for column in reader.columns]
        if insert := self._destination.prepare_insert(names, self._task.options, last_wins=True):
            return Writer(self._task.db, reader, insert=insert)
        return Writer(self._task.db, reader, table=sql.SQL(self._table))
