"""The database that Batchwork keeps for itself when no other is named."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from batchwork.embedded import programs
from batchwork.embedded.cluster import Cluster
from batchwork.errors import BatchworkError

DEFAULT_VERSION = 18


def home() -> Path:
    folder = os.environ.get("BATCHWORK_HOME") or platformdirs.user_data_dir("batchwork")
    return Path(folder).expanduser().resolve()


def cluster() -> Cluster:
    return Cluster(home() / "server")


@contextlib.contextmanager
def _explain_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BatchworkError(
            f"cannot use the embedded database in {home()}: {error} (BATCHWORK_HOME moves it)"
        ) from error


@_explain_os_errors()
def bin_folder() -> Path:
    """PostgreSQL's programs, in the major version that made the embedded database."""
    return programs.fetch(cluster().version() or DEFAULT_VERSION, home())


@_explain_os_errors()
def start(*, create: bool) -> str:
    """Starts the embedded database unless it is running, and returns its connection string."""
    server = cluster()
    if not create and server.version() is None:
        raise BatchworkError(
            f"no database is named, and there is no embedded one in {home()}: name one with --db, "
            "BATCHWORK_DB or the PG* variables, or create the embedded one with `batchwork install`"
        )
    if not server.is_ready():
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        server.start(bin_folder())
    return server.conninfo()


@_explain_os_errors()
def stop() -> bool:
    """Stops the embedded database. False if it was not running."""
    return cluster().stop()
