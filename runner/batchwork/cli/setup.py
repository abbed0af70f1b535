"""Commands that set a database up."""

import click

from batchwork import __version__, database
from batchwork.cli.options import db_option


@click.command()
@db_option
def install(db: str | None) -> None:
    """Create or upgrade the schema."""
    from batchwork.install import install as install_schema  # Alembic is slow to import

    install_schema(database.locate(db, create=True))
    click.echo(f"Batchwork {__version__} is installed.")
