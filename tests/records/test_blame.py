"""Whose fault an error is, which every form of body must judge alike."""

import signal
import tempfile
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from records import forms
from support.billing import make_marks, marks, rejected, series
from support.database import Database
from support.server import DEBIAN_BIN, throwaway_server

TOTAL = 120
BAD = [1, 50, 51, 120]
IS_BAD = "item.id in (1, 50, 51, 120)"
SLOW = "perform pg_sleep(60) where item.id = 50"
# The statement; then the result, the records done and those rejected.
ERRORS = {
    "bad data": (f"perform 1 / (not {IS_BAD})::int", "warning", 116, BAD),
    "raise": (f"if {IS_BAD} then raise 'no'; end if", "warning", 116, BAD),
    "assert": (f"assert not {IS_BAD}", "warning", 116, BAD),
    "deferred": (f"insert into children select item.id where {IS_BAD}", "warning", 116, BAD),
    "bad xpath": (
        f"perform xpath(case when {IS_BAD} then '/[' else '/a' end, '<a/>')",
        *("warning", 116, BAD),
    ),
    "bad name": (
        f"perform (case when {IS_BAD} then 'nosuch' else 'marks' end)::regclass",
        *("warning", 116, BAD),
    ),
    "a long row of bad queries": (
        "perform to_tsquery(case when item.id <= 30 then 'a b &' else 'a' end)",
        *("warning", 90, list(range(1, 31))),
    ),
    "statement_timeout": (SLOW, "warning", 119, [50]),
    "missing table": ("insert into nosuch values (item.id)", "error", 0, []),
    "missing table in execute": ("execute 'insert into nosuch values (1)'", "error", 0, []),
    "missing procedure": ("call nosuch.post(item.id)", "error", 0, []),
    "syntax in execute": ("execute 'selec'", "error", 0, []),
    "temp_file_limit": (
        "perform count(*) from generate_series(1, 1000000)",
        *("error", 0, []),
    ),
    "full disk": ("raise disk_full", "error", 0, []),
    "lock": ("lock locked nowait", "error", 0, []),
    "all bad": ("perform 1 / 0", "error", 0, list(range(1, TOTAL + 1))),
}


def run_all_forms(db, statement, total=TOTAL, **columns):
    for form in forms.FORMS:
        forms.define(db, form, statement, series(total), **columns)
    runs = {form: forms.start(db, form) for form in forms.FORMS}
    db.drain(*forms.IMPORT, "--workers", 3)
    return {form: db.run(run_id) for form, run_id in runs.items()}


def done_by(db, form):
    return db.column("select id from marks where note = %s order by id", form)


def prepare(db):
    db.execute("""
        create table parents (id int primary key); create table locked ();
        create table children (id int references parents initially deferred)
    """)
    db.superuser().execute(f"""
        alter database {db.name} set temp_file_limit = '1MB';
        alter database {db.name} set statement_timeout = '2s'
    """)
    db.session().execute("begin; lock locked")


def check(db, error):
    statement, result, done, bad = ERRORS[error]
    for form, run in run_all_forms(db, statement).items():
        facts = (run.result, run.items_done, run.items_failed, rejected(db, run.run_id))
        assert facts == (result, done, len(bad), bad), (form, run.message)
        good = [n for n in range(1, TOTAL + 1) if n not in bad and done and "test" not in form]
        assert done_by(db, form) == good, form


@pytest.mark.parametrize("error", ERRORS)
def test_every_form_of_body_judges_alike(marked, error):
    prepare(marked)
    check(marked, error)


@pytest.fixture(scope="module")
def german():
    """A server whose messages are in German, with an installed database `installer` to copy."""
    if not Path("/usr/share/locale/de/LC_MESSAGES/postgres-15.mo").exists():
        pytest.skip("needs Debian's postgresql-15, with its translations")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for program in DEBIAN_BIN.iterdir():
            wrapper = Path(folder, program.name)
            wrapper.write_text(f'#!/bin/sh\nLANGUAGE=de exec {program} "$@"\n')
            wrapper.chmod(0o755)
        with throwaway_server(Path(folder), fsync="off", lc_messages="C.utf8") as server:
            with psycopg.connect(server.url, autocommit=True) as superuser:
                superuser.execute("create role installer login")
                superuser.execute("create database installer owner installer")
            install(make_conninfo(server.url, user="installer", dbname="installer"))
            yield server.url


@pytest.mark.parametrize("error", ["raise", "bad name", "missing table in execute"])
def test_the_servers_language_does_not_matter(german, tmp_path, error):
    with Database(german, "installer", "installer", tmp_path) as db:
        with pytest.raises(psycopg.Error, match="Division durch Null"):
            db.execute("select 1 / 0")
        make_marks(db)
        prepare(db)
        check(db, error)


