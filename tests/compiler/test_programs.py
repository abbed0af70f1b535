"""What compile_body promises to the program that puts its code in a loop."""

import pytest
from psycopg import errors, sql

from support.billing import marks, note, notes

ONE = "insert into marks values (1)"
FIVE = "insert into marks select generate_series(1, 5)"


def compiled(db, body):
    return db.row("select * from batchwork_private.compile_body(%s)", body)


def run_in_loop(db, body, times=1):
    """Runs the body's code with a commit after each time, and returns its row counts."""
    program = f"""#variable_conflict error
        declare param record; batchwork_row_count bigint; batchwork_counts bigint[];
        begin
            for batchwork_job in 1 .. {times} loop
                select batchwork_job as n, 'marks' as t into param;
                batchwork_row_count := -1;
                {compiled(db, body).code}
                batchwork_counts := batchwork_counts || batchwork_row_count;
                commit;
            end loop;
            perform set_config('test.counts', batchwork_counts::text, false);
        end"""
    db.execute(sql.SQL("do {}").format(program))
    return db.value("select current_setting('test.counts')::bigint[]")


def test_return_leaves_only_the_body(marked):
    add = "insert into marks values (param.n)"
    bodies = [
        f"begin if param.n = 2 then return; end if; {add}; end",
        f"do $$ <<b>> declare x int; begin loop exit when param.n <> 2; RETURN /* now */; end loop; {add}; end b $$",
        f"begin perform 1 / (param.n - 2); {add}; exception when others then return; end",
        f"begin case param.n when 2 then return; else {add}; return; end case; {ONE}; end",
        f"if param.n = 2 then return; end if; {add}",
        f"do $$ begin perform param.n; return; {ONE}; end $$; insert into marks select param.n where param.n <> 2",
        "begin insert into marks select case when true then return else return end"
        " from (select param.n as return) r where return <> 2 and 'return;' <> ''; end",
    ]
    for body in bodies:
        assert len(run_in_loop(marked, body, 3)) == 3
        assert marks(marked) == [1, 3], body
        marked.execute("truncate marks")


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("begin exit; end", "EXIT cannot be used outside a loop"),
        ("select 1; continue when true", "CONTINUE cannot be used outside a loop"),
        ("begin return 1; end", "RETURN cannot have a parameter"),
        ("select 'open", "unterminated quoted string"),
        ("select 1 /* open", "unterminated /\\* comment"),
        ("select 1; end loop; loop select 2", "syntax error"),
    ],
)
def test_a_body_cannot_steer_the_loop_around_it(db, body, problem):
    with pytest.raises(errors.ProgrammingError, match=problem):
        run_in_loop(db, body)


def test_found_starts_false_and_follows_statements(marked):
    marked.execute("create table t (found boolean); insert into t values (true)")
    run_in_loop(marked, f"declare f boolean := found; begin {note('f or found')}; end", 2)
    run_in_loop(marked, f"select from t where found; if found then {note('found')}; end if")
    assert notes(marked) == ["false", "false", "true"]


def test_the_row_count_is_that_of_the_last_statement(marked):
    marked.execute("create procedure p() language sql as 'select 1'")
    expected = {
        FIVE: 5,
        f"{FIVE} returning id": 5,
        f"{FIVE}; update marks set id = 0 where id > 3": 2,
        f"{FIVE}; delete from marks where false": 0,
        f"with a as ({FIVE} returning id) select from a where id > 1": 4,
        f"{FIVE}; merge into marks using (select 1) s on id < 4 when matched then delete": 3,
        f"{FIVE}; table marks": 5,
        "values (1), (2)": 2,
        "select found from generate_series(1, 3) found": 3,
        "perform generate_series(1, 3)": 3,
        "create table a as select generate_series(1, 4)": 4,
        "select generate_series(1, 2) into b": 2,
        "create table c as select 1 with no data": None,
        f"{FIVE} returning id; create table d ()": None,
        f"begin {FIVE}; end": None,
        f"do $$ begin {FIVE}; end $$": None,
        f"{FIVE} returning id; return; {ONE}": None,
        f"{FIVE}; call p()": None,
        "explain select 1": None,
        "": None,
    }
    for body, count in expected.items():
        assert run_in_loop(marked, body) == [count], body
        marked.execute("truncate marks")


def test_plain_statements_stay_static(db):
    count = " get diagnostics batchwork_row_count = row_count;"
    body = "insert into bills (sqlstate, loop) select param.n, item.id from t where t.found"
    assert compiled(db, body).code == f"{body};{count}"


def test_param_can_name_a_column_or_a_table(marked):
    marked.execute("""
        create table settings (param int); insert into settings values (7);
        create table param (n int, own int); insert into param values (8, 9)
    """)
    for body in [
        "insert into marks select max(param) from settings",
        "insert into marks select param + param.n from settings",
        "insert into marks select param.own from param",
        "do $$ begin insert into marks select param + 3 from settings; end $$",
        "insert into marks select (to_jsonb(param) ->> 'n')::int from generate_series(1, 1)",
    ]:
        run_in_loop(marked, body)
    assert marks(marked) == [1, 7, 8, 9, 10]
    with pytest.raises(errors.AmbiguousColumn):
        run_in_loop(marked, "delete from param where n = param.n")


def test_a_command_takes_a_value_as_a_name(marked):
    run_in_loop(marked, f"{ONE}; analyze param.t; truncate param.t")
    assert marks(marked) == []
    marked.execute("create schema param; create table param.t as select 1")
    run_in_loop(marked, f"{ONE}; truncate param.t")
    assert (marks(marked), marked.rows("table param.t")) == ([1], [])


