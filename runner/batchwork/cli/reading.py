"""What the commands that show views have in common."""

import re
import sys
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import click
import psycopg
from psycopg.abc import Buffer, Params
from psycopg.rows import namedtuple_row
from psycopg.types.datetime import TimestamptzLoader
from rich.console import Console
from rich.text import Text

from batchwork.cli.options import open_database
from batchwork.cli.render.tables import styled, wrapped
from batchwork.database import Connection
from batchwork.errors import BatchworkError, describe

# JSON escapes only the first 32 control characters. A terminal obeys these too.
OBEYED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

watch_option = click.option(
    "--watch",
    type=click.FloatRange(0.1, 86_400),
    metavar="SECONDS",
    help="Refresh this often, until Ctrl-C.",
)


def page_options(command: Callable[..., Any]) -> Callable[..., Any]:
    page = click.option(
        "--page", type=click.IntRange(1, 10**9), default=1, metavar="N", help="Which page to show."
    )
    limit = click.option(
        "--limit",
        type=click.IntRange(1, 100_000),
        default=100,
        metavar="N",
        help="Rows a page. Default: 100.",
    )
    return page(limit(command))


class _EndlessTime(TimestamptzLoader):
    """PostgreSQL's times reach further than Python's, to `infinity`."""

    def load(self, data: Buffer) -> datetime:
        try:
            return super().load(data)
        except psycopg.DataError:
            is_early = bytes(data).startswith(b"-") or bytes(data).endswith(b"BC")
            return (datetime.min if is_early else datetime.max).replace(tzinfo=UTC)


def open_reader(db: str | None) -> Connection:
    connection = open_database(db)
    connection.execute("set datestyle = iso; set jit = off")
    connection.adapters.register_loader("timestamptz", _EndlessTime)
    return connection


def fetch(db: Connection, query: str, params: Params | None = None) -> list[Any]:
    return db.cursor(row_factory=namedtuple_row).execute(query, params).fetchall()


def now(db: Connection) -> datetime:
    moment: datetime = fetch(db, "select batchwork_private.clock() as now")[0].now
    return moment


def json_array(query: str) -> str:
    """The SQL for a query's rows as JSON. The server writes it, so numbers keep every digit."""
    return f"(select coalesce(json_agg(shown), '[]') from ({query}) shown)"


def json_text(db: Connection, expression: str, params: Params | None = None) -> str:
    ((text,),) = db.execute(f"select ({expression})::text", params)
    return harmless_json(text)


def harmless_json(text: str) -> str:
    return OBEYED.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\n", ""))


def footnote(console: Console, page: int, has_more: bool, *others: str) -> Text:
    """For a terminal. Whoever reads from a pipe hears on stderr if there is more."""
    paging = [f"More: --page {page + 1}"] if has_more else []
    if console.is_terminal:
        return Text("\n").join(wrapped(console, styled(". ".join([*paging, *others]) + ".", "dim")))
    if has_more:
        click.echo(paging[0], err=True)
    return Text()


def stacked(parts: Iterable[Text], gap: int = 0) -> Text:
    return Text("\n" * (gap + 1)).join(part for part in parts if part)


def keep_showing(
    console: Console, db: str | None, seconds: float, screen: Callable[[Connection], Text]
) -> None:
    """Until Ctrl-C. It connects anew each time, and so outlasts a restart of the database."""
    from rich.live import Live

    with open_reader(db) as connection:  # a mistake shows at once
        text = screen(connection)
    try:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                if console.is_terminal:
                    clock = f"{datetime.now():%H:%M:%S}"
                    title = styled(f"Every {seconds:g}s, last at {clock}. Ctrl-C quits.", "dim")
                    live.update(stacked([title, text]), refresh=True)
                else:
                    sys.stdout.write(f"{text}\n")
                    sys.stdout.flush()
                time.sleep(seconds)
                try:
                    with open_reader(db) as connection:
                        text = screen(connection)
                except (BatchworkError, psycopg.OperationalError) as error:
                    if not console.is_terminal:
                        raise
                    text = styled(describe(error), "red")
    except KeyboardInterrupt:
        pass
