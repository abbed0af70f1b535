import psycopg
import pytest

from support.billing import marks, note, notes, series

ONE = "insert into marks values (1)"

BODIES = {
    "statements": f"select 1; {ONE} returning id; values (1); table marks; show work_mem;;",
    "with": f"with a as ({ONE} returning id) select * from a; with b as (select 1) delete from marks where false",
    "quotes": f"""select ';', e'\\';', $$;$$, $a$ $$; ^x$$a$, 'it''s;' as ";", 1 as a$b$; {ONE}""",
    "comments": f"-- first; '\n/* a /* b; */ ' */ {ONE} -- last",
    "block": f"declare n int := 1; begin if n = 1 then {ONE}; end if; end",
    "bare block": f"BEGIN\n {ONE};\n return; {ONE}; END;",
    "do": f"do $x$ begin {ONE}; end $x$;",
    "select into": "select 1 as n into temp table copy; insert into marks select n from copy",
    "function": "create or replace function f() returns int language sql begin atomic"
    " select case when true then 1 end; end; insert into marks values (f())",
    "call": "call add_one()",
    "explain": f"explain analyze {ONE}",
    "brackets": f"(select 1) union (select 2); {ONE}",
    "no spaces": f"select(1);select'é';{ONE}",
    "byte order mark": f"\ufeff{ONE}",
    "out argument": f"call echo(1, null); {ONE}",
    "cursor": f"declare c no scroll cursor for select 1; fetch c; close c; {ONE}",
    "prepared": "prepare q(int) as insert into marks values ($1); execute q(1); deallocate q",
}


@pytest.mark.parametrize("items", [None, series(1)])
def test_every_form_of_body_runs_in_a_transaction(marked, items):
    marked.execute(f"create procedure add_one() language sql as '{ONE}'")
    marked.execute("create procedure echo(n int, out m int) language sql as 'select n'")
    runs = {
        name: marked.submit(marked.define(name, body, items=items).path)
        for name, body in BODIES.items()
    }
    marked.drain()
    outcomes = {
        name: (marked.run(run).result, marked.run(run).message) for name, run in runs.items()
    }
    assert outcomes == dict.fromkeys(BODIES, ("success", None))
    assert marks(marked) == [1] * len(BODIES)


def test_bodies_that_cannot_run_in_a_transaction_work_and_say_so(marked):
    marked.execute(f"create procedure commits() language plpgsql as $$ begin {ONE}; commit; end $$")
    bodies = [
        "vacuum marks",
        "create index concurrently on marks (id)",
        "call commits()",
        f"BEGIN; {ONE}; COMMIT; begin; {ONE}; rollback;",
        f"begin {ONE}; commit; end",
        f"savepoint a; {ONE}; rollback to a",
        "set transaction read only; select 1 / (current_setting('transaction_read_only') = 'on')::int",
    ]
    runs = [marked.submit(marked.define(f"p{n}", body).path) for n, body in enumerate(bodies)]
    marked.drain("--workers", 1)
    for run in map(marked.run, runs):
        assert (run.result, run.message) == ("success", "ran outside a transaction")
    assert marks(marked) == [1, 1, 1]


def test_param_and_item_reach_every_statement_whatever_their_names(marked):
    marked.execute(
        f"create procedure say(t text, out n int) language sql as $${note('t')}; select 1$$"
    )
    words = "concat(param.from, param.TO, item.end, item.loop, item.into, ' item.end')"
    bodies = [
        note(words),
        f"call say({words}, null)",
        f"select 1; do $$ begin {note(words)}; end $$",
    ]
    items = "select 3 as end, param.to * 2 as loop, 5 as into"
    for number, body in enumerate(bodies):
        marked.submit(marked.define(f"p{number}", body, items=items).path, **{"from": 1, "to": 2})
    marked.drain("--workers", 1)
    assert notes(marked) == ["12345 item.end"] * 3


def test_a_body_must_commit_what_it_begins(marked):
    marked.define("p", f"begin; {ONE}")
    assert "did not commit" in marked.complete("p").message
    assert marks(marked) == []


