import signal

import pytest
from psycopg.conninfo import make_conninfo

from support.billing import Gate, marks, note, notes, series
from support.pooler import pgbouncer, tenant_router


@pytest.fixture
def owner(marked):
    owner = marked.new_role("owner")
    marked.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    return owner


def through(port, session):
    return make_conninfo(session.url, host="127.0.0.1", port=port)


def test_a_runner_works_and_recovers_in_session_mode(db, owner):
    gate = Gate(db)
    body = f"insert into marks values (item.id, session_user); {Gate.PASS}"
    db.define("p", body, items=series(100), transaction_type="async")
    with pgbouncer(db, "session", [db.role, owner.role]) as port:
        run_id = db.session(through(port, owner)).submit("p")
        runner = db.start_runner("--db", through(port, db), "--workers", 2)
        gate.wait_for(2)
        runner.signal_family(signal.SIGKILL)
        gate.open()
        db.drain("--db", through(port, db), "--workers", 2)
    assert (db.run(run_id).result, marks(db)) == ("success", list(range(1, 101)))
    assert set(notes(db)) == {owner.role}


def test_recovery_spares_a_backend_that_the_pooler_has_handed_on(db, owner):
    calls = db.folder / "calls"
    db.define("p", "act", kind="python")
    run_id = owner.submit("p", do="hang", calls=str(calls))
    with pgbouncer(db, "session", [db.role, owner.role]) as port:
        options = ["--db", through(port, db), "--workers", 1]
        runner = db.start_runner(*options, "--import", "support.handlers")
        db.wait_until("select status = 'running' from batchwork.task_log")
        pid = db.value("select backend_pid from batchwork.attempt_log")
        runner.signal_family(signal.SIGKILL)
        owner.wait_until("select query = 'DISCARD ALL' from pg_stat_get_activity(%s)", pid)
        client = db.session(through(port, owner))
        assert client.value("select pg_backend_pid()") == pid
        db.drain(*options)
        assert client.run(run_id).status == "pending"


def test_in_transaction_mode_clients_submit_and_a_runner_refuses_to_start(db, owner):
    db.define("p", note("param.text"))
    with pgbouncer(db, "transaction", [db.role, owner.role]) as port:
        refused = db.cli("run", "--db", through(port, db))
        assert (refused.returncode, "transaction mode" in refused.stderr) == (1, True)
        assert "Traceback" not in refused.stderr

        # Long enough for a client's polling to reach psycopg's threshold for preparing a query.
        db.define("slow", "select pg_sleep(1.2)")
        db.start_runner("--workers", 1)
        for arguments in (["slow"], ["slow"], ["p", "-p", "text=hello"]):
            result = db.cli("submit", *arguments, "--wait", "--db", through(port, owner))
            assert result.returncode == 0, result.stderr
    assert notes(db) == ["hello"]


def test_owners_log_in_with_the_suffix_that_the_pooler_wants(marked, owner):
    db = marked
    db.define("p", note("session_user"))
    owner.submit("p")
    db.submit("p")
    with tenant_router(db, ".project") as port:
        plain = {"sslmode": "disable", "gssencmode": "disable", "host": "127.0.0.1", "port": port}
        url = make_conninfo(db.url, user=f"{db.role}.project", **plain)
        passfile = db.folder / "pgpass"
        passfile.touch(0o600)
        passfile.write_text(f"*:*:*:{owner.role}.project:{owner.role}\n")
        db.drain(env={"BATCHWORK_DB": url, "PGPASSFILE": str(passfile)})
    assert sorted(notes(db)) == sorted([owner.role, db.role])
