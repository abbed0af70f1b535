"""Modes, bad rows and outcomes of an import."""

import datetime
import random
from decimal import Decimal

import pytest

from support.files import workbook

FOUR = "id,name,amount\n1,a,1\n2,b,oops\n3,c,-1\n4,d,4\n"


@pytest.fixture(autouse=True)
def table(site):
    site.db.execute(
        "create table t (id int primary key, name text, amount numeric check (amount >= 0))"
    )


def ids(site):
    return site.db.column("select id from t order by id")


def test_files_are_loaded_in_order_and_archived(site):
    site.put("B.xlsx", workbook(["Amount", "ID"], [0.1 + 0.2, 3]), "in")
    run = site.take_in('id,name,amount\n1,"a, ""b""\nc",1.50\n2,,\n')
    assert (run.result, run.items_done) == ("success", 3), run.message
    assert site.db.rows("select * from t") == [
        (1, 'a, "b"\nc', Decimal("1.50")),
        (2, None, None),
        (3, None, Decimal("0.3")),
    ]
    assert site.listing("in") == ["BATCH/B.xlsx", "BATCH/a.csv"]


@pytest.mark.parametrize(
    ("options", "left", "lines", "result", "outcome"),
    [
        ({"transaction_mode": "break"}, [], [3], "error", "refused"),
        ({"transaction_mode": "rollback"}, [], [3], "error", "refused"),
        ({"transaction_mode": "continue"}, [1, 4], [3, 4], "warning", "loaded"),
        ({"transaction_mode": "continue", "max_rejects": 1}, [], [3, 4], "error", "refused"),
    ],
)
def test_bad_rows_follow_the_transaction_mode(site, options, left, lines, result, outcome):
    run = site.take_in(FOUR, **options)
    assert (run.result, ids(site)) == (result, left), run.message
    assert [line for line, _ in site.rejects(run)] == lines
    assert (run.items_done, run.items_failed) == (len(left), len(lines))
    assert site.outcomes(run) == {"a.csv": outcome}
    assert site.listing("in") == ["BATCH/a.csv" if outcome == "loaded" else "BATCH/failed/a.csv"]


def test_break_leaves_later_files_and_rollback_takes_back_earlier_ones(site):
    site.put("b.csv", "id\n9\n", "in")
    site.take_in(FOUR)
    assert site.listing("in") == ["BATCH/failed/a.csv", "b.csv"]
    site.take_in("id\nx\n", name="c.csv", transaction_mode="rollback")
    assert ids(site) == []


def test_bad_rows_are_found_by_line_in_a_long_file(site):
    bad = {7: "1,twin,1", 9_000: "9000,a,-1", 9_001: "9001,a", 30_000: "x,a,1", 39_999: "2,twin,1"}
    rows = [bad.get(n, f'{n},"two\nlines",1' if n == 100 else f"{n},a,1") for n in range(1, 40_000)]
    run = site.take_in("\n".join(["id,name,amount", *rows]), transaction_mode="continue")
    assert [line for line, _ in site.rejects(run)] == [n + 1 + (n > 100) for n in bad]
    assert ids(site) == [n for n in range(1, 40_000) if n not in bad]


@pytest.mark.parametrize("limit", [None, 0, 7])
def test_scattered_bad_rows_leave_exactly_the_good_ones(site, limit):
    chance = random.Random(limit or 1)
    bad = {n: chance.choice(["-1", "-1", "x"]) for n in sorted(chance.sample(range(20_000), 40))}
    rows = (f"{n},{'a' * 100},{bad.get(n, 1)}" for n in range(20_000))
    content = "\n".join(["id,name,amount", *rows])
    run = site.take_in(content, transaction_mode="continue", max_rejects=limit)
    found = list(bad)[: None if limit is None else limit + 1]
    assert [line - 2 for line, _ in site.rejects(run)] == found
    assert ids(site) == [n for n in range(20_000 if limit is None else 0) if n not in bad]
    assert run.items_done == len(ids(site))


def test_no_more_than_64_subtransactions_write(site):
    rows = (f"{n},a,{-1 if n % 3 == 0 else 1}" for n in range(600))
    site.take_in("\n".join(["id,name,amount", *rows]), transaction_mode="continue")
    count, writers = site.db.row("select count(*), count(distinct xmin::text) as x from t")
    assert count == 400
    assert writers <= 64


