"""A server that asks every role for a SCRAM password, as managed ones do."""

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from support.billing import make_marks, note, notes
from support.database import Database, wait_for
from support.server import throwaway_server
from support.tree import role_with


@pytest.fixture(scope="module")
def scram_server():
    with throwaway_server(fsync="off") as server:
        server.authenticate("scram-sha-256")
        server.restart()
        with psycopg.connect(server.url, autocommit=True) as superuser:
            superuser.execute("create role installer login password 'installer'")
            superuser.execute("create database installed owner installer")
        install(
            make_conninfo(server.url, dbname="installed", user="installer", password="installer")
        )
        yield server


@pytest.fixture
def db(scram_server, tmp_path):
    with Database(scram_server.url, "installer", "installed", tmp_path) as db:
        make_marks(db)
        db.define("p", note("session_user"))
        yield db


def test_each_owner_needs_its_own_password_and_a_new_one_needs_no_restart(db):
    alice, bob = role_with(db, "run", "p"), role_with(db, "run", "p")
    passfile = db.folder / "pgpass"
    passfile.touch(0o600)
    passfile.write_text(f"*:*:*:{alice.role}:{alice.role}\n*:*:*:{bob.role}:not-his-secret\n")
    his, hers = bob.submit("p"), alice.submit("p")
    runner = db.start_runner("--workers", 1, env={"PGPASSFILE": str(passfile)})
    assert db.wait_for_end(hers).result == "success"
    waiting = bob.run(his)
    assert (waiting.status, "password authentication failed" in waiting.message) == (
        "pending",
        True,
    )
    assert "not-his-secret" not in waiting.message + runner.log.read_text()

    passfile.write_text(f"*:*:*:{bob.role}:{bob.role}\n")
    assert db.wait_for_end(his).result == "success"
    assert notes(db) == [alice.role, bob.role]


@pytest.mark.parametrize("source", ["address", "PGPASSWORD", "service"])
def test_the_runners_own_password_is_never_tried_for_an_owner(db, source):
    twin = role_with(db, "run", "p")
    twin.execute("alter role current_user password 'installer'")
    run_id = twin.submit("p")
    info = db.connection.info
    bare = make_conninfo(host=info.host, port=info.port, dbname=db.name, user=db.role)
    services = db.folder / "services"
    services.write_text("[jobs]\npassword=installer\n")
    env = {
        "address": {},
        "PGPASSWORD": {"BATCHWORK_DB": bare, "PGPASSWORD": "installer"},
        "service": {"BATCHWORK_DB": f"{bare} service=jobs", "PGSERVICEFILE": str(services)},
    }[source]
    db.drain("--workers", 1, env=env | {"PGPASSFILE": str(db.folder / "none")})
    assert (db.run(run_id).status, notes(db)) == ("pending", [])


def test_a_command_gives_each_role_its_password_at_each_login(db):
    alice, bob = role_with(db, "run", "p"), role_with(db, "run", "p")
    tokens = db.folder / "tokens"
    tokens.mkdir()

    def issue(role, token):
        db.superuser().execute(f"alter role {role} password '{token}'")
        (tokens / role).write_text(f"{token}\n")

    (tokens / db.role).write_text(db.role)
    issue(alice.role, "host:5432/?Action=connect")
    hers, his = alice.submit("p"), bob.submit("p")
    db.start_runner(
        *("--workers", 1, "--password-command", f'cat "{tokens}/$PGUSER"'),
        env={"PGPASSFILE": "/nonexistent", "BATCHWORK_DB": make_conninfo(db.url, password="")},
    )
    assert db.wait_for_end(hers).result == "success"
    wait_for(lambda: "the password command exited with 1: cat:" in (bob.run(his).message or ""))

    issue(alice.role, "the next token")
    alice.execute("""select pg_terminate_backend(pid, 5000) from pg_stat_activity
                     where usename = session_user and pid <> pg_backend_pid()""")
    assert db.wait_for_end(alice.submit("p")).result == "success"


def test_drain_says_what_it_left(db):
    alice = role_with(db, "run", "p")
    alice.submit("p")
    result = db.cli("run", "--drain", "--workers", 1, env={"PGPASSFILE": "/nonexistent"})
    (line,) = [line for line in result.stderr.splitlines() if "left waiting" in line]
    assert ('"p"' in line, f'cannot log in as role "{alice.role}"' in line) == (True, True)