def test_what_a_body_calls_cannot_commit(marked):
    marked.execute(f"create procedure p(int) language plpgsql as $$ begin {ONE}; commit; end $$")
    for body in [
        "call p(1)",
        "call p(param.n)",
        "begin if true then call p(1); end if; end",
        "do $$ begin call p(1); end $$",
        "select 1; do $$ begin call p(1); end $$",
        "select 1; do $$ begin call p(param.n); end $$",
        "do $$ begin do 'begin call p(1); end'; end $$",
    ]:
        with pytest.raises(errors.InvalidTransactionTermination):
            run_in_loop(marked, body)
    assert marks(marked) == []
    unguarded = marked.value("select code from batchwork_private.compile_body('call p(1)', false)")
    assert "exception" not in unguarded


def test_leading_sets_give_the_timeout_and_the_isolation_level(db):
    level = "set transaction isolation level serializable"
    expected = {
        "set statement_timeout = 0": ("0", None),
        "SET LOCAL statement_timeout TO '5 min'": ("5 min", None),
        'set session "statement_timeout"="2s"': ("2s", None),
        "set statement_timeout = 1500.5": ("1500.5", None),
        f"set work_mem = 64; {level}; /* long */ set statement_timeout to $$1h$$": (
            "1h",
            "serializable",
        ),
        f"set statement_timeout = 1; set statement_timeout = e'2s'; {level}": (
            "2s",
            "serializable",
        ),
        "set statement_timeout = 1; set statement_timeout to default": (None, None),
        "set statement_timeout = 1; reset statement_timeout": (None, None),
        "set statement_timeout = 1; reset all": (None, None),
        "set statement_timeout = 1; reset work_mem; set lock_timeout = 2": ("1", None),
        "select 1; set statement_timeout = 1": (None, None),
    }
    for sets, settings in expected.items():
        body = compiled(db, f"{sets}; select 1")
        assert (body.statement_timeout, body.isolation) == settings, sets
        assert not body.outside_transaction
        assert "isolation" not in body.code


OUTSIDE = [
    "begin commit; end",
    "do $$ begin if true then rollback and chain; end if; end $$",
    "select 1; do 'begin loop commit; end loop; end'",
    "do language plpgsql e'begin\\n commit; end'",
    "do $$ #variable_conflict use_column\n begin do $x$ begin commit; end $x$; end $$",
    "select 1; end",
    "execute format('vacuum %I', item.name)",
    "execute 'alter table t detach partition ' || item.name || ' concurrently'",
]
REFUSED = [
    "create database d",
    "drop database if exists d",
    "alter database d set tablespace t",
    "drop tablespace if exists t",
    "reindex schema public",
    "reindex (verbose) database d",
    "reindex (concurrently) table marks",
    "reindex table concurrently marks",
    "create unique index concurrently on marks (id)",
    "cluster",
    "cluster verbose",
    "alter table marks detach partition p concurrently",
    "discard all",
    "commit prepared 'x'",
]
INSIDE = [
    "begin perform 'commit;'; /* commit; */ end",
    "declare commit int; begin commit := 1; perform case when true then commit end; end",
    "create temp table t () on commit drop",
    "create procedure p() language plpgsql as $$ begin commit; end $$",
    "create table t as select 1 as concurrently",
    "refresh materialized view concurrently v",
    "reindex table marks; cluster marks; analyze; discard temp",
    "alter table marks detach partition p",
    "alter database d set work_mem = 64",
    "execute 'cluster ' || item.name",
    "execute format('select %L', 'x; y')",
]


def test_the_text_shows_which_bodies_need_to_run_outside_a_transaction(marked):
    for body in OUTSIDE + REFUSED + INSIDE:
        assert compiled(marked, body).outside_transaction is (body not in INSIDE), body
    for statement in REFUSED:
        with pytest.raises(errors.ActiveSqlTransaction), marked.connection.transaction():
            marked.execute(statement)


def test_the_procedures_of_a_body_are_listed(db):
    body = """call s.Post(1); select 'call no()' as call; -- call no()
        do $$ begin if true then call "Mixed ""x"(); end if; do 'begin call Été$1(); call post(); end'; end $$"""
    assert compiled(db, body).procedures == ['"Mixed ""x"', '"Été$1"', "post", "s.post"]
    assert compiled(db, "select 1").procedures == []


def test_procedures_that_commit_are_found_through_their_calls(db):
    procedures = {
        "commits": ("as $$ begin if true then COMMIT; end if; end $$", True),
        "rolls_back": ("as $$ declare c cursor for select 1; begin rollback; end $$", True),
        "calls": ("as $$ begin call ping(); call /* it */ other.hidden(); end $$", True),
        "other.hidden": ("as $$ begin do 'begin call commits(); end'; end $$", True),
        "ping": ("as $$ begin call pong(); end $$", False),
        "pong": ("as $$ begin call ping(); end $$", False),
        "talks": ("as $$ begin /* commit; */ perform 'commit;', 1 as commit; end $$", False),
        "definer": ("security definer as $$ begin commit; end $$", False),
        "pinned": ("set work_mem = 64 as $$ begin call commits(); end $$", False),
    }
    for name, (definition, _) in procedures.items():
        db.execute("create schema if not exists other")
        db.execute(f"create procedure {name}() language plpgsql {definition}")
    db.superuser().execute("create procedure native() language internal as 'pg_stat_reset'")
    ask = "select batchwork_private.procedure_commits(%s)"
    anyone = db.new_role("anyone")
    for name, (_, commits) in procedures.items():
        assert anyone.value(ask, ["missing", name.split(".")[-1]]) is commits, name
    assert (anyone.value(ask, ["native"]), anyone.value(ask, [])) == (True, False)