@pytest.mark.parametrize("error", ["bad data", "bad name", "deferred", "missing table"])
@pytest.mark.parametrize("mode", ["break", "rollback"])
def test_the_modes_that_stop_name_the_record_only_if_it_is_to_blame(marked, mode, error):
    prepare(marked)
    statement = ERRORS[error][0].replace(IS_BAD, "item.id in (1500, 1800)")
    is_broken = error == "missing table"
    done = 0 if is_broken or mode == "rollback" else 1499
    for form, run in run_all_forms(marked, statement, 2000, transaction_mode=mode).items():
        facts = (run.result, run.items_done, rejected(marked, run.run_id))
        assert facts == ("error", done, [] if is_broken else [1500]), (form, run.message)
        assert len(done_by(marked, form)) == (0 if "test" in form else done)


@pytest.mark.parametrize("spread", ["sync", "async"])
def test_a_body_that_breaks_halfway_rejects_nothing_and_is_retried(marked, spread):
    marked.execute("create sequence calls")
    statement = "if nextval('calls') > 1500 then insert into later values (1); end if"
    forms.define(marked, "sql", statement, series(3000), transaction_type=spread, retries=1)
    marked.execute("update batchwork.processes set retry_wait = '1 hour'")
    run_id = marked.submit("sql")
    marked.drain()
    assert (marked.run(run_id).status, rejected(marked, run_id)) == ("pending", [])
    marked.execute("create table later (id int)")
    marked.set_clock("2100-01-01")
    marked.drain()
    assert (marked.run(run_id).result, marks(marked)) == ("success", list(range(1, 3001)))


@pytest.mark.parametrize("form", ["sql", "handler"])
def test_a_lock_is_left_to_the_groups_lock_retries(marked, form):
    settings = {"lock_retries": 10, "lock_retry_wait": "100 ms", "lock_timeout": "100 ms"}
    forms.define(marked, form, "null", series(50), transaction_type="async")
    marked.define("g", kind="group", **settings)
    marked.define("g/call", form, kind="call")
    other = marked.session()
    other.execute("begin; lock marks")
    run_id = marked.submit("g")
    marked.start_runner(*forms.IMPORT)
    marked.wait_until("select sqlstate = '55P03' from batchwork.attempt_log")
    other.execute("commit")
    assert (marked.wait_for_end(run_id).result, len(marks(marked))) == ("success", 50)


@pytest.mark.parametrize(("total", "first"), [(9, "warning"), (10, "error")])
def test_only_a_first_run_of_ten_or_more_fails_for_rejecting_all(db, total, first):
    db.define("p", "select 1 / 0", items=series(total), transaction_mode="continue")
    run = db.complete("p")
    resumed = db.value("select batchwork.resume(%s)", run.run_id)
    db.drain()
    assert (run.result, db.run(resumed).result) == (first, "warning")
    assert db.run(resumed).items_failed == total


@pytest.mark.parametrize("start", ["submit", "test_run"])
def test_a_reject_is_stored_even_if_json_cannot_hold_it(db, start):
    items = r"""select id, (case id when 50 then '{"a": "\u0000"}' else '{}' end)::json as doc
        from generate_series(1, 300) id"""
    db.define("p", "select item.doc::jsonb", items=items, transaction_mode="continue")
    run_id = db.value(f"select batchwork.{start}('p')")
    db.drain()
    assert (db.run(run_id).items_done, rejected(db, run_id)) == (299, [50])
    assert "u0000" in db.value("select item::text from batchwork.rejected_records")


@pytest.mark.parametrize(
    ("body", "mode", "done"),
    [("crash", "continue", 2999), ("crash_many", "continue", 2999), ("crash", "rollback", 0)],
)
def test_a_record_that_crashes_its_handler_is_found_and_rejected(marked, body, mode, done):
    marked.define("p", body, kind="python", items=series(3000), transaction_mode=mode)
    run = marked.complete("p", "--import", "records.crashing", bad=500)
    assert (run.items_done, len(set(marks(marked))), len(marks(marked))) == (done, done, done)
    reject = marked.row("select * from batchwork.rejected_records")
    assert (reject.item, signal.SIGSEGV.name in reject.message) == ({"id": 500}, True)


def test_a_resume_reaches_a_mended_record_behind_many_that_still_fail(marked):
    marked.execute("""
        create table names as
        select id, case when id % 2 = 0 then 'nosuch' else 'marks' end as name from generate_series(1, 41) id
    """)
    body = "select name::regclass from names where id = item.id"
    marked.define("p", body, items=series(41), transaction_mode="continue")
    first = marked.complete("p")
    marked.execute("update names set name = 'marks' where id = 40")
    run_id = marked.value("select batchwork.resume(%s)", first.run_id)
    marked.drain()
    assert (marked.run(run_id).items_done, marked.run(run_id).items_failed) == (1, 19)
