"""`batchwork status` and `batchwork errors`."""

import json

import click
from rich.console import Console
from rich.text import Text

from batchwork.cli import reading
from batchwork.cli.options import db_option, json_option
from batchwork.cli.render import cells
from batchwork.cli.render.tables import Column, styled, table, terminal
from batchwork.database import Connection

LEVELS = ["info", "warning", "error"]
HEALTH = "select * from batchwork.health"
RUNNERS = "select * from batchwork.runners order by started_at"
STATUS = f"""
    with health as ({HEALTH})
    select json_build_object('healthy', bool_and(healthy), 'health', json_agg(health),
        'runners', {reading.json_array(RUNNERS)})
    from health
"""
EVENTS = """
    select * from batchwork.error_log where level = any(%(levels)s)
    order by logged_at desc limit %(limit)s offset %(offset)s
"""


@click.command()
@db_option
@reading.watch_option
@json_option
def status(db: str | None, watch: float | None, as_json: bool) -> None:
    """Check the runners and the queue. Exits 1 if unhealthy."""
    console = terminal(plain=as_json)
    if watch:
        reading.keep_showing(console, db, watch, lambda db: _status(console, db, as_json)[0])
        return
    with reading.open_reader(db) as connection:
        text, is_healthy = _status(console, connection, as_json)
    console.print(text)
    if not is_healthy:
        raise SystemExit(1)


def _status(console: Console, db: Connection, as_json: bool) -> tuple[Text, bool]:
    if as_json:
        text = reading.json_text(db, STATUS)
        return Text(text), json.loads(text)["healthy"]
    findings, runners, now = reading.fetch(db, HEALTH), reading.fetch(db, RUNNERS), reading.now(db)
    is_healthy = all(finding.healthy for finding in findings)
    ok, problem = Text("ok", "green"), Text("PROBLEM", "bold red")
    checks = [
        Column("STATE", lambda row: ok if row.healthy else problem),
        Column("ASPECT", lambda row: row.aspect.replace("_", " ")),
    ]
    finding = Column("FINDING", lambda row: styled(row.message, "" if row.healthy else "red"))
    parts = [
        Text("Healthy", "bold green") if is_healthy else Text("Unhealthy", "bold red"),
        table(console, findings, checks, finding),
    ]
    if runners:
        columns = [
            Column("RUNNER", lambda row: row.name, shrinks=True),
            Column("BUSY", lambda row: f"{row.busy}/{row.workers}", right=True),
            Column("UP", lambda row: cells.span(now - row.started_at), right=True, spare=1),
            Column("SEEN", lambda row: f"{cells.span(now - row.seen_at)} ago", right=True),
        ]
        queues = Column("QUEUES", lambda row: ", ".join(row.queues))
        parts.append(table(console, runners, columns, queues))
    return reading.stacked(parts, gap=1), is_healthy


@click.command()
@db_option
@click.option(
    "--level",
    type=click.Choice(LEVELS, case_sensitive=False),
    default="info",
    help="Only this level and worse.",
)
@reading.page_options
@json_option
def errors(db: str | None, level: str, page: int, limit: int, as_json: bool) -> None:
    """List what happened to the runners, newest first.

    Starts, stops, restarts, lost runners, failed logins and deliveries. For administrators.
    Runs that failed are in `batchwork log --result error`.
    """
    params = {
        "levels": LEVELS[LEVELS.index(level) :],
        "limit": limit + (not as_json),
        "offset": (page - 1) * limit,
    }
    with reading.open_reader(db) as connection:
        connection.execute(
            "select batchwork_private.require_admin(current_user, 'read the error log')"
        )
        if as_json:
            click.echo(reading.json_text(connection, reading.json_array(EVENTS), params))
            return
        events, now = reading.fetch(connection, EVENTS, params), reading.now(connection)
    console = terminal()
    if not events:
        console.print(Text("Nothing is logged." if page == 1 else f"No page {page}."))
        return
    columns = [
        Column("TIME", lambda event: cells.moment(event.logged_at, now), right=True),
        Column("LEVEL", lambda event: cells.word(event.level)),
        Column("RUNNER", lambda event: styled(event.runner, "dim"), shrinks=True),
    ]
    listed = table(console, events[:limit], columns, Column("MESSAGE", lambda event: event.message))
    note = reading.footnote(console, page, len(events) > limit, f"Times are {now:%Z}")
    console.print(reading.stacked([listed, note]))
