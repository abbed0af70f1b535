"""Every test gets its own database, copied from one that an ordinary role installed."""

import secrets

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from support.database import Database
from support.server import postgres_server


@pytest.fixture(scope="session")
def server():
    """A superuser's connection string."""
    with postgres_server() as conninfo:
        yield conninfo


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
