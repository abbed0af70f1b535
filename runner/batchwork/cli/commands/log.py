"""`batchwork log`."""

from collections.abc import Callable
from typing import Any

import click
from rich.text import Text

from batchwork.cli import reading
from batchwork.cli.options import db_option, json_option
from batchwork.cli.render import screens
from batchwork.cli.render.tables import terminal
from batchwork.database import Connection

STATE = "coalesce(result, status)"
WORDS = ("path", "kind", "root", "status", "result", "request_type", "started_by", "message", STATE)
NUMBERS = ("run_id", "job_id", "items_total", "items_done", "items_failed", "resumed_from")
COLUMNS = (*WORDS[:-1], *NUMBERS, "params", "due_at", "started_at", "finished_at")
# task_log's columns, and the titles that the screen gives them.
SORTS = {name: name for name in COLUMNS} | {
    "run": "run_id",
    "process": "path",
    "state": STATE,
    "started": "started_at",
    "took": "coalesce(finished_at, batchwork_private.clock()) - started_at",
    "records": "items_total",
    "rejected": "items_failed",
    "by": "started_by",
    "user": "started_by",
    "request": "request_type",
}
UNFINISHED = ("pending", "running")


def _choices(flag: str, column: str, *choices: str) -> Callable[[Any], Any]:
    def split(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
        choice = click.Choice(choices, case_sensitive=False)
        return [
            choice.convert(word.strip(), option, ctx) for text in given for word in text.split(",")
        ]

    return click.option(
        flag, column, multiple=True, callback=split, metavar="NAME", help=", ".join(choices) + "."
    )


def _order(key: str, desc: bool | None) -> str:
    direction = "desc" if desc or (desc is None and key not in WORDS) else "asc"
    if key == "run_id":  # with `nulls last`, the primary key would not serve
        return f"run_id {direction}"
    return f"{key} {direction} nulls last, run_id desc"


def _query(filters: dict[str, list[str]], order: str) -> str:
    is_active = filters.get("status") and set(filters["status"]) <= set(UNFINISHED)
    conditions = [
        "(path = any(%(path)s) or path ^@ any(%(below)s))"
        if column == "path"
        else f"{column} = any(%({column})s)"
        for column in filters
    ]
    return (
        f"select * from batchwork.{'active_runs' if is_active else 'task_log'}"
        f" where {' and '.join(conditions) or 'true'} order by {order}"
        " limit %(limit)s offset %(offset)s"
    )


@click.command()
@db_option
@click.option("--path", multiple=True, metavar="PATH", help="A process, and all below it.")
@click.option("--root", multiple=True, metavar="PATH", help="An outermost group.")
@click.option("--kind", multiple=True, metavar="KIND", help="sql, group, python and so on.")
@click.option("--user", "started_by", multiple=True, metavar="ROLE", help="The run's owner.")
@_choices("--status", "status", *UNFINISHED, "finished", "canceled", "skipped")
@_choices("--result", "result", "success", "warning", "error")
@_choices("--request-type", "request_type", "manual", "scheduled", "test", "resume")
@click.option(
    "--sort",
    type=click.Choice(list(SORTS), case_sensitive=False),
    default="run_id",
    metavar="COLUMN",
    help="A column of task_log, or a title on the screen, such as took.",
)
@click.option("--desc/--asc", default=None, help="Default: A to Z, but largest and newest first.")
@reading.page_options
@reading.watch_option
@json_option
def log(
    db: str | None,
    sort: str,
    desc: bool | None,
    page: int,
    limit: int,
    watch: float | None,
    as_json: bool,
    **given: tuple[str, ...],
) -> None:
    """List runs, newest first.

    A filter given several times matches any of its values. Different filters must all match.
    """
    filters = {column: list(values) for column, values in given.items() if values}
    query = _query(filters, _order(SORTS[sort], desc))
    params = filters | {
        "below": [path.rstrip("/") + "/" for path in given["path"]],
        "limit": limit + (not as_json),
        "offset": (page - 1) * limit,
    }
    console = terminal(plain=as_json)

    def screen(connection: Connection) -> Text:
        if as_json:
            return Text(reading.json_text(connection, reading.json_array(query), params))
        runs, now = reading.fetch(connection, query, params), reading.now(connection)
        if not runs:
            return Text(
                "No runs" + (f" on page {page}." if page > 1 else " match." if filters else " yet.")
            )
        footnote = reading.footnote(
            console, page, len(runs) > limit, f"Times are {now:%Z}", "Details: show RUN"
        )
        return reading.stacked([screens.task_log(console, runs[:limit], now), footnote])

    if watch:
        reading.keep_showing(console, db, watch, screen)
    else:
        with reading.open_reader(db) as connection:
            console.print(screen(connection))
