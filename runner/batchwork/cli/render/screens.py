"""Rows of the log views, laid out as tables."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from batchwork.cli.render import cells
from batchwork.cli.render.tables import Column, styled, table

REJECTS = """
    select path, position, item::text, sqlstate, message from batchwork.rejected_records
    where run_id = %(run)s order by step_no, position
"""


def task_log(console: Console, runs: Sequence[Any], now: datetime) -> Text:
    columns = [
        Column("RUN", lambda run: run.run_id, right=True),
        Column("PROCESS", lambda run: run.path, shrinks=True),
        Column("STATE", cells.state),
        Column("STARTED", lambda run: cells.moment(run.started_at, now), right=True),
        Column("TOOK", lambda run: cells.took(run, now), right=True, spare=1),
        Column("RECORDS", cells.records, right=True, spare=2),
        Column("REJECTED", cells.rejected, right=True, spare=3),
        Column("BY", lambda run: styled(run.started_by, "dim"), spare=4),
        Column("REQUEST", lambda run: styled(run.request_type, "dim"), spare=5),
    ]
    return table(console, runs, columns, Column("MESSAGE", cells.message), note_lines=2)


def rejects(console: Console, rows: Sequence[Any]) -> Text:
    """`item` is JSON text, so that its numbers keep every digit."""
    many_steps = len({row.path for row in rows}) > 1
    columns = [
        Column("POSITION", lambda row: row.position, right=True),
        Column("STEP", lambda row: row.path if many_steps else None, shrinks=True),
        Column("RECORD", lambda row: fields(row.item), shrinks=True),
        Column("SQLSTATE", lambda row: styled(row.sqlstate, "dim"), spare=1),
    ]
    return table(
        console, rows, columns, Column("REASON", lambda row: styled(row.message, "yellow"))
    )


def fields(item: str | None) -> str | None:
    """A JSON object as name=value pairs."""
    values = json.loads(item or "null", parse_float=str, parse_int=str)
    if not isinstance(values, dict):
        return item
    return " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
    )


def branches(parents: Mapping[Any, Any]) -> tuple[dict[Any, str], dict[Any, str]]:
    """The lines to draw before each node of a tree, and under it. `parents` is in tree order."""
    last_child = {parent: node for node, parent in parents.items()}
    before: dict[Any, str] = {}
    under: dict[Any, str] = {}
    for node, parent in parents.items():
        if parent not in under:
            before[node] = under[node] = ""
        elif last_child[parent] == node:
            before[node], under[node] = under[parent] + "└ ", under[parent] + "  "
        else:
            before[node], under[node] = under[parent] + "├ ", under[parent] + "│ "
    return before, {node: under[node] + "│" * (node in last_child) for node in parents}
