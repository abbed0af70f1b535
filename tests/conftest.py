"""Every test gets its own database, copied from one that an ordinary role installed."""

import os
import secrets

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from support.billing import make_marks
from support.database import Database
from support.outside import MailServer, web_server
from support.server import bin_folder, postgres_server, throwaway_server

# Tests start the command a thousand times, and each would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_xdist_auto_num_workers():
    """Tests spend about half of their time waiting."""
    return 2 * os.cpu_count()


@pytest.fixture(scope="session")
def server():
    """A superuser's connection string."""
    with postgres_server(fsync="off") as conninfo:
        yield conninfo


@pytest.fixture(scope="session")
def postgres_bin(server):
    """The folder with the psql, pg_dump and pg_restore of that server's version."""
    return bin_folder(server)


@pytest.fixture
def private_server():
    """A server that this test alone uses, and may stop, crash and configure."""
    with throwaway_server(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def superuser(server):
    with psycopg.connect(server, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="session")
def template(server, superuser):
    """The name of an installed database, and of the role without privileges that owns it."""
    name = f"bw_{secrets.token_hex(4)}"
    superuser.execute(f"create role {name} login password '{name}'")
    superuser.execute(f"create database {name} owner {name}")
    try:
        install(make_conninfo(server, dbname=name, user=name, password=name))
        yield name
    finally:
        superuser.execute(f"drop database {name} with (force)")
        superuser.execute(f"drop role {name}")


@pytest.fixture
def db(server, template, tmp_path):
    with Database(server, installer=template, template=template, folder=tmp_path) as database:
        yield database


@pytest.fixture
def empty_db(server, template, tmp_path):
    """A database without Batchwork."""
    with Database(server, installer=template, template="template1", folder=tmp_path) as database:
        yield database


@pytest.fixture
def private_db(private_server, tmp_path):
    """Like `db`, on `private_server`. It goes when the server does, whatever state that is in."""
    with psycopg.connect(private_server.url, autocommit=True) as superuser:
        superuser.execute("create role installer login password 'installer'")
    database = Database(private_server.url, "installer", "template1", tmp_path, drop=False)
    with database:
        install(database.url)
        yield database


@pytest.fixture
def smtp():
    server = MailServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture
def marked(db):
    """`db` with the table `marks`."""
    make_marks(db)
    return db