def test_replace_takes_all_files_or_leaves_the_table(site):
    site.db.execute("insert into t values (7)")
    assert site.take_in(FOUR, mode="replace").result == "error"
    assert site.take_in("id,name\n", mode="replace").result == "error"
    assert ids(site) == [7]
    site.put("b.csv", "id\n2\n", "in")
    assert site.take_in("id\n1\n", mode="replace").result == "success"
    assert ids(site) == [1, 2]


def test_upsert_changes_only_the_files_columns_and_the_later_row_wins(site):
    site.db.execute("insert into t values (1, 'old', 5)")
    run = site.take_in("id,name\n1,new\n2,first\n2,second\n", mode="upsert")
    assert run.result == "success", run.message
    assert site.db.rows("select * from t order by id") == [(1, "new", 5), (2, "second", None)]
    assert (
        "upsert needs a primary key" in site.take_in("id\n3\n", mode="upsert", key=["name"]).message
    )


def test_upsert_keeps_every_row_whose_key_is_null(site):
    site.db.execute("alter table t add unique (name)")
    site.take_in("id,name\n1,\n2,\n3,a\n4,a\n", mode="upsert", key=["name"])
    assert ids(site) == [1, 2, 4]


def test_an_appended_file_is_never_loaded_twice(site):
    site.db.execute("alter table t drop constraint t_pkey")
    site.take_in("id\n1\n")
    assert "it is a repeat" in site.take_in("id\n1\n", file="**/*.csv").message
    assert ids(site) == [1]


@pytest.mark.parametrize("result", ["error", "warning", "success"])
def test_if_missing(site, result):
    run = site.run(site.importer(if_missing=result))
    assert (run.result, run.message) == (result, "no file matches in/*")


def test_a_parameter_is_text_in_the_pattern(site):
    site.put("day_1.csv", "id\n1\n", "in")
    site.put("day_2.csv", "id\n2\n", "in")
    path = site.importer(file="in/day_{day}.csv")
    assert "no file matches" in site.run(path, day="*").message
    assert "outside" in site.run(site.importer(file="{top}/*"), top="..").message
    assert "day" in site.run(path).message
    assert site.run(path, day=2).result == "success"
    assert ids(site) == [2]


def test_a_missing_table_leaves_the_file_waiting(site):
    assert "nowhere" in site.take_in("id\n1\n", table="nowhere").message
    assert site.listing("in") == ["a.csv"]


def test_defaults_identities_and_quoted_names(site):
    site.db.execute(
        """create table "Odd %s" (id int generated always as identity, "Due Date" date, paid bool,
               state text default 'new')"""
    )
    run = site.take_in("due_date;PAID\n31.01.2024;yes\n", table='"Odd %s"')
    expected = [(1, datetime.date(2024, 1, 31), True, "new")]
    assert site.db.rows('select * from "Odd %s"') == expected, run.message


def test_row_security_applies(site):
    db, clerk, path = site.db, site.db.new_role("clerk"), site.importer("continue")
    db.execute("select batchwork.permit(%s, %s, 'run')", clerk.role, path)
    db.execute(
        f"""grant all on t to {clerk.role}; alter table t enable row level security;
            create policy small on t using (id < 5)"""
    )
    site.put("a.csv", "id\n1\n", "in")
    assert db.wait_for_end(clerk.submit(path)).result == "success"
    site.put("b.csv", "id\n9\n", "in")
    assert "row-level security" in db.wait_for_end(clerk.submit(path)).message
    assert ids(site) == [1]


def test_a_deferred_constraint_rejects_its_row(site):
    site.db.execute("alter table t add unique (name) deferrable initially deferred")
    run = site.take_in("id,name\n1,a\n2,a\n3,b\n", transaction_mode="continue")
    assert ([line for line, _ in site.rejects(run)], ids(site)) == ([3], [1, 3])


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_long_runs_of_bad_rows_end_at_the_first_good_one(site, mode):
    site.db.execute("drop table t")
    site.db.execute("create table t (id int primary key, parent int references t, note text)")
    parents = [-1] * 600 + ["", 600] + [-1] * 20 + [601]
    rows = "".join(f"{n},{parent},it's 5%\n" for n, parent in enumerate(parents))
    run = site.take_in(f"id,parent,note\n{rows}", mode=mode, transaction_mode="continue")
    assert site.db.column("select id from t order by 1") == [600, 601, 622]
    rejects = site.rejects(run)
    assert [line for line, _ in rejects] == [*range(2, 602), *range(604, 624)]
    assert len({message.partition(":")[2] for _, message in rejects}) == 1
