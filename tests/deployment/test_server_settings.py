"""Publications, encodings and timeouts, as databases in use have them."""

import pytest

from batchwork.install import install
from support.billing import note, notes, series
from support.database import Database
from support.outside import attempts_of, output_of, run_all
from support.release import install_release

PUBLISH = "create publication everything for all tables"


def test_every_table_can_be_written_in_a_publication(empty_db):
    db = empty_db
    db.superuser().execute(PUBLISH)
    install(db.url)
    tables = db.column("""
        select oid::regclass::text from pg_class
        where relnamespace::regnamespace::text like 'batchwork%' and relkind = 'r'""")
    assert len(tables) > 30
    superuser = db.superuser()
    superuser.execute("set session_replication_role = replica")  # past the tables' own guards
    for table in tables:
        superuser.execute(f"delete from {table} where false")
    db.define("p", "select")
    assert db.complete("p").result == "success"


def test_a_published_release_upgrades(empty_db):
    db = empty_db
    release = install_release(db)
    db.define("p", "select 1 / item.id", items="select 0 as id", transaction_mode="continue")
    db.submit("p")
    db.drain(env=release)
    db.superuser().execute(PUBLISH)
    install(db.url)
    assert db.complete("p").result == "warning"


def test_health_names_what_stops_the_tick(db):
    db.execute("""
        create function refuse() returns trigger language plpgsql as $$ begin raise 'not today'; end $$;
        create trigger refuse before insert on batchwork_private.steps for each row execute function refuse();
        update batchwork.settings set lease = '2 s', poll_interval = '50 ms'""")
    db.define("p", "select")
    db.insert("scheduled_jobs", job_name="p")
    db.start_runner("--workers", 1)
    tick = "select from batchwork.health where aspect = 'last_tick' and "
    db.wait_until(f"select exists ({tick} not healthy and message ~ 'stopped by: not today')")
    db.execute("drop trigger refuse on batchwork_private.steps")
    db.wait_until(f"select exists ({tick} healthy and message !~ 'stopped')")


HANDLERS = """
import time
import batchwork

@batchwork.handler("warns")
def warns(ctx):
    ctx.warn("5 \u20ac, caf\xe9")

@batchwork.handler("raises")
def raises(ctx):
    raise ValueError("5 \u20ac, caf\xe9")

@batchwork.handler("rejects")
def rejects(ctx, item):
    if item.id == 2:
        raise ValueError("5 \u20ac, caf\xe9")

@batchwork.handler("idles")
def idles(ctx):
    ctx.db.execute("select")
    time.sleep(1)
"""


def define_handler(db, name, **columns):
    (db.folder / "outside_handlers.py").write_text(HANDLERS, encoding="utf-8")
    db.define(name, name, kind="python", **columns)
    return db.submit(name)


@pytest.mark.parametrize(
    ("encoding", "kept"), [("LATIN1", "5 ?, caf\xe9"), ("WIN1251", "5 \u20ac, caf?")]
)
def test_text_that_the_encoding_lacks_changes_no_result(server, template, tmp_path, encoding, kept):
    with Database(server, template, f"template0 encoding {encoding} locale 'C'", tmp_path) as db:
        install(db.url)
        ids = [define_handler(db, name) for name in ("warns", "raises")]
        ids.append(define_handler(db, "rejects", items=series(3), transaction_mode="continue"))
        says = {"options": {"argv": ["printf", r"5 \342\202\254, caf\303\251"]}}
        ran = run_all(db, "command", "--allow-commands", "--import=outside_handlers", says=says)
        warns, raises, rejects = map(db.run, ids)
        assert (warns.result, warns.message) == ("warning", kept)
        assert (raises.result, raises.message) == ("error", f"ValueError: {kept}")
        assert (rejects.result, ran.says.result) == ("warning", "success")
        assert output_of(db, ran.says) == kept
        assert db.value("select max(attempt) from batchwork.attempt_log") == 1


def test_transaction_timeout_fails_a_step_once_and_spares_the_runner(marked):
    db = marked
    if db.connection.info.server_version < 170000:
        pytest.skip("transaction_timeout came with PostgreSQL 17")
    db.define("sql", "select pg_sleep(5)")
    db.define("batch", "select pg_sleep(5)", items=series(2), transaction_mode="continue")
    db.define("quick", note("'quick'"))
    ids = [db.submit("sql"), db.submit("batch"), define_handler(db, "idles")]
    db.submit("quick")
    db.execute(f"alter database {db.name} set transaction_timeout = '700 ms'")
    db.drain("--import=outside_handlers")
    for run in map(db.run, ids):
        assert (run.result, attempts_of(db, run)) == ("error", 1)
        assert "transaction timeout" in run.message
    assert notes(db) == ["quick"]