def test_a_failed_body_leaves_nothing_and_names_the_cause(marked):
    marked.define("typo", "selec 1")
    marked.define("p", f"{ONE}; select * from nowhere")
    typo, run = marked.submit("typo"), marked.complete("p")
    assert (run.result, run.message) == ("error", 'relation "nowhere" does not exist')
    assert "syntax error" in marked.run(typo).message
    assert marked.value("select sqlstate from batchwork.attempt_log where path = 'p'") == "42P01"
    assert marks(marked) == []


@pytest.mark.parametrize("rest", ["", "and found is null", "returning 1 as loop"])
def test_a_name_that_could_be_a_column_is_an_error(db, rest):
    db.execute(
        "create table item (id int, n int, found int); insert into item values (1, 0), (2, 0)"
    )
    db.define("p", f"update item set n = 1 where id = item.id {rest}", items=series(1))
    run = db.complete("p")
    assert (run.result, "ambiguous" in run.message) == ("error", True)
    assert db.column("select n from item") == [0, 0]


def test_every_query_of_a_process_can_read_a_column_named_found(marked):
    marked.execute(
        "create table t (id int, found boolean); insert into t values (1, true), (2, false)"
    )
    query = "from t where found = param.wanted"
    marked.define(
        "p",
        "insert into marks select item.id from t where found",
        items=f"select id {query}",
        only_if=f"select true {query}",
        validate_first=True,
    )
    marked.define("c", f"select id {query}", kind="check")
    assert marked.complete("p", wanted=False).message is None
    assert marks(marked) == [2]
    assert marked.complete("c", wanted=False).message == "1 row failed the check"


def test_a_warning_becomes_the_result_and_notices_are_kept(db):
    db.define("p", "begin raise notice 'hello'; raise warning 'low balance'; end")
    run = db.complete("p")
    assert (run.result, run.message) == ("warning", "low balance")
    assert (
        db.value("select notices from batchwork.attempt_log")
        == "NOTICE: hello\nWARNING: low balance"
    )


def test_one_job_leaves_nothing_for_the_next(marked):
    litter = "set work_mem = '77MB'; create temp table t (); select pg_advisory_lock(1); prepare q as select;"
    marked.define("litter", litter + "set search_path = pg_catalog")
    marked.define("fail", litter + "select 1/0")
    marked.define(
        "look",
        note("""concat_ws(' ', current_setting('work_mem') <> '77MB', to_regclass('pg_temp.t'),
            (select count(*) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory'),
            (select count(*) from pg_prepared_statements))"""),
    )
    for path in ("litter", "look", "fail", "look"):
        marked.submit(path)
    marked.drain("--workers", 1)
    assert notes(marked) == ["t 0 0"] * 2


def test_a_leading_set_transaction_chooses_the_isolation_level(marked):
    body = "set transaction isolation level serializable, read write;" + note(
        "current_setting('transaction_isolation')"
    )
    marked.define("p", body)
    assert marked.complete("p").message is None
    assert notes(marked) == ["serializable"]


def test_only_if_and_disabled_skip_the_step(marked):
    marked.define("p", ONE, only_if="select param.go")
    marked.define("off", ONE, enabled=False, queue="nobody")
    runs = [marked.submit("p", go=False), marked.submit("p", go=True), marked.submit("off")]
    marked.drain()
    assert [marked.run(run).status for run in runs] == ["skipped", "finished", "skipped"]
    assert marks(marked) == [1]


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"path": "a/b"}, 'parent "a" does not exist'),
        ({"path": "x" * 64}, "1 to 63 characters"),
        ({"path": "a//b"}, "1 to 63 characters"),
        ({"kind": "shell"}, 'unknown kind "shell"'),
        ({"options": {"colour": 1}}, 'unknown option "colour"'),
        ({"kind": "check", "options": {"severity": "fatal"}}, 'option "severity" must be one of'),
        ({"kind": "wait", "body": None, "options": {"for": "soon"}}, "must be an interval"),
        ({"transaction_mode": "skip"}, "break_rollback_or_continue"),
        ({"lock_retries": 11}, "0_to_10"),
        ({"body": "x" * 1_100_000}, "at most 1 MB"),
    ],
)
def test_a_bad_definition_is_refused_with_the_reason(db, columns, problem):
    with pytest.raises(psycopg.Error, match=problem):
        db.define(**{"path": "p", "body": "select 1"} | columns)
