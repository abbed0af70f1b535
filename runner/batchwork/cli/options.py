"""Options that several commands share."""

import click

from batchwork import database, schema

db_option = click.option(
    "--db",
    metavar="URL",
    default=lambda: click.get_current_context().obj,
    help="The database. Default: BATCHWORK_DB, else the PG* variables, else the embedded one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


run_ids = click.IntRange(1, 2**63 - 1)
run_ids.name = "run id"
run_argument = click.argument("run_id", metavar="RUN", type=run_ids)


def open_database(db: str | None) -> database.Connection:
    """Connects to the chosen database, which must hold this version's schema."""
    connection = database.connect(database.locate(db))
    schema.require_current(connection)
    return connection
