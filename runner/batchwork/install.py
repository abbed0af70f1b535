"""Creating and upgrading the schema. migrations/env.py calls back into this module."""

import sqlalchemy
from alembic import command, op
from alembic.config import Config
from alembic.util import CommandError

from batchwork import __version__, schema
from batchwork.errors import BatchworkError

OLDEST_SERVER = 15
INSTALL_LOCK = 0x6261746368776F72


def install(conninfo: str) -> None:
    config = Config(attributes={"conninfo": conninfo})
    config.set_main_option("script_location", str(schema.ROOT / "migrations").replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except sqlalchemy.exc.DBAPIError as error:
        raise error.orig or error from None
    except CommandError as error:
        raise BatchworkError(str(error)) from error


def run_script(script: str, connection: sqlalchemy.Connection | None = None) -> None:
    """Runs SQL as written: no `%` or `:name` in it is taken for a placeholder."""
    (connection or op.get_bind()).exec_driver_sql(script, execution_options={"no_parameters": True})


def drop_logic() -> None:
    """For a revision that changes what the installed views and functions depend on."""
    run_script((schema.ROOT / "sql/00_base/00_drop_logic.sql").read_text(encoding="utf-8"))
    run_script("update batchwork_private.installation set digest = ''")


def prepare(connection: sqlalchemy.Connection) -> None:
    """Takes the install lock and makes the schema that holds Alembic's version table."""
    if (connection.dialect.server_version_info or (0,)) < (OLDEST_SERVER,):
        raise BatchworkError(f"Batchwork needs PostgreSQL {OLDEST_SERVER} or later")
    run_script(
        f"""
        select pg_catalog.pg_advisory_xact_lock({INSTALL_LOCK});
        set local search_path = pg_catalog, pg_temp;
        set local client_min_messages = warning;
        set local check_function_bodies = off;  -- within a folder, files are ordered by topic
        set local citus.enable_ddl_propagation = off;  -- Batchwork stays on the coordinator
        create schema if not exists batchwork_private;
        -- Whoever upgrades, every object belongs to the role that first installed.
        select set_config('role', pg_get_userbyid(nspowner), true)
        from pg_namespace where nspname = 'batchwork_private';
        create table if not exists batchwork_private.installation (
            version text not null,
            digest text not null
        );
        """,
        connection,
    )
    for (version,) in connection.exec_driver_sql(
        "select version from batchwork_private.installation"
    ):
        schema.refuse_newer(version)


def apply_logic(connection: sqlalchemy.Connection) -> None:
    """Replaces the functions, views, triggers and grants, unless they are current."""
    digest = schema.digest()
    installed = connection.exec_driver_sql("select digest from batchwork_private.installation")
    if installed.scalar() == digest:
        return
    for file in schema.logic_files():
        try:
            run_script(file.read_text(encoding="utf-8"), connection)
        except sqlalchemy.exc.DBAPIError as error:
            (error.orig or error).add_note(f"while applying {file}")
            raise
    run_script("delete from batchwork_private.installation", connection)
    connection.exec_driver_sql(
        "insert into batchwork_private.installation values (%s, %s)", (__version__, digest)
    )
