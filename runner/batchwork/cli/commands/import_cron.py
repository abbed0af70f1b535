"""Moving jobs over from pg_cron."""

from collections import Counter

import click

from batchwork.cli import reading
from batchwork.cli.options import db_option, json_option, open_database
from batchwork.cli.render.tables import Column, table, terminal
from batchwork.cli.render.text import printable

IMPORT = "select * from batchwork.import_cron(%(dry_run)s, %(time_zone)s)"


@click.command("import-cron")
@click.option("--dry-run", is_flag=True, help="List what would happen, and change nothing.")
@click.option("--time-zone", metavar="ZONE", help="The jobs' time zone. Default: pg_cron's.")
@json_option
@db_option
def import_cron(dry_run: bool, time_zone: str | None, as_json: bool, db: str | None) -> None:
    """Move pg_cron's jobs over, and switch them off there."""
    params = {"dry_run": dry_run, "time_zone": time_zone}
    with open_database(db) as connection:
        connection.add_notice_handler(
            lambda notice: click.echo(printable(notice.message_primary), err=True)
        )
        if as_json:
            click.echo(reading.json_text(connection, reading.json_array(IMPORT), params))
            return
        jobs = reading.fetch(connection, IMPORT, params)
    if not jobs:
        click.echo("pg_cron has no jobs to move.")
        return

    columns = [
        Column("JOB", lambda job: job.cron_id, right=True),
        Column("NAME", lambda job: job.name or job.cron_name, shrinks=True),
        Column("OWNER", lambda job: job.owner, spare=1),
        Column("REPEAT", lambda job: job.repeat or job.schedule, shrinks=True),
        Column("OUTCOME", lambda job: job.outcome),
    ]
    console = terminal()
    console.print(table(console, jobs, columns, note=Column("NOTE", lambda job: job.note)))
    counts = Counter(job.outcome for job in jobs)
    totals = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    if dry_run:
        click.echo(f"Dry run, so nothing has changed. It would be: {totals}.")
    elif counts["moved"]:
        click.echo(f"{totals}. Moved jobs need `batchwork run`, able to log in as each owner.")
    else:
        click.echo(f"{totals}.")
