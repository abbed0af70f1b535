"""Applies the revisions and then sql/, in one transaction under one lock."""

from alembic import context
from sqlalchemy import NullPool, create_engine

from batchwork import database, install


def chosen_database() -> str:
    config = context.config
    if "conninfo" in config.attributes:
        return str(config.attributes["conninfo"])
    url = context.get_x_argument(as_dictionary=True).get("db")
    return database.locate(url or config.get_main_option("sqlalchemy.url"))


conninfo = chosen_database()
engine = create_engine(
    "postgresql+psycopg://",
    creator=lambda: database.connect(conninfo, autocommit=False),
    poolclass=NullPool,
    isolation_level="READ COMMITTED",
)
with engine.begin() as connection:
    context.configure(connection=connection, version_table_schema="batchwork_private")
    with context.begin_transaction():
        install.prepare(connection)
        context.run_migrations()
        if context.get_context().get_current_revision() == context.get_head_revision():
            install.apply_logic(connection)
