"""`batchwork report`."""

import json
import time
from pathlib import Path

import click
from psycopg.rows import dict_row

from batchwork.cli.commands.show import find_run, require_data
from batchwork.cli.options import db_option, json_option
from batchwork.cli.reading import open_reader
from batchwork.cli.render.text import printable
from batchwork.errors import BatchworkError

# A pending report has a message when no runner is going to take it.
BEING_RENDERED = """
    select from batchwork.run_reports where run_id = %s and status = 'pending' and message is null
"""


@click.command()
@db_option
@click.argument("run_id", metavar="RUN", type=click.IntRange(1, 2**63 - 1))
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder to save into. Default: the current one.",
)
@json_option
def report(db: str | None, run_id: int, folder: Path, as_json: bool) -> None:
    """Save the reports of a run, and print their file names."""
    with open_reader(db) as connection:
        cursor = connection.cursor(row_factory=dict_row, binary=True)
        require_data(run := find_run(connection, run_id))
        while cursor.execute(BEING_RENDERED, [run_id]).rowcount:
            time.sleep(0.1)
        problems = []
        query = "select * from batchwork.run_reports where run_id = %s order by file_name"
        if not (reports := cursor.execute(query, [run_id]).fetchall()):
            problems.append(f"run {run_id} has no reports (its status is {run.status})")
    saved = {}
    for kept in reports:
        if kept["status"] == "ready":
            saved[folder / kept["file_name"]] = kept["report"]
            _save(folder / kept["file_name"], kept["content"])
        else:
            problems.append(f'report "{kept["report"]}" ({kept["status"]}): {kept["message"]}')
    if as_json:
        click.echo(
            json.dumps([{"report": name, "file": str(path)} for path, name in saved.items()])
        )
    elif saved:
        click.echo("\n".join(map(printable, saved)))
    if problems:
        raise BatchworkError(printable("; ".join(problems)))


def _save(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise BatchworkError(printable(f"cannot save {path}: {error.strerror}")) from error
