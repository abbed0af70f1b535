"""Applies the revisions and then sql/, in one transaction under one lock."""

from alembic import context
from alembic.util import CommandError
from sqlalchemy import NullPool, create_engine

from batchwork import database, install
from batchwork.errors import BatchworkError


def chosen_database() -> str:
    config = context.config
    if "conninfo" in config.attributes:
        return str(config.attributes["conninfo"])
    url = context.get_x_argument(as_dictionary=True).get("db")
    return database.locate(url or config.get_main_option("sqlalchemy.url"))


def migrate(conninfo: str) -> None:
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: database.connect(conninfo, autocommit=False),
        poolclass=NullPool,
        isolation_level="READ COMMITTED",
    )
    with engine.begin() as connection:
        context.configure(connection=connection, version_table_schema="batchwork_private")
        with context.begin_transaction():
            if context.get_context().opts.get("dont_mutate"):  # `alembic current`
                context.run_migrations()
                return
            install.prepare(connection)
            context.run_migrations()
            if context.get_context().get_current_revision() == context.get_head_revision():
                install.apply_logic(connection)


try:
    if context.is_offline_mode():
        raise BatchworkError("--sql is not supported: the install must read the database")
    migrate(chosen_database())
except BatchworkError as error:
    raise CommandError(str(error)) from error  # which Alembic prints without a traceback
