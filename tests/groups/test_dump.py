"""A subtree as a file."""

import subprocess

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege

from support.database import Database
from support.tree import add_report, build, call, change, definitions, delete, menu, role_with

AWKWARD = "select '$$ $dump$ $_$ \\ :name é'; -- ends in $"
JOBS = "select to_jsonb(job) from batchwork.scheduled_jobs job order by id"


@pytest.fixture
def other(server, template, tmp_path):
    with Database(server, installer=template, template=template, folder=tmp_path) as database:
        yield database


def test_a_dump_comes_back_the_same_from_an_empty_database(db, other, postgres_bin, tmp_path):
    db.define("c", kind="category", translations={"fr": {"description": "L'année"}})
    build(db, "c/first", "c/g'$/")
    top = "c/g'$"
    db.define(f"{top}/z", AWKWARD, timeout="1 day 2 s", notify_to=["a b", 'c"'], position=5)
    db.define(f"{top}/a", "select 1\r\n\t+ '1' -- \x1b[31m\\", position=5, description="")
    db.define(f"{top}/call", "elsewhere", kind="call", options={"params": {"n": 1.5, "x": None}})
    db.insert("process_parameters", path=top, name="n", type="numeric", default_value="1.50")
    db.insert("process_parameters", path=f"{top}/a", name="d", default_sql="now()", required=True)
    add_report(db, top)
    db.execute("insert into batchwork.calendars values ('fr', '{7}')")
    db.execute("insert into batchwork.holidays values ('fr', '2030-07-14', 'Fête')")
    db.insert("scheduled_jobs", job_name=top, repeat="daily", calendar="fr", time_zone="Asia/Tokyo")
    db.insert("scheduled_jobs", job_name=top, repeat="daily", params={"n": 2}, name="second")
    clerk = role_with(db, "run", top)
    call(db, "exclude", clerk.role, f"{top}/a", "run")

    text = db.cli("dump", top, "--jobs", "--permissions").stdout
    (file := tmp_path / "dump.sql").write_text(text)
    for _ in range(2):
        command = [postgres_bin / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", file, other.url]
        subprocess.run(command, check=True)
    other.execute("set timezone = 'America/Lima'; set intervalstyle = 'iso_8601'")
    assert call(other, "dump", top, True, True) == text
    other.execute("reset all")
    query = """select to_jsonb(p) - '{id,parent_id,position}'::text[] from batchwork.processes p
        where path <> 'c/first' order by path"""
    assert other.rows(query) == db.rows(query)
    assert menu(other) == [path for path in menu(db) if path != "c/first"]
    for table in ("process_parameters", "reports", "process_reports", "holidays", "permissions"):
        query = f"select * from batchwork.{table} order by 1, 2"
        assert other.rows(query) == db.rows(query) != []
    assert len(other.rows(JOBS)) == 2
    assert "scheduled_jobs" not in call(db, "dump", top)

    whole = call(db, "dump", "")
    other.execute(whole)
    assert call(other, "dump", "") == whole


def test_applying_undoes_every_difference_and_leaves_jobs_in_their_place(db):
    build(db, "g/", "g/sub/", "g/sub/a", "g/b", "g/c", "outside")
    db.define("g/x", "g/b", kind="call")
    db.insert("process_parameters", path="g/b", name="n")
    clerk = role_with(db, "run", "g")
    db.set_clock("2030-01-01 00:00Z")
    for rule in ("daily", "hourly"):
        clerk.insert("scheduled_jobs", job_name="g/b", repeat=rule)
    db.execute("""update batchwork.scheduled_jobs
        set next_at = next_at + '7 days', last_due_at = next_at + '6 days'""")
    text, jobs = call(db, "dump", "g", True), db.rows(JOBS)

    change(db, "g", "kind = 'category', retry_wait = '1 hour'")
    change(db, "g/sub", "kind = 'category'")
    change(db, "g/x", "kind = 'sql', body = 'select'")
    change(db, "g/b", "kind = 'call', body = 'g/x', timeout = '1 s', position = 9")
    db.execute("update batchwork.process_parameters set name = 'm'")
    db.execute("update batchwork.scheduled_jobs set priority = 3")
    add_report(db, "g/b")
    build(db, "g/extra/", "g/extra/e")
    delete(db, "g/c")
    db.execute(text)
    assert (call(db, "dump", "g", True), db.rows(JOBS)) == (text, jobs)
    assert "outside" in menu(db)
    binned = db.column("select path from batchwork.recycle_bin")
    assert binned == ["g/extra", "g/extra/e", "g/c"]

    db.execute(text.replace("'hourly'", "'weekly'"))
    rules = db.column("select repeat from batchwork.scheduled_jobs order by id")
    assert rules == ["daily", "weekly"]


def test_a_dump_with_a_fault_changes_nothing(db):
    build(db, "g/", "g/a", "g/b")
    text = call(db, "dump", "g")
    build(db, "g/extra")
    before = definitions(db)
    for wrong, reason in [("'g/a/b'", "only a category"), ("'h'", "outside"), ("'g/a'", "g/a")]:
        with pytest.raises(psycopg.Error, match=reason):
            db.execute(text.replace("'g/b'", wrong))
    assert definitions(db) == before


def test_an_editor_dumps_and_applies_only_what_it_may(db):
    build(db, "c/", "c/g/", "c/g/a", "c/secret")
    add_report(db, "c/g")
    editor = role_with(db, "edit", "c/g")
    job = db.insert("scheduled_jobs", job_name="c/g", repeat="daily").id
    text, before = call(editor, "dump", "c/g", True), definitions(db)
    assert text == call(db, "dump", "c/g")
    editor.execute(text)
    assert definitions(db) == before
    edited = text.replace("('a')", "('b')")
    with pytest.raises(InsufficientPrivilege, match=f"job {job}"):
        editor.execute(edited)
    db.execute("delete from batchwork.scheduled_jobs")
    editor.execute(edited)
    assert "('b')" in call(editor, "dump", "c/g")
    with pytest.raises(InsufficientPrivilege, match=r'"c/g/a" has an edit .* not approved'):
        call(db, "dump", "c")
    call(db, "approve", "c/g")
    assert "('b')" in call(db, "dump", "c")
    call(db, "exclude", editor.role, "c/g/a", "run")
    with pytest.raises(InsufficientPrivilege):
        call(editor, "dump", "c/g")
