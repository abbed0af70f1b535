"""Loads a query on another database into a table, in the step's own transaction."""

from collections.abc import Iterable
from typing import Any

from psycopg import sql

from batchwork.errors import BatchworkError
from batchwork.files.load.destination import WAITING_ROWS, Destination
from batchwork.files.read.table import key
from batchwork.resources import Resources
from batchwork.task import Task


def available(resources: Resources) -> bool:
    return bool(resources.sources)


def offers(resources: Resources) -> Iterable[str]:
    return resources.sources


def execute(task: Task) -> None:
    from batchwork.sources import query_source

    db, mode = task.db, task.options["mode"]
    destination = Destination(db, task.options["table"])
    table = sql.SQL(destination.name)
    query = "select name from batchwork_private.fillable_columns(%s)"
    known = [name for (name,) in db.execute(query, [destination.name])]
    with query_source(task) as (labels, blocks):
        names = _match(labels, known, destination.name)
        columns = sql.SQL(", ").join(map(sql.Identifier, names))
        insert = destination.prepare_insert(names, task.options)
        if mode == "replace":
            destination.empty()
        count = _copy(task, WAITING_ROWS if insert else table, columns, blocks)
    if insert:
        db.execute(insert)
    task.progress(done=count, total=count)


def _match(labels: list[str], known: list[str], table: str) -> list[str]:
    names: list[str] = []
    for label in labels:
        fitting = [label] if label in known else [name for name in known if key(name) == key(label)]
        if len(fitting) != 1 or fitting[0] in names:
            raise BatchworkError(
                f'the query\'s column "{label}" has no column of its own in {table}, which has'
                f" {', '.join(known)}: rename it with AS"
            )
        names += fitting
    return names


def _copy(
    task: Task, table: sql.Composable, columns: sql.Composable, blocks: Iterable[Iterable[Any]]
) -> int:
    count = 0
    with task.db.cursor().copy(sql.SQL("copy {} ({}) from stdin").format(table, columns)) as copy:
        for block in blocks:
            for row in block:
                copy.write_row(row)
                count += 1
            task.progress(done=count)
    return count
