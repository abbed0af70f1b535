"""Fetching conda-forge's build of PostgreSQL."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from batchwork.errors import BatchworkError, describe

# Root's server runs as another user, who cannot reach programs kept in root's own folders.
ROOTS_FOLDER = Path("/var/cache/batchwork")


def fetch(version: int, folder: Path) -> Path:
    """The bin folder of a major version, which is downloaded into `folder` the first time."""
    prefix = ((ROOTS_FOLDER if os.geteuid() == 0 else folder) / f"postgresql-{version}").resolve()
    if set(str(prefix)) & set('$`"'):  # initdb and pg_ctl pass their own path through a shell
        raise BatchworkError(
            f'PostgreSQL cannot run from {prefix}: choose a BATCHWORK_HOME without $, ` or "'
        )
    if not _is_complete(prefix):
        umask = os.umask(0o022)
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with prefix.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _is_complete(prefix):
                    _replace(prefix, version)
        finally:
            os.umask(umask)
    return prefix / "bin"


def _is_complete(prefix: Path) -> bool:
    # The programs have their own path built in, so a folder that was moved is fetched again.
    marker = prefix / "complete"
    return marker.exists() and marker.read_bytes() == bytes(prefix)


def _replace(prefix: Path, version: int) -> None:
    print(f"Fetching PostgreSQL {version} from conda-forge into {prefix}", file=sys.stderr)
    downloads = prefix.with_suffix(".downloads")
    for leftover in prefix, downloads:
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        _download(version, prefix, downloads)
    except Exception as error:  # rattler's exceptions share no narrower base
        raise BatchworkError(
            f"cannot fetch PostgreSQL {version} from conda-forge: {describe(error)} "
            "(try again, or name a database of your own with --db)"
        ) from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
    (prefix / "complete").write_bytes(bytes(prefix))


def _download(version: int, prefix: Path, downloads: Path) -> None:
    import asyncio

    import rattler

    packages = asyncio.run(
        rattler.solve(
            ["conda-forge"],
            [f"postgresql {version}.*"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    )
    asyncio.run(rattler.install(packages, prefix, downloads, show_progress=sys.stderr.isatty()))
