"""Debian's PgBouncer, in front of one database."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from psycopg import pq

from support.database import wait_for
from support.server import free_port


@contextlib.contextmanager
def pgbouncer(db, mode, roles):
    """Yields its port. Each role's password is its name."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("needs PgBouncer: apt-get install pgbouncer")
    port, server = free_port(), db.connection.info
    with tempfile.TemporaryDirectory(prefix="batchwork-pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text("".join(f'"{role}" "{role}"\n' for role in roles))
        (folder / "ini").write_text(
            f"[databases]\n{db.name} = host={server.host} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"pool_mode = {mode}\nauth_type = scram-sha-256\nauth_file = {folder}/users\n"
        )
        user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None  # it refuses root
        with subprocess.Popen([program, "--quiet", folder / "ini"], user=user) as process:
            try:
                address = f"host=127.0.0.1 port={port}".encode()
                wait_for(lambda: pq.PGconn.ping(address) != pq.Ping.NO_RESPONSE)
                yield port
            finally:
                process.terminate()
