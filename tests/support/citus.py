"""A database on every node of the Citus cluster that BATCHWORK_TEST_CITUS names."""

import contextlib
import os
import secrets

import psycopg
from psycopg.conninfo import make_conninfo

from support.database import Database, wait_for

COORDINATOR = os.environ.get("BATCHWORK_TEST_CITUS")  # a superuser's URL


def run_at(url, query, *args):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, args or None)
        return cursor.fetchall() if cursor.description else None


@contextlib.contextmanager
def citus_database(folder):
    """An ordinary role's. `nodes` are a superuser's URLs for it, the coordinator's first."""
    places = run_at(COORDINATOR, "select nodename, nodeport from pg_dist_node order by groupid")
    servers = [make_conninfo(COORDINATOR, host=host, port=port) for host, port in places]
    role = f"bw_{secrets.token_hex(4)}"
    run_at(COORDINATOR, f"create role {role} login password '{role}'")
    with Database(COORDINATOR, role, "template1", folder, drop=False) as db:
        try:
            db.nodes = [make_conninfo(server, dbname=db.name) for server in servers]
            for server in servers[1:]:
                run_at(server, f"create database {db.name} owner {role}")
            for node in db.nodes:
                run_at(node, "create extension citus")
            run_at(db.nodes[0], "select citus_set_coordinator_host(%s, %s)", *places[0])
            for place in places[1:]:
                run_at(db.nodes[0], "select citus_add_node(%s, %s)", *place)
            yield db
        finally:
            for server in servers:
                run_at(server, f"drop database if exists {db.name} with (force)")
            run_at(COORDINATOR, f"drop role {role}")


def crash(node):
    """A backend's violent end makes its server end all others, and recover as after a crash."""
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(node) as victim:
        victim.execute(f"copy (select) to program 'kill -9 {victim.info.backend_pid}'")

    def is_up():
        with contextlib.suppress(psycopg.OperationalError):
            return run_at(node, "select true")

    wait_for(is_up)
