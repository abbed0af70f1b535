"""The extract kind, from a second PostgreSQL server and from a SQLite file."""

import contextlib
import sqlite3
from decimal import Decimal

import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict

from support.database import Session, wait_for
from support.outside import all_logs, run_all, sleepers
from support.server import throwaway_server

ENDLESS = "with recursive n (id) as (select 1 union all select id + 1 from n) select id from n where id < 0"


@pytest.fixture(scope="module")
def erp():
    with throwaway_server(fsync="off") as server:
        session = Session(server.url)
        given = conninfo_to_dict(server.url)
        session.source = sqlalchemy.URL.create("postgresql", query=given).render_as_string()
        session.port = given["port"]
        yield session
        session.connection.close()


@pytest.fixture
def shop(db, tmp_path):
    db.execute("create table sales (id int primary key, amount numeric, sold_on date)")
    with contextlib.closing(sqlite3.connect(tmp_path / "my shop.db")) as source:
        source.executescript("""create table sales (ID, Amount, "Sold On");
            insert into sales values (1, 1.1, '2027-01-01'), (2, null, '2027-01-02'), (3, 3, '2027-01-03')""")
    return f"--source=shop=sqlite:///{tmp_path}/my shop.db"


def extract(source, query, table="sales", **options):
    return {"body": query, "options": {"source": source, "table": table, **options}}


def test_values_from_postgresql_arrive_unchanged(db, erp):
    query = r"""select i as id, 12345678901234567890.12 as amount, interval '1 month' as term,
        'infinity'::date as day, '"a"'::jsonb as doc, array['x', null] as tags, '\x00ff'::bytea as raw,
        e'é\t:a 100%\\' as note, null::text as blank, timestamptz '2027-01-01 00:00+05' as at
        from generate_series(1, 12000) i"""
    db.execute(f"create table wanted as {query}; create table got (like wanted)")
    db.execute("create table bound (day date, name text, n int)")
    db.define(
        "bound",
        kind="extract",
        **extract(
            "ERP", "select param.day + 1 as day, param.name::text as name, param.n as n;", "bound"
        ),
    )
    for name, type in (("day", "date"), ("name", "text"), ("n", "integer")):
        db.insert("process_parameters", path="bound", name=name, type=type)
    db.submit("bound", day="2027-01-31", name="'; drop table x; --")
    runs = run_all(
        db, "extract", env={"BATCHWORK_SOURCE_ERP": erp.source}, job=extract("erp", query, "got")
    )
    assert (runs.job.message, runs.job.items_done) == (None, 12000)
    assert db.rows("select wanted::text from wanted except select got::text from got") == []
    assert db.rows("select day::text, name, n from bound") == [
        ("2027-02-01", "'; drop table x; --", None)
    ]


@pytest.mark.parametrize(
    ("mode", "ids"), [("append", [1, 2, 9]), ("replace", [1, 2]), ("upsert", [1, 2, 9])]
)
def test_modes_from_sqlite(db, shop, mode, ids):
    db.execute("insert into sales values (9, 9)" + ", (1, 0)" * (mode != "append"))
    query = 'select * from sales where "Sold On" <= param.until'
    runs = run_all(
        db, "extract", shop, params={"until": "2027-01-02"}, job=extract("shop", query, mode=mode)
    )
    assert runs.job.result == "success"
    assert db.column("select id from sales order by id") == ids
    assert db.value("select amount from sales where id = 1") == Decimal("1.1")


