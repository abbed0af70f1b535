"""One ledger file on its way through a temporary table, where SQL maps, checks and merges its rows."""

import contextlib
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from batchwork.files.load.copying import Copier, blames_data
from batchwork.files.load.record import BadRowsError, Load, ask
from batchwork.files.load.writer import Writer
from batchwork.files.read import words
from batchwork.files.read.grid import BAD_FILE, BadFileError, Format, Reject
from batchwork.files.read.ledger import Ledger
from batchwork.files.read.reader import Reader
from batchwork.task import Task

CODES_IN_A_MESSAGE = 100


class LedgerFile:
    def __init__(self, task: Task, load: Load, ledger: Ledger, form: Format) -> None:
        self._task = task
        self._load = load
        self._layout = layout = ledger.layout
        self._form = form
        self._periods = ledger.amount_periods
        self._target = load.facts["target_table"]
        in_file = {source.column.label for source in layout.sources}
        self._mapped = [name for name in load.facts["mapped"] if name in in_file]
        self._others = {
            f"other_{index}": {
                "name": name,
                "is_currency": any(map(words.is_currency, layout.table.values(index))),
            }
            for index, name in layout.unknown.items()
        }
        self._plan = Jsonb(load.facts | {"mapped": self._mapped, "others": self._others})

    def merge(self) -> None:
        task, load = self._task, self._load
        self._copy(Reader(task.admin, self._layout, self._form, load.skip))
        if self._mapped:
            self._map()
        self._check()
        query = "select * from batchwork_private.count_amounts(%s, %s::date[])"
        rows, cells, total = task.db.execute(query, [self._plan, self._periods]).fetchall()[0]
        if not cells:
            raise BadFileError("the file has no rows with an amount, so nothing was changed")
        load.record_loaded(task, self._layout.note, rows=rows, total=total)
        try:
            query = "select batchwork_private.merge_rows(%s, %s, %s, %s::date[])"
            ask(task, query, load.record_id, self._target, self._plan, self._periods)
            task.db.execute("set constraints all immediate")
        except psycopg.Error as error:
            if blames_data(error):
                self._find_refused_rows()
            raise

    def _call(self, function: str) -> list[Any]:
        query = f"select * from batchwork_private.{function}(%s, %s, %s::date[])"
        return self._task.db.execute(query, [self._target, self._plan, self._periods]).fetchall()

    def _copy(self, reader: Reader, insert: str | None = None) -> None:
        db, load = self._task.db, self._load
        self._call("prepare_rows")
        Copier(db, load.file.path.stat().st_size).load(
            reader, Writer(db, reader, insert=insert), load.reject
        )
        if load.rejects:
            raise BadRowsError(load)

    def _map(self) -> None:
        if not (unmapped := self._call("map_rows")):
            return
        for line, dimension, code, problem in unmapped:
            reason = f'{dimension} "{code}" {problem} in member_mappings'
            self._load.reject(Reject(line, {dimension: code}, BAD_FILE, reason))
        listed = [
            f'{name} "{code}" (line {line})'
            for line, name, code, _ in unmapped[:CODES_IN_A_MESSAGE]
        ]
        count = len(unmapped)
        reason = f"member_mappings does not settle {count:,} value{'s' * (count > 1)}: {', '.join(listed)}"
        raise BadRowsError(self._load, reason)

    def _check(self) -> None:
        task = self._task
        if self._others:
            query = "select * from batchwork_private.summing_problem(%s, %s)"
            line, problem = task.db.execute(query, [self._target, self._plan]).fetchall()[0]
            if problem:
                raise BadFileError(problem, line)
        query = "select batchwork_private.balance_problem(%s, %s::date[])"
        if self._form.must_balance and (problem := ask(task, query, self._plan, self._periods)):
            raise BadFileError(problem)

    def _find_refused_rows(self) -> None:
        """The target refused the file as a whole. Adding it piece by piece shows the lines."""
        task = self._task
        task.rollback()
        task.db.execute("set constraints all immediate")
        # A deferrable key rules out ON CONFLICT. The file is then refused without its lines.
        with contextlib.suppress(psycopg.errors.ObjectNotInPrerequisiteState):
            reader = Reader(task.admin, self._layout, self._form, lambda _: None)
            self._copy(reader, self._call("trial_sql")[0][0])
