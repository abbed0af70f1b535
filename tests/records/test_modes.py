import pytest

from support.billing import FAIL_ON_2_AND_3, marks, notes, rejected, series

IMPORT = ("--import", "support.handlers")
BODIES = {
    "sql": {"body": FAIL_ON_2_AND_3},
    "handler": {"kind": "python", "body": "mark"},
    "chunked": {"kind": "python", "body": "mark_many"},
}
MODES = [
    ("break", [1], [2], "error"),
    ("rollback", [], [2], "error"),
    ("continue", [1, 4], [2, 3], "warning"),
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(("mode", "left", "bad", "result"), MODES)
def test_a_bad_record_in_each_mode(marked, body, mode, left, bad, result):
    marked.define("p", items=series(4), transaction_mode=mode, **BODIES[body])
    run = marked.complete("p", *IMPORT, bad=[2, 3])
    assert (marks(marked), rejected(marked, run.run_id), run.result) == (left, bad, result)
    assert (run.items_total, run.items_done, run.items_failed) == (4, len(left), len(bad))
    assert marked.column("select item from batchwork.rejected_records")[0] == {"id": 2}


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(("mode", "left", "bad", "result"), MODES)
def test_a_deferred_constraint_rejects_its_record(marked, body, mode, left, bad, result):
    marked.execute("""
        create table known (id bigint primary key); insert into known values (1), (4);
        alter table marks add foreign key (id) references known deferrable initially deferred
    """)
    columns = BODIES[body] if body != "sql" else {"body": "insert into marks values (item.id)"}
    marked.define("p", items=series(4), transaction_mode=mode, **columns)
    run = marked.complete("p", *IMPORT)
    assert (marks(marked), rejected(marked, run.run_id), run.result) == (left, bad, result)
    assert set(marked.column("select sqlstate from batchwork.rejected_records")) == {"23503"}


@pytest.mark.parametrize("spread", ["sync", "async"])
def test_scattered_bad_records_are_each_rejected_once(marked, spread):
    body = "insert into marks values (item.id); select 1 / (item.id % 97 * (item.id / 100 - 30))"
    marked.define(
        "p", body, items=series(9000), transaction_mode="continue", transaction_type=spread
    )
    run = marked.complete("p")
    bad = [n for n in range(1, 9001) if n % 97 == 0 or n // 100 == 30]
    assert rejected(marked, run.run_id) == bad
    assert marks(marked) == sorted(set(range(1, 9001)) - set(bad))


def test_continue_stops_once_past_max_rejects(marked):
    marked.define("p", FAIL_ON_2_AND_3, items=series(4), transaction_mode="continue", max_rejects=1)
    marked.define(
        "q", "select 1 / (item.id - 2)", items=series(4), transaction_mode="continue", max_rejects=1
    )
    within, run = marked.submit("q"), marked.complete("p")
    assert (run.result, marks(marked), rejected(marked, run.run_id)) == ("error", [1], [2, 3])
    assert "max_rejects" in run.message
    assert marked.run(within).result == "warning"


def test_a_broken_body_fails_the_step_and_blames_no_record(db):
    db.define(
        "p", "insert into nowhere values (item.id)", items=series(500), transaction_mode="continue"
    )
    run = db.complete("p")
    assert (run.result, run.items_failed) == ("error", 0)
    assert "nowhere" in run.message


def test_a_bad_value_is_the_records_fault_even_if_its_error_looks_like_broken_sql(db):
    items = "select unnest(array['pg_class', 'a b &', 'missing']) as word"
    body = "select to_tsquery(item.word); select item.word::regclass"
    db.define("p", body, items=items, transaction_mode="continue")
    run = db.complete("p")
    assert (run.result, run.items_done, run.items_failed) == ("warning", 1, 2)


def test_sync_keeps_the_querys_order_on_one_worker(marked):
    marked.define(
        "p", "insert into marks values (item.id)", items=series(5000) + " order by id desc;"
    )
    marked.complete("p")
    assert marked.column("select id from marks order by seq") == list(range(5000, 0, -1))
    assert marked.value("select count(distinct pid) from marks") == 1


def test_an_item_keeps_its_types_and_values(db):
    db.execute(r"""
        create type mood as enum ('ok');
        create table source as select 0.1::float8 + 0.2 as f, 1.50::numeric(9, 2) as n, 'ok'::mood as m,
            e'a,"b"\\ (\n' as "Odd Name", '' as empty, null::text as nothing, 'null'::jsonb as j,
            '[0:1]={1,2}'::int[] as a, now() as t, '\x00ff'::bytea as b, interval '-1 mon 2 days' as i;
        create table copy (like source)
    """)
    db.define("p", "insert into copy select item.*", items="select * from source")
    db.define(
        "by ctid", "delete from source where ctid = item.ctid", items="select ctid from source"
    )
    before = db.column("select source::text from source")
    assert db.complete("p").result == "success"
    assert db.column("select copy::text from copy") == before
    db.complete("by ctid")
    assert db.rows("table source") == []


def test_records_are_fixed_when_the_step_starts(marked):
    marked.execute("insert into marks select generate_series(1, 2500)")
    marked.define(
        "p",
        "insert into marks values (item.id)",
        items="select id from marks where id > param.least",
    )
    assert marked.complete("p", least=0).items_done == 2500
    run = marked.complete("p", least=9999)
    assert (run.result, run.items_total, run.items_done) == ("success", 0, 0)


def test_only_warnings_of_work_that_was_kept_count(marked):
    body = "begin raise warning 'saw %', item.id; perform 1 / (item.id - 3); end"
    marked.define("p", body, items=series(4), transaction_mode="continue")
    marked.define("q", "begin raise warning 'odd'; end", items=series(2))
    warned = marked.submit("q")
    marked.complete("p")
    kept = marked.value("select notices from batchwork.attempt_log where path = 'p'")
    assert kept.splitlines() == ["WARNING: saw 1", "WARNING: saw 2", "WARNING: saw 4"]
    assert (marked.run(warned).result, marked.run(warned).message) == ("warning", "odd")


@pytest.mark.parametrize(
    "columns",
    [
        {"body": "insert into marks values (item.id); select 1 / (item.id % 2)"},
        {"body": "begin insert into marks values (item.id); exception when others then null; end"},
        {"kind": "python", "body": "mark"},
        {"kind": "python", "body": "mark", "transaction_mode": "rollback"},
    ],
)
def test_no_transaction_holds_more_than_64_writing_subtransactions(marked, columns):
    marked.execute("alter table marks add top xid8 default pg_current_xact_id()")
    marked.define("p", items=series(400), **{"transaction_mode": "continue"} | columns)
    assert marked.complete("p", *IMPORT).items_done >= 200
    assert max(marked.column("select count(distinct xmin::text) from marks group by top")) <= 64


@pytest.mark.parametrize(
    "columns",
    [
        {
            "body": "insert into marks values (item.id); select 1 / (item.id - 700)",
            "undo": "delete from marks where id = item.id",
        },
        {"kind": "python", "body": "mark", "undo": "unmark"},
    ],
)
def test_undo_runs_once_for_every_finished_record(marked, columns):
    marked.execute("""
        create table undone (id bigint);
        create rule log as on delete to marks do also insert into undone values (old.id)
    """)
    marked.define(
        "p", items=series(900), transaction_mode="rollback", transaction_type="async", **columns
    )
    run = marked.complete("p", *IMPORT, bad=[700])
    assert (run.result, run.items_done, marks(marked)) == ("error", 0, [])
    undone = marked.column("select id from undone")
    assert len(undone) == len(set(undone)) > 0
    assert rejected(marked, run.run_id) == [700]


def test_conflicts_between_workers_are_not_counted_against_records(marked):
    marked.execute("create table totals as select id, 0 as n from generate_series(0, 1) id")
    body = """set transaction isolation level repeatable read;
        update totals set n = n + 1 where id = item.id % 2"""
    marked.define("p", body, items=series(300), transaction_type="async")
    run = marked.complete("p", "--workers", 2)
    assert (run.result, marked.column("select n from totals")) == ("success", [150, 150])


def test_a_deadlock_is_retried(marked):
    marked.execute("create sequence tries")
    body = """begin insert into marks (note) values (item.id);
        if nextval('tries') = 2 then raise deadlock_detected; end if; end"""
    marked.define("p", body, items=series(3))
    assert (marked.complete("p").result, notes(marked)) == ("success", ["1", "2", "3"])


def test_a_batch_that_keeps_meeting_conflicts_makes_smaller_commits(marked):
    marked.execute("alter table marks add top xid8 default pg_current_xact_id()")
    body = """begin insert into marks values (item.id);
        if (select count(*) from marks where top = pg_current_xact_id()) > 20 then
            raise serialization_failure; end if; end"""
    marked.define("p", body, items=series(300))
    assert (marked.complete("p").result, marks(marked)) == ("success", list(range(1, 301)))
