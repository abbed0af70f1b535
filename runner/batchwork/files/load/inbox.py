"""Files that wait to be loaded: finding them, and telling when they have stopped changing."""

import hashlib
import os
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside
from batchwork.files.read.grid import BadFileError

BATCH_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9]+")
UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")


def printable(name: str) -> str:
    """A name whose bytes are not UTF-8 still has to be stored and shown."""
    return os.fsencode(name).decode(errors="backslashreplace")


def version_of(path: Path) -> str | None:
    """Changes whenever the file does. None once it is gone."""
    try:
        status = path.stat() if path.exists() else path.lstat()
    except FileNotFoundError:
        return None
    return f"{status.st_size} bytes at {status.st_mtime_ns}"


def is_waiting(path: Path) -> bool:
    name = path.name.casefold()
    left_alone = name.startswith((".", "~$")) or name.endswith(UNFINISHED)
    return not left_alone and name not in ("thumbs.db", "desktop.ini") and path.is_file()


@dataclass
class File:
    root: Path
    path: Path
    version: str | None = None
    sha256: str | None = None
    _seen_at: float = 0

    def __post_init__(self) -> None:
        self.name = printable(self.path.name)
        self.folder = printable(str(self.path.parent.relative_to(self.root)))
        self._look()

    @property
    def order(self) -> tuple[str, str, str]:
        return self.folder.casefold(), self.name.casefold(), self.name

    @property
    def has_changed(self) -> bool:
        return version_of(self.path) != self.version

    def settle(self, seconds: float) -> bool:
        """Waits until the file has been still for that long. False if it went away."""
        self.sha256 = None
        while True:
            if self.has_changed:
                self._look()
            try:
                age = max(time.monotonic() - self._seen_at, self._age())
            except FileNotFoundError:
                return False
            if age >= seconds and not self.has_changed:
                return True
            time.sleep(min(max(seconds - age, 0), 1))

    def open(self) -> Path:
        """Where to read it. Notes what it holds."""
        try:
            path = inside(self.root, str(self.path))
        except BatchworkError as error:
            raise BadFileError("it is a link that leads outside the --files folder") from error
        try:
            with path.open("rb") as stream:
                self.sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        except PermissionError as error:
            raise BadFileError("the runner has no permission to read it") from error
        return path

    def _look(self) -> None:
        self.version = version_of(self.path)
        self._seen_at = time.monotonic()

    def _age(self) -> float:
        # By the file server's clock, which need not agree with this host's. This also proves,
        # before anything is loaded, that files can be moved out of the folder.
        with tempfile.TemporaryFile(prefix=".", dir=self.path.parent) as probe:
            return os.fstat(probe.fileno()).st_mtime - self.path.stat().st_mtime
