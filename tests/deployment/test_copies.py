"""A copy of a live database does none of its work until somebody makes it live."""

import os
import pwd
import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from support.billing import make_marks, note, notes
from support.database import Database
from support.release import install_release
from support.server import bin_folder, throwaway_server

PAUSE = "select healthy, message from batchwork.health where aspect = 'paused'"
ADOPT = "update batchwork.settings set paused = false"


@pytest.fixture
def live(marked):
    """With a job that is due, and a message that is still to be sent."""
    db = marked
    db.define("p", note("'billed'"))
    db.define("bad", "select 1 / 0", notify_when="always", notify_to=["ops"])
    db.insert("contacts", name="ops", address="ops@example.com")
    db.complete("bad")
    db.insert("scheduled_jobs", job_name="p")
    return db


def restore(programs, source, target):
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", source.url])
    subprocess.run([programs / "pg_restore", "--dbname", target.url], input=dump, check=True)


def test_a_restored_copy_is_paused_and_silent_until_it_is_adopted(
    live, empty_db, postgres_bin, smtp
):
    copy = empty_db
    restore(postgres_bin, live, copy)
    assert (copy.row(PAUSE).healthy, live.row(PAUSE).healthy) == (False, True)
    copy.execute("update batchwork.settings set lease = '20 s'")

    result = copy.cli("run", "--drain", "--workers", 1, "--smtp", smtp.url)
    assert "left waiting: this database is a copy" in result.stderr
    assert (notes(copy), smtp.messages) == ([], [])
    assert copy.value("select paused from batchwork.settings")

    copy.execute(ADOPT)
    copy.drain("--smtp", smtp.url)
    assert (notes(copy), len(smtp.messages), copy.row(PAUSE).healthy) == (["billed"], 1, True)


def test_so_is_one_made_from_a_template(live, server, template):
    live.connection.close()
    with Database(server, template, live.name, live.folder) as copy:
        copy.drain()
        assert (notes(copy), "is a copy" in copy.row(PAUSE).message) == ([], True)


def test_so_is_one_that_has_the_same_database_number(live):
    """As the first database of each new cluster has. This is what a restore does to the marker."""
    live.execute("refresh materialized view batchwork_private.restore_marker")
    live.drain()
    assert notes(live) == []


def test_one_whose_rows_came_by_replication_can_be_adopted(live):
    live.execute("refresh materialized view batchwork_private.restore_marker with no data")
    live.drain()
    assert notes(live) == []
    live.execute(ADOPT)
    live.drain()
    assert notes(live) == ["billed"]


def test_pg_upgrade_makes_no_copy(tmp_path):
    programs = bin_folder()
    with throwaway_server(fsync="off") as old, throwaway_server(fsync="off") as new:
        with psycopg.connect(old.url, autocommit=True) as superuser:
            superuser.execute("create role installer login")
        with Database(old.url, "installer", "template1", tmp_path, drop=False) as db:
            assert db.cli("install").returncode == 0
            make_marks(db)
            db.define("p", note("'billed'"))
            db.complete("p")
            db.submit("p")
            old.stop()
            new.stop()
            owner = None
            if os.geteuid() == 0:  # pg_upgrade insists on an ordinary user who has an account
                owner = pwd.getpwnam("nobody").pw_uid
                folders = [old.cluster.folder.parent, new.cluster.folder.parent]
                subprocess.run(["chown", "-R", str(owner), *folders], check=True)
            subprocess.run(
                [
                    *(programs / "pg_upgrade", "-b", programs, "-B", programs, "-U", "postgres"),
                    *("-d", old.cluster.data, "-D", new.cluster.data, "--no-sync"),
                ],
                cwd=new.cluster.folder,
                user=owner,
                check=True,
            )
            new.start()
            url = make_conninfo(db.url, port=new.port)
            db.drain(env={"BATCHWORK_DB": url})
            assert notes(db.session(url)) == ["billed", "billed"]


def request_at_midnight(db, web, env=None, **columns):
    db.define("call", kind="http", options={"url": web.url}, **columns)
    db.insert("scheduled_jobs", job_name="call", fired_at="2020-01-01 00:00+00")
    db.drain(env=env)
    return web.requests[-1].headers["Idempotency-Key"]


def test_two_installations_send_different_keys(db, server, template, web):
    with Database(server, template, template, db.folder) as other:
        assert request_at_midnight(db, web) != request_at_midnight(other, web)


def test_a_run_keeps_its_key_through_the_upgrade_and_a_restore(
    empty_db, server, template, web, postgres_bin
):
    db, web.code = empty_db, 500
    key = request_at_midnight(db, web, install_release(db))
    assert db.cli("install").returncode == 0
    resume = "select batchwork.resume(max(run_id)) from batchwork.task_log"
    db.execute(resume)
    db.drain()
    with Database(server, template, "template1", db.folder) as copy:
        restore(postgres_bin, db, copy)
        copy.execute(f"{ADOPT}; {resume}")
        copy.drain()
        assert [request.headers["Idempotency-Key"] for request in web.requests] == [key] * 3

        due = db.value("select now()")
        for each in db, copy:
            each.insert("scheduled_jobs", job_name="call", fired_at=due)
            each.drain()
        assert len({request.headers["Idempotency-Key"] for request in web.requests}) == 3
