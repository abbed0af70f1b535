"""Parameters and items in bodies that run outside a transaction."""

import json

import psycopg
import pytest
from psycopg import errors

from support.billing import marks, note, notes

HOSTILE = """x'); drop table marks; --"\\ $$ %s, (a)"""


def statements(db, body, params=None, types=None, item=None):
    """`item` is a query for one record."""
    columns = record = None
    if item:
        db.execute(f"create or replace temp view one as {item}")
        columns = db.value("select batchwork_private.describe_columns('one')")
        record = db.value("select one::text from one")
        db.execute("drop view one")
    return db.value(
        "select batchwork_private.outside_statements(%s, %s, %s, %s, %s)",
        *(body, json.dumps(params or {}), json.dumps(types or {}), columns, record),
    )


def send(db, *args, **options):
    for statement in statements(db, *args, **options):
        db.execute(statement)


@pytest.fixture
def owner(marked):
    """A role with no rights in Batchwork, and a schema of its own."""
    session = marked.new_role("owner")
    marked.execute(f"grant create on database {marked.name} to {session.role}")
    session.execute("create schema own; set search_path = own, public")
    return session


def test_statements_without_values_are_unchanged(db):
    body = ["vacuum (analyze) item.t", "select 'param.x', item.id from item", "do 'begin end'"]
    assert statements(db, "; ".join(body), {"x": 1}) == body
    assert statements(db, "savepoint a") == ["begin", "savepoint a", "commit"]


def test_values_reach_calls_blocks_and_transactions(owner):
    owner.execute(f"""create procedure keep(t text, inout n int default 0) language plpgsql as $$
        begin {note("t")}; commit; {note("'lost'")}; rollback; end $$""")
    owner.execute(
        "create procedure plain(t text) language plpgsql as 'declare n int; begin call own.keep(t, n); end'"
    )
    value = "param.text || item.from || param.days + 1"
    bodies = [
        f"call keep({value})",
        f"call keep({value}, null)",
        f"begin {note(value)}; commit; {note('param.text')}; rollback; return; end",
        f"do $$ declare t text := {value}; begin commit; {note('t')}; end $$",
        f"discard all; begin; {note(value)}; commit",
        f"if item.from <> '' then {note(value)}; end if; raise notice '%', param.days; commit",
        f"execute 'insert into marks (note) values ($1)' using {value}; commit",
        "call own.plain((to_jsonb(param) ->> 'text') || (to_jsonb(item) ->> 'from') || 4)",
        "insert into marks (note) select concat(param.text, t, 4) from (select item.*) i (t); commit",
    ]
    item = f"select $q${HOSTILE}$q$ as from"
    for body in bodies:
        send(owner, body, {"text": HOSTILE, "days": "3"}, {"days": "int"}, item)
    assert notes(owner) == [HOSTILE * 2 + "4"] * len(bodies)


def test_values_keep_their_types_under_any_settings(owner):
    owner.execute("create type mood as enum ('fine')")
    item = """select 'ab'::char(3) as "a, ""b", null::int as nothing, '' as empty, 1.5::numeric(4, 2) as n,
        array['x y', null] as list, 'fine'::mood as mood, b'101'::bit(3) as bits"""
    fields = """item."a, ""b", item.nothing, item.empty, item.n, item.list, item.list[1], item.mood,
        item.bits, param.day = '2027-02-01', param.third = 1 / 3::float8, param.absent, param.j"""
    send(
        owner,
        f"set search_path = public; set datestyle = 'SQL, DMY'; {note(f'row({fields})')}; commit",
        {"day": "2027-02-01", "third": 1 / 3, "j": [1]},
        {"day": "date", "third": "float8", "absent": "int"},
        item,
    )
    assert notes(owner) == ['("ab ",,"",1.50,"{""x y"",NULL}","x y",fine,101,t,t,,[1])']


@pytest.mark.parametrize(
    "name",
    ["""'own."My T"'""", """'"My T"'::regclass""", "'My T'", "'My T'::name", """'OWN."My T"'"""],
)
def test_a_value_stands_for_a_name_where_no_parameter_can(owner, name):
    owner.execute('create table "My T" as select 1 as id')
    send(owner, "vacuum analyze item.name (id)", item=f"select {name} as name")
    assert owner.value("select reltuples from pg_class where relname = 'My T'") == 1


