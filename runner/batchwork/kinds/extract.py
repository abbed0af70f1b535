"""Loads a query on another database into a table, in the step's own transaction."""

from collections.abc import Iterable
from typing import Any

from psycopg import sql

from batchwork.errors import BatchworkError
from batchwork.files.table import key
from batchwork.task import Task
from batchwork.tools import Tools

STAGING = sql.Identifier("pg_temp", "batchwork_rows")
DESCRIBE_TABLE = """
    select batchwork_private.qualified_name(oid),
        relkind in ('r', 'p', 'f') and not pg_catalog.row_security_active(oid),
        array(select name from batchwork_private.fillable_columns(oid))
    from pg_catalog.pg_class where oid = %s::regclass
"""


def available(tools: Tools) -> bool:
    return bool(tools.sources)


def offers(tools: Tools) -> Iterable[str]:
    return tools.sources


def execute(task: Task) -> None:
    from batchwork.sources import query_source

    db, mode = task.db, task.options["mode"]
    name, takes_copy, known = db.execute(DESCRIBE_TABLE, [task.options["table"]]).fetchall()[0]
    table = sql.SQL(name)
    with query_source(task) as (labels, blocks):
        names = _match(labels, known, name)
        columns = sql.SQL(", ").join(map(sql.Identifier, names))
        conflict = _on_conflict(task, name, names) if mode == "upsert" else sql.SQL("")
        if mode == "replace":
            # Two at once would each miss the other's rows, and leave both sets.
            lock = "select pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtextextended(%s, 0))"
            db.execute(lock, [f"batchwork replace {name}"])
            db.execute(sql.SQL("delete from {}").format(table))
        if is_staged := mode == "upsert" or not takes_copy:
            create = "create temp table {} on commit drop as select {} from {} with no data"
            db.execute(sql.SQL(create).format(STAGING, columns, table))
        count = _copy(task, STAGING if is_staged else table, columns, blocks)
    if is_staged:
        insert = "insert into {0} ({1}) overriding system value select {1} from {2} {3}"
        db.execute(sql.SQL(insert).format(table, columns, STAGING, conflict))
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


def _on_conflict(task: Task, table: str, names: list[str]) -> sql.Composed:
    query = "select batchwork_private.key_among(%s, %s)"
    chosen = task.options["key"] or task.db.execute(query, [table, names]).fetchall()[0][0]
    if not chosen or not set(map(str, chosen)) <= set(names):
        raise BatchworkError(
            f"upsert needs a primary key or one unique key of {table} among the query's columns."
            " To choose between several, set key"
        )
    changes = [
        sql.SQL("{0} = excluded.{0}").format(sql.Identifier(name))
        for name in names
        if name not in chosen
    ]
    action = sql.SQL("update set ") + sql.SQL(", ").join(changes) if changes else sql.SQL("nothing")
    return sql.SQL("on conflict ({}) do {}").format(
        sql.SQL(", ").join(map(sql.Identifier, chosen)), action
    )
