"""Edits of a batch, settings that would do nothing, and bodies for a whole chunk."""

import psycopg
import pytest

from support.billing import Gate, marks, rejected, series
from support.tree import change

MARK = "insert into marks values (item.id)"
CHUNKED = {"options": {"chunked": True}}
AS_ONE_STATEMENT = "items = null, body = 'insert into marks values (0)', transaction_type = 'sync'"


def test_a_batch_that_was_rewritten_as_one_statement_is_not_resumed(marked):
    marked.define("p", f"{MARK}; select 1 / (item.id - 5)", items=series(100))
    run_id = marked.complete("p").run_id
    change(marked, "p", AS_ONE_STATEMENT)
    refused = marked.value("select batchwork.resume(%s)", run_id)
    marked.drain()
    assert ("no items any more" in marked.run(refused).message, marks(marked)) == (
        True,
        [1, 2, 3, 4],
    )
    change(marked, "p", f"items = 'select 0 as id', body = '{MARK}'")
    marked.execute("select batchwork.resume(%s)", refused)
    marked.drain()
    assert marks(marked) == list(range(1, 101))


@pytest.mark.parametrize("moment", ["listing", "records"])
@pytest.mark.parametrize(
    "edit", [AS_ONE_STATEMENT, "kind = 'python', body = 'absent'", "transaction_mode = 'rollback'"]
)
def test_an_edit_does_not_change_a_batch_that_has_started(marked, edit, moment):
    gate = Gate(marked)
    items = series(100) + f" where ({Gate.PASS})::text = ''" * (moment == "listing")
    body = f"{MARK}; {Gate.PASS}; select 1 / (item.id - 90)"
    marked.define("p", body, items=items, transaction_type="async")
    run_id = marked.submit("p")
    runner = marked.start_runner("--workers", 1)
    gate.wait_for()
    change(marked, "p", edit)
    runner.terminate()
    gate.open()
    runner.wait()
    marked.drain("--workers", 1)
    assert (marks(marked), rejected(marked, run_id)) == (list(range(1, 90)), [90])


@pytest.mark.parametrize(
    ("columns", "meant"),
    [
        ({"kind": "group", "transaction_mode": "rollback"}, "one body"),
        ({"kind": "call", "body": "x", "transaction_mode": "continue"}, "continue_on_error"),
        ({"kind": "group", "transaction_type": "async"}, "parallel"),
        ({"pool": 5}, "items"),
        ({"items": "select", "pool": 5}, "async"),
        ({"items": "select", "max_rejects": 5}, "continue"),
        ({"items": "select", "undo": "select"}, "rollback"),
        ({"items": "select", "continue_on_error": True}, "transaction_mode"),
        ({"items": "select", "undo": "-- to do", "transaction_mode": "rollback"}, "empty"),
        ({"lock_retries": 3}, "group"),
        (CHUNKED, "items"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(db, columns, meant):
    with pytest.raises(psycopg.Error, match=f"does nothing here: .*{meant}"):
        db.insert("processes", path="p", **columns)


def test_such_a_setting_that_is_already_stored_is_only_listed(db):
    db.define("g", kind="group", validate_first=True)
    db.define("g/p", "select")
    db.execute("""
        select batchwork_private.set_maintenance(true);
        update batchwork.processes set pool = 5 where path = 'g/p'
    """)
    change(db, "g/p", "retries = 1")
    dump = db.value("select batchwork.dump('g')")
    db.execute("delete from batchwork.processes")
    db.execute(dump)
    db.execute("select batchwork.copy('g', '', 'h')")
    for path in "gh":
        (problem,) = db.column("select problem from batchwork.validate(%s)", path)
        assert problem.startswith("pool does nothing here")
    assert db.complete("g").result == "success"


@pytest.mark.parametrize(
    "body",
    [
        "insert into marks select item.id from unnest(items) item where param.n = 1",
        "insert into marks select id from unnest(items) item join source using (id) where not found",
        "declare one record; begin foreach one in array items loop"
        " insert into marks values (one.id); end loop; end",
        "select 1; do $$ begin insert into marks select (unnest(items)).id; end $$",
        "call mark_all(items, null)",
    ],
)
def test_a_chunked_body_reads_items_anywhere(marked, body):
    marked.execute("""
        create table source as select id, false as found from generate_series(1, 2500) id;
        create procedure mark_all(given anyarray, out unused int) language plpgsql as
            $$ begin execute 'insert into marks select id from unnest($1)' using given; end $$
    """)
    marked.define("p", body, items="select id from source", **CHUNKED)
    assert marked.rows("select * from batchwork.validate('p')") == []
    run = marked.complete("p", n=1)
    assert (run.message, marks(marked)) == (None, list(range(1, 2501)))


def test_a_chunked_body_gets_whole_chunks_and_so_does_its_undo(marked):
    body = "insert into marks select cardinality(items); select 1 / (id - 4500) from unnest(items)"
    undo = "insert into marks select -cardinality(items)"
    columns = {"transaction_mode": "rollback", "transaction_type": "async", "undo": undo}
    marked.define("p", body, items=series(50_000), **CHUNKED, **columns)
    run = marked.complete("p", "--workers", 1)
    assert (rejected(marked, run.run_id), sum(marks(marked)), max(marks(marked))) == (
        [4500],
        0,
        1000,
    )


def test_validate_reads_a_chunked_body(db):
    db.define("p", "select item.nope from unnest(items) item", items=series(3), **CHUNKED)
    assert "nope" in db.value("select problem from batchwork.validate('p')")


def test_a_chunked_body_cannot_commit_by_itself(marked):
    marked.define("p", "insert into marks values (1); commit", items=series(3), **CHUNKED)
    assert ("must run in a transaction" in marked.complete("p").message, marks(marked)) == (
        True,
        [],
    )


def test_a_batch_is_not_deleted_while_it_may_need_its_undo(marked):
    body = f"insert into marks values (item.id); {Gate.PASS} where item.id = 3"
    rollback = {"transaction_mode": "rollback", "undo": "delete from marks where id = item.id"}
    marked.define("p", body, items=series(5), transaction_type="async", pool=1, **rollback)
    gate, run_id = Gate(marked), marked.submit("p")
    marked.start_runner("--workers", 1)
    gate.wait_for()
    with pytest.raises(psycopg.Error, match="may need its undo"):
        marked.execute("delete from batchwork.processes")
    marked.execute("select batchwork.cancel(%s)", run_id)
    marked.wait_for_end(run_id)
    marked.execute("delete from batchwork.processes")
    assert marks(marked) == []
