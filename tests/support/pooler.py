"""Poolers in front of one database."""

import contextlib
import os
import pwd
import select
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from psycopg import pq

from support.database import wait_for
from support.server import free_port


@contextlib.contextmanager
def pgbouncer(db, mode, roles):
    """Debian's. Yields its port. Each role's password is its name."""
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


@contextlib.contextmanager
def tenant_router(db, suffix):
    """Yields the port of a proxy that admits only users named ROLE + `suffix`, without TLS."""
    server, ending = db.connection.info, f"{suffix}\0".encode()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            client = self.request
            size = int.from_bytes(client.recv(4, socket.MSG_WAITALL))
            startup = client.recv(size - 4, socket.MSG_WAITALL)
            if ending not in startup:
                return
            startup = startup.replace(ending, b"\0")
            with (
                socket.create_connection((server.host, server.port)) as backend,
                contextlib.suppress(OSError),
            ):
                backend.sendall((len(startup) + 4).to_bytes(4) + startup)
                while True:
                    for source in select.select([client, backend], [], [])[0]:
                        if not (data := source.recv(65536)):
                            return
                        (backend if source is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as router:
        router.daemon_threads = True
        threading.Thread(target=router.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield router.server_address[1]
        finally:
            router.shutdown()
