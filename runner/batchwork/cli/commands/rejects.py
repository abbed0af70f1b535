"""`batchwork rejects`."""

import csv
import re
import sys
from collections.abc import Iterable

import click
from rich.text import Text

from batchwork.cli import reading
from batchwork.cli.commands.show import find_run, require_data
from batchwork.cli.options import db_option, run_argument
from batchwork.cli.render import screens
from batchwork.cli.render.tables import terminal
from batchwork.cli.render.text import printable
from batchwork.database import Connection

MOST_FIELDS = 1000
ALL = "select * from batchwork.rejected_records where run_id = %(run)s order by step_no, position"
FIELDS = f"""
    select distinct jsonb_object_keys(item) from batchwork.rejected_records
    where run_id = %(run)s and jsonb_typeof(item) = 'object' order by 1 limit {MOST_FIELDS}
"""
CSV_ROWS = f"""
    select run_id, path, position, item::text, sqlstate, message,
        array(select item ->> field from unnest(%(fields)s::text[]) field)
    from ({ALL}) reject
"""


@click.command()
@db_option
@run_argument
@reading.page_options
@click.option("--csv", "as_csv", is_flag=True, help="Print all of them as CSV.")
@click.option("--json", "as_json", is_flag=True, help="Print all of them as JSON.")
def rejects(
    db: str | None, run_id: int, page: int, limit: int, as_csv: bool, as_json: bool
) -> None:
    """List the records that a run rejected, and why."""
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json, not both")
    with reading.open_reader(db) as connection:
        require_data(find_run(connection, run_id))
        if as_csv:
            _write_csv(connection, run_id)
        elif as_json:
            _write_json(connection, run_id)
        else:
            _show_page(connection, run_id, page, limit)


def _show_page(db: Connection, run_id: int, page: int, limit: int) -> None:
    console = terminal()
    query = f"{screens.REJECTS} limit {limit + 1} offset {(page - 1) * limit}"
    if not (rows := reading.fetch(db, query, {"run": run_id})):
        console.print(Text(f"Run {run_id} rejected nothing." if page == 1 else f"No page {page}."))
        return
    note = reading.footnote(console, page, len(rows) > limit, "--csv gives all, whole")
    console.print(reading.stacked([screens.rejects(console, rows[:limit]), note]))


def _write_json(db: Connection, run_id: int) -> None:
    sys.stdout.write("[")
    with db.transaction(), db.cursor("rejects") as rows:
        rows.execute(f"select to_json(reject)::text from ({ALL}) reject", {"run": run_id})
        for number, (row,) in enumerate(rows):
            sys.stdout.write((",\n" if number else "") + reading.harmless_json(row))
    sys.stdout.write("]\n")


def _write_csv(db: Connection, run_id: int) -> None:
    from batchwork.files.write.text import FORMULA

    formula, writer, on_terminal = re.compile(FORMULA), csv.writer(sys.stdout), sys.stdout.isatty()

    def write(values: Iterable[object]) -> None:
        texts = ("" if value is None else str(value) for value in values)
        texts = (f"'{text}" if formula.match(text) else text for text in texts)
        writer.writerow(map(printable, texts) if on_terminal else texts)

    fields = [name for (name,) in db.execute(FIELDS, {"run": run_id})]
    titles = ["run_id", "path", "position", "item", "sqlstate", "message"]
    write([*titles, *(f"item.{name}" for name in fields)])
    with db.transaction(), db.cursor("rejects") as rows:
        for *values, of_item in rows.execute(CSV_ROWS, {"run": run_id, "fields": fields}):
            write([*values, *of_item])
