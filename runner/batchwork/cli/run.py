"""`batchwork run`."""

import logging
from pathlib import Path

import click

from batchwork import database
from batchwork.cli.options import db_option
from batchwork.cli.outside import named_values
from batchwork.tools import Tools


@click.command()
@db_option
@click.option(
    "--interval",
    type=click.IntRange(1, 86_400_000),
    metavar="MS",
    help="How often to poll. Default: settings.poll_interval.",
)
@click.option(
    "--workers", type=click.IntRange(1, 256), default=4, show_default=True, help="Steps at a time."
)
@click.option("--drain", is_flag=True, help="Exit once nothing is due or running.")
@click.option(
    "--import",
    "modules",
    multiple=True,
    metavar="MODULE",
    help="A module, or a .py file, with handlers. Repeatable.",
)
@click.option(
    "--queue",
    "queues",
    multiple=True,
    default=["default"],
    show_default=True,
    metavar="NAME",
    help="A queue to serve. Repeatable.",
)
@click.option(
    "--grace",
    type=click.FloatRange(0),
    default=30,
    show_default=True,
    metavar="S",
    help="How long work in hand may take after SIGTERM.",
)
@click.option(
    "--files",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The folder that file kinds read and write. Nothing outside it is touched.",
)
@click.option("--allow-commands", is_flag=True, help="Serve processes of kind command.")
@click.option(
    "--smtp",
    envvar="BATCHWORK_SMTP",
    metavar="URL",
    help="The mail server, as smtp://USER:PASSWORD@HOST:PORT?from=ADDRESS. Or set BATCHWORK_SMTP.",
)
@named_values("channel", "URL", "An Apprise URL that contacts can name.")
@named_values("source", "URL", "A SQLAlchemy URL that extracts can name.")
@named_values("secret", "VALUE", "What {secret.NAME} stands for in http and command options.")
def run(
    db: str | None,
    interval: int | None,
    workers: int,
    drain: bool,
    modules: tuple[str, ...],
    queues: tuple[str, ...],
    grace: float,
    files: Path | None,
    allow_commands: bool,
    smtp: str | None,
    channels: dict[str, str],
    sources: dict[str, str],
    secrets: dict[str, str],
) -> None:
    """Fire due jobs and run them, until stopped."""
    from batchwork.runtime.settings import RunnerSettings
    from batchwork.runtime.supervisor import Supervisor

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("batchwork").setLevel(logging.INFO)
    settings = RunnerSettings(
        conninfo=database.locate(db),
        workers=workers,
        queues=queues,
        modules=modules,
        interval_ms=interval,
        grace_seconds=grace,
        drain=drain,
        tools=Tools(files, allow_commands, smtp, channels, sources, secrets),
    )
    Supervisor(settings).run()
