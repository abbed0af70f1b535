"""What an upgrade must leave as it was."""

from batchwork.install import install
from install.public_names import SNAPSHOT, public_names
from support.billing import Gate, marks, series

PRIVILEGES = """
    select oid, array(select unnest(relacl)::text order by 1) as acl from pg_class
    where relnamespace = 'batchwork'::regnamespace
    union all
    select oid, array(select unnest(proacl)::text order by 1) from pg_proc
    where pronamespace = 'batchwork'::regnamespace
    order by 1
"""


def upgrade(db):
    """Applies every file of sql/ again, as a new release does."""
    db.execute("update batchwork_private.installation set digest = 'old'")
    install(db.url)


def test_the_public_names_and_signatures_are_those_of_the_snapshot(db):
    assert public_names(db) == SNAPSHOT.read_text().splitlines(), (
        "To accept the change: PYTHONPATH=runner:tests python -m install.public_names"
    )


def test_users_views_and_grants_on_every_public_object_survive(db):
    reader = db.new_role("reader")
    relations = db.column("""
        select relname from pg_class where relnamespace = 'batchwork'::regnamespace and relkind in ('r', 'v')
    """)
    for name in relations:
        db.execute(f"create view my_{name} as table batchwork.{name}")
    db.execute(f"""
        create function start_it() returns bigint return batchwork.submit('p');
        grant select on all tables in schema batchwork, public to {reader.role};
        grant execute on all functions in schema batchwork to {reader.role} with grant option
    """)
    db.define("p", "select 1")
    db.execute("select batchwork.permit(%s, 'p', 'run')", reader.role)
    before = db.rows(PRIVILEGES)

    upgrade(db)
    assert db.rows(PRIVILEGES) == before
    run_id = reader.value("select start_it()")
    rows = {name: reader.rows(f"table my_{name}") for name in relations}
    assert [run.run_id for run in rows["task_log"]] == [run_id]


def test_a_runner_stops_at_an_upgrade_and_the_next_one_finishes_its_batch(marked):
    gate = Gate(marked)
    body = f"insert into marks values (item.id); {Gate.PASS} where item.id > 50"
    marked.define("p", body, items=series(100), transaction_type="async", pool=10)
    run_id = marked.submit("p")
    runner = marked.start_runner("--workers", 1, "--grace", 0)
    gate.wait_for()
    marked.execute("update batchwork_private.installation set digest = 'another release'")
    assert (runner.wait(20), "start the matching runner" in runner.log.read_text()) == (1, True)
    gate.open()
    upgrade(marked)
    marked.drain("--workers", 1)
    assert (marked.run(run_id).result, marks(marked)) == ("success", list(range(1, 101)))
