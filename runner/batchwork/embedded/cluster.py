"""A PostgreSQL server in a private folder, which holds its data, its log and its socket.

One lock on that folder settles every race. Whoever takes it may create and start the server, and
initdb and the server inherit it. So it is free exactly when none of their processes is alive,
however they ended.
"""

import contextlib
import fcntl
import hashlib
import os
import pwd
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from psycopg import pq
from psycopg.conninfo import make_conninfo

from batchwork.errors import BatchworkError

# PostgreSQL refuses to run as root. Root's server takes an id from a range that Linux
# distributions give to no account: processes that shared it, as they share `nobody`, could get in.
SERVER_ID = 65529
PATIENCE_SECONDS = 300
LONGEST_SOCKET_PATH = 103
# Relative to the data folder, so that it is short wherever that is.
SOCKET_FOLDER = ".."
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


@dataclass
class Cluster:
    folder: Path
    port: int = 5432

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def socket(self) -> Path:
        return self.folder / f".s.PGSQL.{self.port}"

    def version(self) -> int | None:
        """The major version that made the data, or None if there is none yet."""
        file = self.data / "PG_VERSION"
        return int(file.read_text()) if file.exists() else None

    def conninfo(self) -> str:
        host = self.folder
        # libpq takes a comma for a list of hosts.
        if len(bytes(self.socket)) > LONGEST_SOCKET_PATH or "," in str(host):
            host = _short_link(host)
        return make_conninfo(host=str(host), port=self.port, user="postgres", dbname="postgres")

    def is_ready(self) -> bool:
        return self._ping() == pq.Ping.OK

    def start(self, programs: Path) -> None:
        """Returns once the server accepts connections, having created it if need be."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with self._open() as handle:
            for _ in self._attempts("start"):
                state = self._ping()
                if state == pq.Ping.OK:
                    return
                if state != pq.Ping.REJECT and _try_lock(handle):
                    if self.version() is None:
                        self._create(programs, handle)
                    self._launch(programs, handle)
                    return

    def create(self, programs: Path) -> None:
        """Makes the data folder alone, for a caller that configures it before the first start."""
        self.folder.mkdir(mode=0o700)
        with self._open() as handle:
            self._create(programs, handle)

    def stop(self, how: signal.Signals = signal.SIGINT) -> bool:
        """Waits until the server's last process has ended. False if none was running."""
        if not self.folder.exists():
            return False
        was_running = False
        with self._open() as handle:
            for _ in self._attempts("stop"):
                if _try_lock(handle):
                    break
                was_running = True
                if lines := self._pid_file():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(abs(int(lines[0])), how)
        return was_running

    def _create(self, programs: Path, handle: int) -> None:
        draft = self.folder / "unfinished"
        shutil.rmtree(draft, ignore_errors=True)
        # initdb, unlike the server, insists on a user who has an account.
        user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        if user is not None:
            _hand_over(self.folder, user)
        options = ["--username=postgres", "--auth-local=trust", "--auth-host=reject"]
        options += ["--encoding=UTF8", f"--locale={LOCALE}"]
        self._run([programs / "initdb", *options], draft, handle, user)
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write("listen_addresses = ''\nunix_socket_permissions = 0700\n")
        if user is not None:
            _hand_over(self.folder, SERVER_ID)
        draft.rename(self.data)

    def _launch(self, programs: Path, handle: int) -> None:
        user = None
        if os.geteuid() == 0:
            if self.folder.stat().st_uid == 0:  # root copied it here
                _hand_over(self.folder, SERVER_ID)
            user = self.folder.stat().st_uid  # under sudo, a user's database stays theirs
        # A killed server leaves its pid behind, and PostgreSQL would not start if that number
        # had been reused. A server started by hand holds no lock, but names another socket.
        if self._pid_file()[4:5] == [SOCKET_FOLDER]:
            (self.data / "postmaster.pid").unlink()
            Path(f"{self.socket}.lock").unlink(missing_ok=True)
        options = [f"--options=-k {SOCKET_FOLDER} -p {self.port}", f"--timeout={PATIENCE_SECONDS}"]
        self._run([programs / "pg_ctl", "start", "--silent", *options], self.data, handle, user)

    def _run(self, command: list[Path | str], data: Path, handle: int, user: int | None) -> None:
        if user is not None and sys.platform == "linux":
            # The open folder lets the server past parents that only root may enter.
            data = Path(f"/proc/self/fd/{handle}", data.name)
        environment = {name: os.environ[name] for name in ("PATH", "TZ") if name in os.environ}
        with self.log.open("a+", errors="replace") as log:
            start = log.tell()
            status = subprocess.call(
                command,
                env=environment | {"PGDATA": str(data)},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[handle],
                user=user,
                group=None if user is None else self.folder.stat().st_gid,
                extra_groups=None if user is None else [],
            )
            if status != 0:
                log.seek(start)
                raise BatchworkError(
                    f"the embedded database did not start: {log.read()[-1000:]} (see {self.log})"
                )

    def _ping(self) -> int:
        return pq.PGconn.ping(make_conninfo(self.conninfo(), connect_timeout=5).encode())

    def _pid_file(self) -> list[str]:
        try:
            return (self.data / "postmaster.pid").read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        handle = os.open(self.folder, os.O_RDONLY)
        try:
            yield handle
        finally:
            os.close(handle)

    def _attempts(self, verb: str) -> Iterator[None]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(0.05)
        raise BatchworkError(
            f"the embedded database did not {verb} within {PATIENCE_SECONDS} s (see {self.log})"
        )


def _hand_over(folder: Path, user: int) -> None:
    """Gives a tree to `user`. Its top comes last, and so tells whether that was finished."""
    for path in [*folder.rglob("*"), folder]:
        os.chown(path, user, user, follow_symlinks=False)


def _try_lock(handle: int) -> bool:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _short_link(folder: Path) -> Path:
    links = Path(f"/tmp/batchwork-{os.geteuid()}")
    links.mkdir(mode=0o700, exist_ok=True)
    found = links.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise BatchworkError(
            f"{links} is not a private folder of yours: remove it, or choose a BATCHWORK_HOME "
            "that is shorter and has no comma"
        )
    link = links / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    return link
