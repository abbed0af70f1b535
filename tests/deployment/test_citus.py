"""A coordinator and two worker nodes, with the users' tables distributed."""

import signal

import pytest

from batchwork.install import install
from support.billing import rejected
from support.citus import COORDINATOR, citus_database, crash, run_at
from support.database import wait_for

pytestmark = [
    pytest.mark.skipif(not COORDINATOR, reason="needs BATCHWORK_TEST_CITUS"),
]

# No key on bills, so that work done twice shows.
TABLES = """
    create table accounts (id int primary key, amount int);
    create table bills (account_id int, amount int check (amount > 0));
    select create_distributed_table('accounts', 'id', shard_count => 4);
    select create_distributed_table('bills', 'account_id', colocate_with => 'accounts');
"""
BODIES = {
    "each": {"body": "insert into bills values (item.id, item.amount)"},
    "chunked": {
        "body": "insert into bills select id, amount from unnest(items)",
        "options": {"chunked": True},
    },
}
BILLED = "select count(*) as bills, count(distinct account_id) as accounts from bills"


@pytest.fixture
def db(tmp_path):
    with citus_database(tmp_path) as db:
        install(db.url)
        db.execute(TABLES)
        yield db


def define(db, body, count, bad=(), **columns):
    db.execute("truncate accounts, bills")
    query = (
        "insert into accounts select id, (id <> all(%s::int[]))::int from generate_series(1, %s) id"
    )
    db.execute(query, list(bad), count)
    db.execute("delete from batchwork.processes")
    db.define(
        "bill", items="select id, amount from accounts order by id", **BODIES[body], **columns
    )


@pytest.mark.parametrize("body", BODIES)
def test_each_mode_bills_distributed_tables(db, body):
    for mode, result, kept, rejects in [
        ("continue", "warning", 298, [100, 200]),
        ("break", "error", 99, [100]),
        ("rollback", "error", 0, [100]),
    ]:
        define(db, body, 300, bad=[100, 200], transaction_mode=mode)
        run = db.complete("bill")
        found = (run.result, db.row(BILLED), rejected(db, run.run_id))
        assert found == (result, (kept, kept), rejects), run.message


def test_batchwork_stays_on_the_coordinator_and_users_ddl_does_not(db):
    db.define("ddl", "create type mood as enum ('calm'); alter table bills add note text")
    db.define("batch", "create schema made", items="select 1 as id")
    for run in map(db.complete, ("ddl", "batch")):
        assert run.result == "success", run.message
    db.execute(db.cli("dump", "ddl", check=True).stdout)
    for node in db.nodes[1:]:
        query = "select nspname from pg_namespace where nspname ~ '^(batchwork|made)'"
        assert run_at(node, query) == [("made",)]
        assert run_at(node, "select count(note), 'calm'::mood::text from bills") == [(0, "calm")]


def test_a_file_loads_into_a_distributed_table_and_an_export_keeps_its_order(db):
    content = "account_id,amount\n" + "".join(f"{n},5\n" for n in range(20))
    (db.folder / "a.csv").write_text(content)
    db.define("import", kind="import", options={"file": "a.csv", "table": "bills"})
    db.define("export", "select * from bills order by 1", kind="export", options={"file": "b.csv"})
    for path in "import", "export":
        run = db.complete(path, "--files", db.folder)
        assert run.result == "success", run.message
    assert (db.folder / "b.csv").read_text(encoding="utf-8-sig") == content


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("victim", ["runner", "node", "coordinator"])
def test_a_kill_in_mid_batch_leaves_each_record_done_once(db, body, victim):
    count = 30_000 if body == "chunked" else 10_000
    define(db, body, count, transaction_mode="continue", transaction_type="async", pool=100)
    run_id = db.submit("bill")
    runner = db.start_runner("--workers", 2)
    wait_for(lambda: db.row(BILLED)[0])
    assert db.run(run_id).status == "running"
    if victim == "runner":
        runner.signal_family(signal.SIGKILL)
        db.start_runner("--workers", 2)
    else:
        crash(db.nodes[0 if victim == "coordinator" else 1])
    nodes, db = db.nodes, db.session()
    run = db.wait_for_end(run_id, timeout=50)
    assert rejected(db, run_id) == []
    if victim == "node" and run.result == "error":
        run = db.wait_for_end(db.value("select batchwork.resume(%s)", run_id), timeout=50)
    assert run.result == "success", run.message
    # Citus finishes the commits that the crash left prepared.
    wait_for(lambda: not any(run_at(node, "table pg_prepared_xacts") for node in nodes), timeout=90)
    assert db.row(BILLED) == (count, count)
