"""Commands that set a database up, and reach it by hand."""

import os
import shutil

import click
from psycopg import pq
from psycopg.conninfo import make_conninfo

from batchwork import __version__, database, embedded
from batchwork.cli.options import db_option


@click.command()
@db_option
def install(db: str | None) -> None:
    """Create or upgrade the schema."""
    from batchwork.install import install as install_schema  # Alembic is slow to import

    install_schema(database.locate(db, create=True))
    click.echo(f"Batchwork {__version__} is installed.")


@click.command()
def stop() -> None:
    """Stop the embedded database. Its data stays."""
    click.echo(f"The embedded database {'has stopped' if embedded.stop() else 'is not running'}.")


@click.command(context_settings={"ignore_unknown_options": True})
@db_option
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def psql(db: str | None, args: tuple[str, ...]) -> None:
    """Open psql on the database. ARGS are psql's own."""
    variables, options = _psql_settings(database.locate(db))
    is_embedded = database.named(db) is None
    program = (not is_embedded and shutil.which("psql")) or str(embedded.bin_folder() / "psql")
    defaults = {"PGCONNECT_TIMEOUT": str(database.CONNECT_TIMEOUT_SECONDS)}
    os.execve(program, [program, *options, *args], defaults | os.environ | variables)


def _psql_settings(conninfo: str) -> tuple[dict[str, str], list[str]]:
    """The environment variables and the arguments that lead psql to `conninfo`.

    Variables keep the password out of the process list, and yield to the user's own -U or -d.
    """
    given = {
        option.keyword.decode(): (option, option.val.decode())
        for option in pq.Conninfo.parse(conninfo.encode())
        if option.val is not None
    }
    variables = {option.envvar.decode(): value for option, value in given.values() if option.envvar}
    # A service outranks variables, so then the settings that override it must be arguments.
    has_service = "service" in given or "PGSERVICE" in os.environ
    arguments = {
        keyword: value
        for keyword, (option, value) in given.items()
        if not option.dispchar and (has_service or not option.envvar)  # libpq marks its secrets
    }
    return variables, [f"--dbname={make_conninfo('', **arguments)}"] if arguments else []
