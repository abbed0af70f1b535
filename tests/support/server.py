"""The PostgreSQL servers that tests run on."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import psycopg

from batchwork.embedded import DEFAULT_VERSION, programs
from batchwork.embedded.cluster import Cluster
from support.database import wait_for

VERSION = int(os.environ.get("BATCHWORK_TEST_POSTGRES") or DEFAULT_VERSION)
DOWNLOADS = platformdirs.user_cache_path("batchwork-tests")
DEBIAN_BIN = Path("/usr/lib/postgresql/15/bin")  # has Debian's extensions, such as pg_cron
MAX_CONNECTIONS = 300


@contextlib.contextmanager
def postgres_server(**settings):
    """A superuser's URL. `settings` apply only to a throwaway server."""
    if url := os.environ.get("BATCHWORK_TEST_DB"):
        yield url
    elif docker_answers():
        from testcontainers.postgres import PostgresContainer

        container = PostgresContainer(f"postgres:{VERSION}", driver=None)
        with container.with_command(f"-c max_connections={MAX_CONNECTIONS}"):
            yield container.get_connection_url()
    else:
        with throwaway_server(**settings) as server:
            yield server.url


def docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


def bin_folder(conninfo=None):
    """PostgreSQL's programs, in the version of that server or else of the throwaway ones."""
    if conninfo is None:
        return programs.fetch(VERSION, DOWNLOADS)
    with psycopg.connect(conninfo) as connection:
        return programs.fetch(connection.info.server_version // 10_000, DOWNLOADS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A server on a loopback port. Its superuser needs the password in `url`; other roles none."""

    def __init__(self, folder, bin, password):
        self.bin = bin
        self.port = free_port()
        self.cluster = Cluster(folder / "server", self.port)
        self.password = password
        self.url = f"postgresql://postgres:{password}@127.0.0.1:{self.port}/postgres"

    def start(self):
        self.cluster.start(self.bin)

    def stop(self):
        self.cluster.stop()

    def crash(self):
        """Ends every process with no checkpoint, so that the next start must recover."""
        self.cluster.stop(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def configure(self, **settings):
        """Changes settings, as of the next start."""
        with (self.cluster.data / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def authenticate(self, method):
        """Sets how ordinary roles log in over TCP, such as scram-sha-256, as of the next start."""
        (self.cluster.data / "pg_hba.conf").write_text(
            "local all all trust\n"
            "host all,replication postgres 127.0.0.1/32 scram-sha-256\n"
            f"host all all 127.0.0.1/32 {method}\n"
        )

    @contextlib.contextmanager
    def standby(self):
        """A streaming replica."""
        with _unstarted_server(self.bin, self.password) as standby:
            standby.cluster.folder.mkdir(mode=0o700)
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            subprocess.run(
                [self.bin / "pg_basebackup", "-d", self.url, "-D", standby.cluster.data, *options],
                check=True,
            )
            standby.start()
            yield standby

    def wait_for_standby(self):
        """Makes the standby synchronous."""
        with psycopg.connect(self.url, autocommit=True) as superuser:
            superuser.execute("alter system set synchronous_standby_names = '*'")
            superuser.execute("select pg_reload_conf()")
            query = "select from pg_stat_replication where sync_state = 'sync'"
            wait_for(lambda: superuser.execute(query).rowcount)

    def promote(self):
        with psycopg.connect(self.url, autocommit=True) as superuser:
            superuser.execute("select pg_promote()")


@contextlib.contextmanager
def throwaway_server(bin=None, **settings):
    """A running `Server`, which is deleted afterwards."""
    with _unstarted_server(bin or bin_folder(), secrets.token_hex(8)) as server:
        server.cluster.create(server.bin)
        server.configure(listen_addresses="127.0.0.1", max_connections=MAX_CONNECTIONS)
        server.configure(timezone="UTC")
        server.configure(**settings)
        server.authenticate("trust")
        server.start()
        with psycopg.connect(server.cluster.conninfo()) as connection:
            connection.execute(f"alter role postgres password '{server.password}'")
        yield server


@contextlib.contextmanager
def _unstarted_server(bin, password):
    with tempfile.TemporaryDirectory(prefix="batchwork-test-") as folder:
        server = Server(Path(folder), bin, password)
        try:
            yield server
        finally:
            server.crash()
