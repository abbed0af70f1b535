"""`batchwork validate`, `test` and `dump`."""

import json

import click

from batchwork.cli.commands.submit import parameter_options, started_run, wait_for
from batchwork.cli.options import db_option, json_option, open_database
from batchwork.cli.render.text import printable

STEPS = """
    select path, coalesce(result, status), items_total, items_done, items_failed, message
    from batchwork.step_log where run_id = %s and step_no > 0 order by step_no
"""


@click.command()
@db_option
@click.argument("path")
@json_option
def validate(db: str | None, path: str, as_json: bool) -> None:
    """List what would stop a process from running. Exits 1 if there is any."""
    with open_database(db) as connection:
        problems = connection.execute("select * from batchwork.validate(%s)", [path]).fetchall()
    if as_json:
        click.echo(json.dumps([{"path": where, "problem": what} for where, what in problems]))
    else:
        lines = [printable(f"{where}: {what}") for where, what in problems]
        click.echo("\n".join(lines) or "No problems found.")
    if problems:
        raise SystemExit(1)


@click.command()
@db_option
@click.argument("path")
@parameter_options
@click.option("--wait/--no-wait", default=True, help="Wait for the result (the default).")
@json_option
def test(
    db: str | None, path: str, texts: dict[str, str], params: str, wait: bool, as_json: bool
) -> None:
    """Try a process on a runner, and roll its work back. Exits 1 on an error."""
    with (
        open_database(db) as connection,
        started_run(connection, "test_run", path, texts, params, as_json) as run_id,
    ):
        if not wait:
            return
        try:
            wait_for(connection, run_id)
        finally:
            for step, verdict, total, done, failed, message in connection.execute(STEPS, [run_id]):
                counts = f", {done:,} of {total:,} done, {failed:,} rejected" if total else ""
                reason = f" ({message})" if message else ""
                click.echo(printable(f"  {step}: {verdict}{counts}{reason}"), err=True)


@click.command()
@db_option
@click.argument("path")
@click.option("--jobs", is_flag=True, help="With the recurring jobs.")
@click.option("--permissions", is_flag=True, help="With the permits and exclusions.")
def dump(db: str | None, path: str, jobs: bool, permissions: bool) -> None:
    """Print a subtree as SQL that can be applied again and again. '' is the whole tree."""
    with open_database(db) as connection:
        (text,) = connection.execute(
            "select batchwork.dump(%s, %s, %s)", [path, jobs, permissions]
        ).fetchall()[0]
    click.echo(text.encode(), nl=False)