def test_names_of_every_kind(owner):
    owner.execute('create table "T" (id int primary key); create table t ()')
    index = """select pg_relation_filenode('"T_pkey"')"""
    before = owner.value(index)
    send(owner, "reindex table concurrently param.t", {"t": '"T"'}, {"t": "regclass"})
    assert owner.value(index) != before
    assert statements(
        owner,
        "vacuum (parallel param.n) item.schemaname.item.tablename; create table param.t as select param.t",
        {"n": 2, "t": "Full"},
        item="select schemaname, tablename from pg_tables where tablename = 'T'",
    ) == ['vacuum (parallel 2) "own"."T"', """create table "full" as select ('Full'::text)"""]


@pytest.mark.parametrize(
    "name", [HOSTILE, "marks; drop table marks", "marks, marks", "full", "", None]
)
def test_a_name_cannot_become_sql(marked, name):
    with pytest.raises((errors.UndefinedTable, errors.NullValueNotAllowed)):
        send(marked, "vacuum param.t", {"t": name})
    assert marks(marked) == []


def test_execute_is_evaluated(marked):
    body = "execute format('vacuum %I', item.name); execute case when param.go then 'vacuum' end"
    assert statements(marked, body, {"go": False}, item="select 'A b' as name") == ['vacuum "A b"']


def test_mistakes_are_errors(db):
    db.execute("create table item (id int)")
    with pytest.raises(errors.AmbiguousColumn):
        send(db, "delete from item where id = item.id; commit", item="select 1 as id")
    with pytest.raises(errors.UndefinedColumn, match="nope"):
        statements(db, "vacuum param.nope")
    for body in ["if true then return; end if; vacuum", "vacuum; if found then null; end if"]:
        with pytest.raises(psycopg.Error, match="only inside one block"):
            statements(db, body)


SOUND = [
    "vacuum analyze item.name",
    "vacuum (parallel param.n) item.name; reindex table concurrently param.t",
    "create index concurrently param.t on marks (id)",
    "analyze item.name",
    "call purge(param.n)",
    "call purge(item.id); set search_path = param.t; select from unknown",
    "begin; insert into marks values (param.n + item.id); commit",
    "declare n int := param.n; begin delete from marks where id = n + item.id; commit; end",
    "select 1; do $$ declare n int; begin select id into n from marks; commit; end $$",
    "do $$ #variable_conflict use_column\n begin commit; end $$",
    "execute format('vacuum %I', item.name)",
    "raise notice '%', item.id; perform param.n; vacuum",
    "select found, 1 as into from (select item.id as found) param where found > 0",
]
BROKEN = {
    "vacuum analyze item.nope": "nope",
    "vacuum analyze item.name now please": "syntax error",
    "call purge(param.nope)": "nope",
    "call missing(param.n); commit": "missing",
    "begin; insert into missing values (param.n); commit": "missing",
    "begin delete from missing where id = item.id; commit; end": "missing",
    "begin if true then commit; end": "syntax error",
    "execute format('vacuum %I', item.nope)": "nope",
    "if true then return; end if; vacuum": "only inside one block",
    "select found from from": "syntax error",
}


def test_validate_understands_such_bodies(marked):
    marked.execute("create procedure purge(n int) language plpgsql as 'begin commit; end'")
    marked.define("all", kind="category")
    for number, body in enumerate([*SOUND, *BROKEN]):
        marked.define(f"all/{number}", body, items="select 1 as id, 'marks' as name")
        marked.insert("process_parameters", path=f"all/{number}", name="n", type="int")
        marked.insert("process_parameters", path=f"all/{number}", name="t")
    found = dict(
        marked.rows("""
            select body, problem from batchwork.validate('all') join batchwork.processes using (path)
        """)
    )
    assert found.keys() == BROKEN.keys(), found
    for body, problem in BROKEN.items():
        assert problem in found[body]
