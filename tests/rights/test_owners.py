import psycopg
import pytest
from psycopg import errors

from support.billing import note, notes


@pytest.fixture
def alice(marked):
    role = marked.new_role("alice")
    marked.define("p", "reset role; reset session authorization;" + note("session_user"))
    marked.execute("select batchwork.permit(%s, 'p', 'run')", role.role)
    return role


def test_a_run_logs_in_as_its_owner_and_has_only_its_rights(db, alice):
    db.execute("create table secret (); select batchwork.permit('" + alice.role + "', '', 'run')")
    db.define("peek", "table secret")
    alice.submit("p")
    peek = alice.submit("peek")
    db.drain()
    assert notes(db) == [alice.role]
    assert "permission denied" in alice.run(peek).message


def test_a_stranger_can_do_and_see_nothing(db, alice):
    run_id = alice.submit("p")
    stranger = db.new_role("stranger")
    for path in ("p", "nope"):
        with pytest.raises(errors.InsufficientPrivilege):
            stranger.submit(path)
    with pytest.raises(psycopg.Error, match="is not yours"):
        stranger.execute("select batchwork.cancel(%s)", run_id)
    for name in ("processes", "scheduled_jobs", "task_log", "step_log", "settings", "permissions"):
        assert stranger.rows(f"table batchwork.{name}") == []


def test_roles_see_and_steer_only_their_own(db, alice):
    theirs, mine = db.submit("p"), alice.submit("p")
    assert alice.column("select run_id from batchwork.task_log") == [mine]
    assert alice.execute("update batchwork.scheduled_jobs set priority = 1").rowcount == 1
    with pytest.raises(psycopg.Error, match="is not yours"):
        alice.execute("select batchwork.cancel(%s)", theirs)
    with pytest.raises(errors.InsufficientPrivilege):
        alice.execute("update batchwork.scheduled_jobs set owner = %s", db.role)
    for maker, owner in [(alice, db), (db, alice)]:
        with pytest.raises(errors.InsufficientPrivilege):
            maker.insert("scheduled_jobs", job_name="p", owner=owner.role)
    db.execute("select batchwork.cancel(%s)", mine)
    assert alice.run(mine).status == "canceled"


def test_proof_of_the_caller_cannot_be_forged(db, alice):
    with pytest.raises(errors.CheckViolation):
        alice.execute(
            "select batchwork_private.set_permission(%s, %s, '', 'admin', false)",
            db.role,
            alice.role,
        )
    db.superuser().execute(f"create schema lair authorization {alice.role}")
    alice.execute(f"""
        grant usage on schema lair to public;
        create function lair.bait() returns void language sql security definer
            as $$ select batchwork.permit('{alice.role}', '', 'admin') $$
    """)
    with pytest.raises(errors.InsufficientPrivilege):
        db.execute("select lair.bait()")


def test_a_hostile_search_path_touches_nothing(db, alice):
    db.superuser().execute(f"create schema lair authorization {alice.role}")
    alice.execute("""
        create function lair.clock() returns timestamptz language sql return to_timestamp(1 / (random() * 0)::int);
        create function lair.submit(text, jsonb) returns bigint language sql return -1;
        create function lair.nextval(text) returns bigint language sql return -1;
        create temp table scheduled_jobs (job_name text); create temp table steps (run_id bigint);
        create temp table processes (path text); create temp table inserted (job_name text, owner text);
        set search_path = pg_temp, lair, pg_catalog, public
    """)
    run_id = alice.submit("p")
    db.drain()
    assert (run_id > 0, alice.run(run_id).result) == (True, "success")
    assert (
        alice.value("select (select count(*) from scheduled_jobs) + (select count(*) from steps)")
        == 0
    )


def test_ownership_follows_a_rename_and_never_passes_to_a_namesake(db, alice):
    namesake = db.new_role("namesake")
    alice.insert("scheduled_jobs", job_name="p", fired_at="2999-01-01")
    db.superuser().execute(f"""
        alter role {alice.role} rename to {alice.role}_2; alter role {namesake.role} rename to {alice.role}
    """)
    assert namesake.rows("table batchwork.scheduled_jobs") == []
    with pytest.raises(errors.InsufficientPrivilege):
        namesake.submit("p")
    db.execute("select batchwork.permit(%s, 'p', 'run')", alice.role)
    namesake.submit("p")
    assert namesake.column("select owner from batchwork.scheduled_jobs") == [alice.role]
    assert alice.column("select owner from batchwork.scheduled_jobs") == [f"{alice.role}_2"]


def test_a_dropped_roles_jobs_stop_with_a_reason(db, alice):
    alice.insert("scheduled_jobs", job_name="p", repeat="1 second")
    alice.connection.close()
    db.superuser().execute(f"drop role {alice.role}")
    assert db.complete("p").result == "success"
    stopped = db.row("select * from batchwork.task_log where status = 'skipped'")
    assert (alice.role in stopped.message, "no longer exists" in stopped.message) == (True, True)
    assert db.rows("table batchwork.upcoming") == []


def test_a_run_stays_pending_while_its_owner_cannot_log_in(db, alice):
    run_id = alice.submit("p")
    db.superuser().execute(f"alter role {alice.role} nologin")
    with pytest.raises(psycopg.Error, match="has no LOGIN"):
        alice.submit("p")
    db.start_runner("--workers", 1)
    db.wait_for_end(db.submit("p"))
    run = db.run(run_id)
    assert (run.status, alice.role in run.message, ".pgpass" in run.message) == (
        "pending",
        True,
        True,
    )
    db.superuser().execute(f"alter role {alice.role} login")
    assert db.wait_for_end(run_id).result == "success"


def test_a_permission_is_checked_again_when_the_run_starts(db, alice):
    run_id = alice.submit("p")
    db.execute("select batchwork.forget(%s, 'p')", alice.role)
    db.drain()
    assert (db.run(run_id).result, notes(db)) == ("error", [])
