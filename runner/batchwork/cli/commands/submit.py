"""`batchwork submit`."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import click

from batchwork.cli.options import db_option, json_option, open_database
from batchwork.database import Connection

# A value typed as text is stored as job_parameters would store it.
PARAMS = """
    select %(json)s::jsonb || coalesce(jsonb_object_agg(
        given.key, batchwork_private.parameter_value(given.value, declared.type)), '{}')
    from jsonb_each_text(%(texts)s) given
    left join batchwork.process_parameters declared
        on declared.path = %(path)s and declared.name = given.key
"""


def _split_pairs(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = value
    return values


def _check_object(_: click.Context, __: click.Parameter, text: str) -> str:
    try:
        if isinstance(json.loads(text), dict):
            return text
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from error
    raise click.BadParameter("it must be a JSON object")


def parameter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    texts = click.option(
        "-p",
        "--param",
        "texts",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_split_pairs,
        help="A parameter. It is text unless the process declares its type. Repeatable.",
    )
    typed = click.option(
        "--params", default="{}", metavar="JSON", callback=_check_object, help="Parameters as JSON."
    )
    return texts(typed(command))


@contextlib.contextmanager
def started_run(
    db: Connection, function: str, path: str, texts: dict[str, str], params: str, as_json: bool
) -> Iterator[int]:
    """Calls `submit` or `test_run`. Prints the run's id at once, or the run as JSON afterwards."""
    given = {"path": path, "json": params, "texts": json.dumps(texts)}
    query = f"select batchwork.{function}(%(path)s, ({PARAMS}))"
    run_id: int = db.execute(query, given).fetchall()[0][0]
    if not as_json:
        click.echo(run_id)
    try:
        yield run_id
    finally:
        if as_json:
            from batchwork.cli.commands.show import run_as_json

            click.echo(run_as_json(db, run_id))


def wait_for(db: Connection, run_id: int) -> None:
    """Exits with 1 if the run ends in an error or is canceled."""
    from batchwork.cli.render.progress import follow, summary  # rich is slow to import

    run = follow(db, run_id)
    click.echo(summary(run), err=True)
    if run.result == "error" or run.status == "canceled":
        raise SystemExit(1)


@click.command()
@db_option
@click.argument("path")
@parameter_options
@click.option("--wait", is_flag=True, help="Show progress until the run ends; exit 1 on an error.")
@json_option
def submit(
    db: str | None, path: str, texts: dict[str, str], params: str, wait: bool, as_json: bool
) -> None:
    """Run a process now. Prints the run's id."""
    with (
        open_database(db) as connection,
        started_run(connection, "submit", path, texts, params, as_json) as run_id,
    ):
        if wait:
            wait_for(connection, run_id)
