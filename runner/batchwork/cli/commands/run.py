"""`batchwork run`."""

import contextlib
import logging
import os
from pathlib import Path

import click
import psycopg

from batchwork import database, passwords
from batchwork.cli import runner_log
from batchwork.cli.credential_options import named_values
from batchwork.cli.options import db_option
from batchwork.errors import BatchworkError, describe
from batchwork.resources import Resources


@click.command()
@db_option
@click.option(
    "--password-command",
    metavar="COMMAND",
    help=f"Prints the password of role $PGUSER, at each login. Or set {passwords.VARIABLE}.",
)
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
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="Serve Prometheus metrics.",
)
@click.option(
    "--metrics-host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="Where to serve them. They have no password.",
)
@click.option(
    "--log-format",
    type=click.Choice(["plain", "json"]),
    default="plain",
    help="Of the log on stderr.",
)
def run(
    db: str | None,
    password_command: str | None,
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
    metrics_port: int | None,
    metrics_host: str,
    log_format: str,
) -> None:
    """Fire due jobs and run them, until stopped."""
    from batchwork.settings import RunnerSettings
    from batchwork.supervisor.loop import Supervisor

    if password_command:
        os.environ[passwords.VARIABLE] = password_command
    resources = Resources(files, allow_commands, smtp, channels, sources, secrets)
    runner_log.configure(resources, as_json=log_format == "json")
    settings = RunnerSettings(
        conninfo=database.locate(db),
        workers=workers,
        queues=queues,
        modules=modules,
        interval_ms=interval,
        grace_seconds=grace,
        drain=drain,
        resources=resources,
    )
    try:
        with contextlib.ExitStack() as stack:
            if metrics_port is not None:
                from batchwork.supervisor import metrics  # an extra

                stack.enter_context(metrics.serving(settings.conninfo, metrics_host, metrics_port))
            Supervisor(settings).run()
    except (BatchworkError, psycopg.Error) as error:
        if log_format == "plain":
            raise BatchworkError(runner_log.without_secrets(describe(error), resources)) from error
        logging.getLogger("batchwork").error("%s", describe(error))
        raise SystemExit(1) from error
