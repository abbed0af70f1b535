"""Commands that act on runs and runners."""

import json
import sys
from typing import Any

import click

from batchwork.cli.commands.submit import wait_for
from batchwork.cli.options import db_option, json_option, open_database, run_argument, run_ids
from batchwork.database import Connection

yes_option = click.option("--yes", "-y", is_flag=True, help="On a terminal, do not ask first.")


def _call(db: Connection, function: str, *args: int | None) -> Any:
    query = f"select batchwork.{function}({', '.join(['%s::bigint'] * len(args))})"
    return db.execute(query, args).fetchall()[0][0]


def _ask(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        click.confirm(question, abort=True, err=True)


def _runs(count: int) -> str:
    return f"{count:,} run" + "s" * (count != 1)


@click.command()
@db_option
@run_argument
@json_option
def cancel(db: str | None, run_id: int, as_json: bool) -> None:
    """Stop a pending or running run. Finished work stays."""
    with open_database(db) as connection:
        _call(connection, "cancel", run_id)
    click.echo(json.dumps({"canceled": run_id}) if as_json else f"Canceled run {run_id}.")


@click.command()
@db_option
@run_argument
@click.option("--wait", is_flag=True, help="Show progress until the run ends; exit 1 on an error.")
@json_option
def resume(db: str | None, run_id: int, wait: bool, as_json: bool) -> None:
    """Do what an ended run left undone. Prints the new run's id."""
    with open_database(db) as connection:
        new_id = _call(connection, "resume", run_id)
        click.echo(json.dumps({"run_id": new_id, "resumed_from": run_id}) if as_json else new_id)
        if wait:
            wait_for(connection, new_id)


@click.command()
@db_option
@click.argument("run_id", metavar="[RUN]", type=run_ids, required=False)
@yes_option
@json_option
def clear(db: str | None, run_id: int | None, yes: bool, as_json: bool) -> None:
    """Remove one ended run from the log, or all of them.

    Only an administrator removes a run that is within its process's own keep_history.
    """
    with open_database(db) as connection:
        if run_id is None:
            _ask("Remove every ended run that you may clear, with its rejects and reports?", yes)
        count = _call(connection, "clear_finished", run_id)
    click.echo(json.dumps({"cleared": count}) if as_json else f"Cleared {_runs(count)}.")


@click.command()
@db_option
@yes_option
@json_option
def restart(db: str | None, yes: bool, as_json: bool) -> None:
    """Cancel what is running, and restart all workers.

    Pending runs stay, and then go on. For administrators.
    """
    with open_database(db) as connection:
        _ask("Cancel every running run, and restart all workers?", yes)
        count = _call(connection, "restart_services")
        ((runners,),) = connection.execute("select count(*) from batchwork.runners")
    outlook = (
        "Workers are restarting." if runners else "No runner is up: start one with batchwork run."
    )
    click.echo(
        json.dumps({"canceled": count, "runners": runners})
        if as_json
        else f"Canceled {_runs(count)}. {outlook}"
    )