def test_failures_change_nothing_and_show_no_password(db, erp, shop, tmp_path):
    db.execute("insert into sales values (9, 9)")
    erp.execute("create sequence if not exists counter")
    breaks = "select i + 0 / (i - 12000) as id from generate_series(1, 12000) i"
    runs = run_all(
        db,
        "extract",
        shop,
        f"--source=erp={erp.source}",
        f"--source=denied=postgresql://nobody:hunter2@127.0.0.1:{erp.port}/postgres",
        "--source=garbled=postgresql://nobody:hunter2@hunter3@127.0.0.1/postgres",
        f"--source=gone=sqlite:///{tmp_path}/gone.db",
        midway=extract("erp", breaks, mode="replace"),
        writes=extract("erp", "select nextval('counter') as id"),
        mistyped=extract("shop", "select 'x' as id", mode="replace"),
        misnamed=extract("shop", "select 1 as nope"),
        keyless=extract("shop", "select 1 as amount", mode="upsert"),
        denied=extract("denied", "select 1 as id"),
        garbled=extract("garbled", "select 1 as id"),
        gone=extract("gone", "select 1 as id"),
        elsewhere=extract("elsewhere", "select 1 as id"),
    )
    assert runs.midway.message == 'source "erp": division by zero'
    assert "read-only" in runs.writes.message
    assert "invalid input syntax for type integer" in runs.mistyped.message
    assert 'column "nope"' in runs.misnamed.message
    assert "upsert needs" in runs.keyless.message
    assert '"nobody"' in runs.denied.message
    assert "percent-encoded" in runs.garbled.message
    assert (runs.gone.result, (tmp_path / "gone.db").exists()) == ("error", False)
    assert runs.elsewhere.status == "pending"
    assert db.column("select id from sales") == [9]
    assert "hunter" not in all_logs(db)


def test_cancel_and_timeout_stop_the_source_too(db, erp, shop):
    db.execute("insert into sales values (9, 9)")
    stalls = "select i as id from generate_series(1, 12000) i where pg_sleep(600 * (i / 12000)) is not null"
    db.define("slow", kind="extract", **extract("erp", stalls, mode="replace"))
    db.define("endless", kind="extract", timeout="500 ms", **extract("shop", ENDLESS))
    db.define("next", "select 1")
    db.start_runner(shop, f"--source=erp={erp.source}", "--workers", 1)
    run_id = db.submit("slow")
    wait_for(lambda: sleepers(erp))
    db.execute("select batchwork.cancel(%s)", run_id)
    wait_for(lambda: not sleepers(erp))
    assert "timed out" in db.wait_for_end(db.submit("endless")).message
    assert db.wait_for_end(db.submit("next")).result == "success"
    assert (db.run(run_id).status, db.column("select id from sales")) == ("canceled", [9])


def test_the_load_has_the_owners_rights_and_row_security(db, shop):
    ann = db.new_role("ann")
    db.execute(f"""grant all on sales to {ann.role}; alter table sales enable row level security;
                   create policy low on sales using (id < 3)""")
    db.define(
        "job", kind="extract", **extract("shop", "select * from sales where id <= param.most")
    )
    db.insert("process_parameters", path="job", name="most", type="integer")
    db.execute("select batchwork.permit(%s, 'job', 'run')", ann.role)
    too_many, allowed = ann.submit("job", most=3), ann.submit("job", most=2)
    db.drain(shop, "--workers", 1)
    assert "row-level security" in db.run(too_many).message
    assert (db.run(allowed).result, db.column("select id from sales")) == ("success", [1, 2])


def test_parameters_work_as_in_a_body(db, erp):
    db.execute("create table got (a text, b text, c text, d text)")
    query = r"""select e'it\'s param.m' as a, $x$it's param.m$x$ || "param".m as b,
        concat(param."startDate", '!') as c, "param.m" as d
        from (values ('x', 'y'), ('z', 'no')) t (m, "param.m")
        where (param.m is null or m = param.m) and (param.none is null or m = param.none)
            and date '2027-01-02' > param . "startDate" """
    params = {"m": "x", "none": None, "startDate": "2027-01-01"}
    source = f"--source=erp={erp.source}"
    run = run_all(db, "extract", source, params=params, p=extract("erp", query, "got")).p
    assert db.rows("table got") == [("it's param.m", "it's param.mx", "2027-01-01!", "y")], (
        run.message
    )
