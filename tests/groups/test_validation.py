"""validate and validate_first."""

import json

import pytest
from psycopg.errors import InsufficientPrivilege

from support.billing import note, notes, series
from support.tree import build, call, change, role_with

SOUND = [
    "insert into marks values (1); update marks set note = 'into loop;' returning id",
    "with gone as (delete from marks returning id) select count(*) from gone",
    "select nextval('counter'), loud()",
    "select * from marks where id = param.n and at > param.since::date - 1",
    "create temp table t as select * from marks; insert into marks (id) select id from t",
    "select id into temp u from marks; create index on u (id); drop table if exists v; table u",
    "alter table marks add extra int; update marks set extra = 1",
    "set search_path = other; select * from hidden",
    "begin; insert into marks values (1); commit; vacuum (analyze) marks; vacuum full",
    "call tidy(); truncate table marks; analyze marks",
    "select 'begin set search_path = a; select loud() --'",
    "-- nothing but a comment",
    """declare total int; r record; begin
        select count(*) into total from marks;
        for r in select * from marks loop update marks set id = total where id = r.id; end loop;
        if found then insert into marks values (total) returning id into total; end if;
        perform case when total > 0 then 1 end; return; end""",
]
BROKEN = {
    "selec 1": "syntax error",
    "select 1; insert into missing values (1)": '"missing" does not exist',
    "update marks set nope = 1": "nope",
    "select nope from marks where id = param.n": "nope",
    "select nothing(1)": "nothing",
    "insert into marks values ('x')": "bigint",
    "truncate missing": "missing",
    "call missing()": "missing",
    "vacuum missing": "missing",
    "begin; selec 1; commit": "syntax error",
    "select * into temp t from missing": "missing",
    "begin if true then delete from missing; end if; end": "missing",
    "do $$ declare n int; begin select nope into n from marks; end $$": "nope",
    "begin if true then null; end": "syntax error",
}


def problems(db, path):
    return dict(db.rows("select * from batchwork.validate(%s)", path))


def test_sound_sql_passes_without_running_and_broken_sql_is_named(marked):
    db = marked
    db.execute("""
        create sequence counter; create schema other; create table other.hidden ();
        create function loud() returns int language plpgsql as 'begin raise exception ''ran''; end';
        create procedure tidy() language sql as 'delete from marks'
    """)
    build(db, "sound/", "broken/")
    for number, body in enumerate(SOUND):
        db.define(f"sound/{number}", body)
    for number, body in enumerate(BROKEN):
        db.define(f"broken/{number}", body)
    assert problems(db, "sound") == {}
    found = problems(db, "broken")
    assert list(found) == [f"broken/{number}" for number in range(len(BROKEN))]
    for problem, expected in zip(found.values(), BROKEN.values(), strict=True):
        assert expected in problem
    assert (notes(db), db.value("select is_called from counter")) == ([], False)
    assert db.value("show search_path") == '"$user", public'


def test_every_part_of_a_definition_is_checked(marked):
    db = marked
    build(db, "g/", "g/default", "g/report")
    db.insert("process_parameters", path="g/default", name="n", default_sql="select nope")
    db.insert("reports", name="r", query="select * from no_report_table")
    db.insert("process_reports", path="g/report", report="r")
    db.define("g/fine", "insert into marks values (item.id)", items=series(2), only_if="true")
    db.define("g/off", "selec", enabled=False)
    db.define("g/items", "select item.id", items="select id from missing")
    db.define("g/field", "select item.nope", items=series(2))
    db.define(
        "g/undo", "select", items=series(2), undo="delete from missing", transaction_mode="rollback"
    )
    db.define("g/only_if", "select", only_if="select now()")
    db.define("g/check", "select from missing", kind="check")
    db.define("g/wait", "select 1; select 2", kind="wait")
    db.define("g/call", "nowhere", kind="call")
    db.define("g/python", "absent", kind="python")
    db.define("g/import", kind="import", options={"file": "a.csv", "table": "missing"})
    db.define("g/batch", kind="open_batch", options={"target_application": "fin"})
    db.define("g/param", "select param.other")
    db.insert("process_parameters", path="g/param", name="n")
    db.define("g/empty")
    found = problems(db, "g")
    expected = {
        "default": 'default_sql of "n"',
        "report": "no_report_table",
        "items": "items: relation",
        "field": "nope",
        "undo": "undo: relation",
        "only_if": "boolean",
        "check": "missing",
        "wait": "one query",
        "call": '"nowhere", which does not exist',
        "python": 'unknown handler "absent"',
        "import": "missing",
        "batch": '"fin" does not exist',
        "param": "other",
        "empty": "empty",
    }
    assert list(found) == [f"g/{name}" for name in expected]
    for name, text in expected.items():
        assert text in found[f"g/{name}"]
    assert list(problems(db, "g/off")) == ["g/off"]

    shown = db.cli("validate", "g/call", "--json")
    assert (shown.returncode, json.loads(shown.stdout)[0]["path"]) == (1, "g/call")
    assert db.cli("validate", "g/fine").returncode == 0


def test_it_judges_by_the_callers_rights_and_plans_no_unapproved_edit(marked):
    db = marked
    db.execute("create table secrets (id int)")
    build(db, "g/", "g/fine", "g/barred", "g/edited")
    db.define("g/read", "select * from secrets")
    db.define("g/wipe", "truncate secrets")
    editor = role_with(db, "edit", "g")
    call(db, "exclude", editor.role, "g/barred", "run")
    change(editor, "g/edited", "body = 'select * from missing'")
    found = problems(editor, "g")
    assert list(found) == ["g/barred", "g/edited", "g/read", "g/wipe"]
    assert all("permission denied" in found[path] for path in found if path != "g/edited")
    ((path, problem),) = problems(db, "g").items()
    assert (path, "approve" in problem) == ("g/edited", True)
    with pytest.raises(InsufficientPrivilege):
        problems(editor, "g/barred")

    superuser = db.superuser()
    superuser.execute(f"set role {editor.role}")
    assert "approve" in problems(superuser, "g")["g/edited"]


def test_validate_first_runs_nothing_on_a_problem(marked):
    db = marked
    build(db, "bad/", "bad/a", "bad/sub/", "good/")
    db.define("bad/sub/b", "select param.absent")
    db.define("good/make", "create table fresh as select param.n as id")
    db.define("good/use", note("(select id from fresh)"))
    db.define("good/handler", "nothing", kind="python")
    db.execute("update batchwork.processes set validate_first = true where path in ('bad', 'good')")
    bad, good = db.submit("bad"), db.submit("good", n=7)
    db.drain("--import", "support.handlers")
    assert (db.run(bad).result, db.run(good).result, notes(db)) == ("error", "success", ["7"])
    assert "bad/sub/b" in db.run(bad).message
    assert [step.status for step in db.steps(bad).values()] == ["finished"] + ["skipped"] * 3
