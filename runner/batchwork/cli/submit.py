"""`batchwork submit`."""

import json
from collections.abc import Callable
from typing import Any

import click

from batchwork.cli.options import db_option, open_database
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


def start_run(db: Connection, function: str, path: str, texts: dict[str, str], params: str) -> int:
    """Calls `submit` or `test_run`, and prints the run's id."""
    given = {"path": path, "json": params, "texts": json.dumps(texts)}
    query = f"select batchwork.{function}(%(path)s, ({PARAMS}))"
    run_id: int = db.execute(query, given).fetchall()[0][0]
    click.echo(run_id)
    return run_id


def wait_for(db: Connection, run_id: int) -> None:
    """Exits with 1 if the run ends in an error or is canceled."""
    from batchwork.cli.progress import follow, summary  # rich is slow to import

    run = follow(db, run_id)
    click.echo(summary(run), err=True)
    if run.result == "error" or run.status == "canceled":
        raise SystemExit(1)


@click.command()
@db_option
@click.argument("path")
@parameter_options
@click.option("--wait", is_flag=True, help="Show progress until the run ends; exit 1 on an error.")
def submit(db: str | None, path: str, texts: dict[str, str], params: str, wait: bool) -> None:
    """Run a process now. Prints the run's id."""
    with open_database(db) as connection:
        run_id = start_run(connection, "submit", path, texts, params)
        if wait:
            wait_for(connection, run_id)
