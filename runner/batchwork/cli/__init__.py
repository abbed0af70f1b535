"""The `batchwork` command. Each subcommand's module loads only when it is called."""

import pkgutil
from typing import Any

import click
import psycopg

from batchwork import __version__
from batchwork.cli.render.text import printable
from batchwork.errors import BatchworkError, describe

COMMANDS = {
    "demo": "demo:demo",
    "install": "setup:install",
    "run": "run:run",
    "submit": "submit:submit",
    "status": "status:status",
    "log": "log:log",
    "show": "show:show",
    "rejects": "rejects:rejects",
    "errors": "status:errors",
    "tree": "browse:tree",
    "schedules": "browse:schedules",
    "cancel": "steer:cancel",
    "resume": "steer:resume",
    "clear": "steer:clear",
    "restart": "steer:restart",
    "report": "report:report",
    "validate": "definitions:validate",
    "test": "definitions:test",
    "dump": "definitions:dump",
    "holidays": "holidays:holidays",
    "import-cron": "import_cron:import_cron",
    "psql": "setup:psql",
    "stop": "setup:stop",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"{__name__}.commands.{COMMANDS[cmd_name]}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BatchworkError, psycopg.Error) as error:
            raise click.ClickException(printable(describe(error))) from error


@click.group(cls=LazyGroup)
@click.version_option(__version__)
@click.option("--db", metavar="URL", help="The database; also accepted after the command.")
@click.pass_context
def main(ctx: click.Context, db: str | None) -> None:
    """Schedule and run batch work inside PostgreSQL."""
    ctx.obj = db
