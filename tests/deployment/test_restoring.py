"""pg_dump and pg_restore."""

import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.billing import FAIL_ON_2_AND_3, Gate, make_marks, marks, note, notes, series
from support.database import Database
from support.server import throwaway_server

GOOD = "insert into marks values (item.id)"


def restore(programs, source, target):
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", source.url])
    command = [programs / "pg_restore", "--single-transaction", "--dbname", target.url]
    subprocess.run(command, input=dump, check=True)


def contents(db):
    """Every row and sequence. Roles' numbers differ between clusters, so they show as names."""
    relations = db.column("""
        select oid::regclass::text from pg_class
        where relnamespace::regnamespace::text like 'batchwork%' and relkind = 'r'
    """)
    sequences = "select sequencename, last_value from pg_sequences order by 1"
    return db.rows(sequences), {
        name: db.column(f"select whole::text from {name} whole order by 1") for name in relations
    }


def test_a_dump_restores_whole_into_a_new_cluster(private_db, private_server):
    db, programs = private_db, private_server.bin
    make_marks(db)
    alice, renamed, dropped = map(db.new_role, ("alice", "renamed", "dropped"))
    db.define("g", kind="group")
    db.define("g/batch", FAIL_ON_2_AND_3, items=series(4), transaction_mode="continue")
    db.define("p", note("session_user"))
    for owner in (alice, renamed, dropped):
        db.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    db.execute("select batchwork.exclude(%s, 'g', 'run')", renamed.role)
    ended = alice.submit("g")
    alice.insert("scheduled_jobs", job_name="p", name="nightly", repeat="0 3 * * *")
    db.drain("--workers", 1)
    for owner in (alice, renamed, dropped):
        owner.insert("scheduled_jobs", job_name="p")
    # No runner is up, so the dump is made before Batchwork has heard of either change.
    dropped_oid = dropped.value("select session_user::regrole::oid")
    dropped.connection.close()
    new_name = f"{renamed.role}_2"
    db.superuser().execute(
        f"drop role {dropped.role}; alter role {renamed.role} rename to {new_name}"
    )

    with throwaway_server(programs, fsync="off") as server:
        with psycopg.connect(server.url, autocommit=True) as superuser:
            for role in (new_name, alice.role, db.role, dropped.role):
                superuser.execute(f"create role {role} login")
            superuser.execute("create role stranger login")
            superuser.execute(
                "update pg_authid set oid = %s where rolname = 'stranger'", [dropped_oid]
            )
        with Database(server.url, db.role, "template0", db.folder, drop=False) as copy:
            restore(programs, db, copy)
            assert differences(contents(db), contents(copy)) == ["batchwork_private.roles"]

            def log_in(role):
                return copy.session(make_conninfo(copy.url, user=role))

            for outsider in map(log_in, ("stranger", dropped.role)):
                assert outsider.rows("table batchwork.scheduled_jobs") == []
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    outsider.submit("p")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                log_in(new_name).submit("g")

            copy.execute("update batchwork.processes set body = %s where path = 'g/batch'", GOOD)
            copy.execute("update batchwork.settings set paused = false")
            log_in(alice.role).execute("select batchwork.resume(%s)", ended)
            copy.drain("--workers", 1)
            assert [id for id in marks(copy) if id] == [1, 2, 3, 4]
            assert sorted(filter(None, notes(copy))) == [alice.role, new_name]
            stopped = copy.value("select message from batchwork.task_log where result = 'error'")
            assert "no longer exists" in stopped
            assert log_in(alice.role).column("select name from batchwork.upcoming") == ["nightly"]


def differences(before, after):
    assert before[0] == after[0]
    return [name for name, rows in before[1].items() if after[1][name] != rows]


def test_a_copy_leaves_the_originals_work_alone(marked, empty_db, postgres_bin):
    original, copy = marked, empty_db
    gate = Gate(original)
    original.define("p", f"insert into marks values (1); {Gate.PASS}")
    run_id = original.submit("p")
    original.start_runner("--workers", 1)
    backends = gate.wait_for()
    restore(postgres_bin, original, copy)

    copy.execute("update batchwork.settings set paused = false")
    copy.drain("--workers", 1)
    assert (copy.run(run_id).result, marks(copy)) == ("success", [1])
    assert gate.waiting() == backends


def test_parameters_too_large_to_restore_are_refused_even_when_compressed(db):
    db.define("p", "select 1")
    db.execute("create table big as select jsonb_build_object('a', repeat('x', 2000000)) as params")
    with pytest.raises(psycopg.Error, match="1_mb"):
        db.execute(
            "insert into batchwork.scheduled_jobs (job_name, params) select 'p', params from big"
        )
