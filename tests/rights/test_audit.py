"""The audit trail, and clearing runs."""

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege

from support.tree import build, call, change, delete, role_with


class Trail:
    """What has been logged since the last look."""

    def __init__(self, db):
        self._db, self._seen = db, 0

    def new(self):
        query = "select * from batchwork.audit_log where id > %s order by id"
        rows = self._db.rows(query, self._seen)
        self._seen = max([self._seen, *(row.id for row in rows)])
        return rows

    def actions(self):
        return [row.action for row in self.new()]


@pytest.fixture
def trail(marked):
    build(marked, "c:", "c/p")
    trail = Trail(marked)
    trail.new()
    return trail


def test_a_change_names_the_role_the_login_and_both_values(db, trail):
    team, ben = role_with(db, "edit", "c"), db.new_role("ben")
    db.superuser().execute(f"grant {team.role} to {ben.role}")
    (permit,) = trail.new()
    assert (permit.path, permit.after) == ("c", {"role": team.role, "edit": "permitted"})
    ben.execute(f"set role {team.role}")
    change(ben, "c/p", "retries = 2, enabled = enabled")
    call(ben, "rename", "c/p", "q")
    delete(ben, "c/q")
    edit, rename, deletion = rows = trail.new()
    assert {(row.role, row.login) for row in rows} == {(team.role, ben.role)}
    assert (edit.action, edit.path) == ("update processes", "c/p")
    assert (edit.before, edit.after) == ({"id": 2, "retries": 0}, {"id": 2, "retries": 2})
    assert (rename.before["path"], rename.after["path"]) == ("c/p", "c/q")
    assert (deletion.before["retries"], deletion.after) == (2, None)


def test_every_public_table_is_audited(db):
    query = """
        select relname from pg_class where relnamespace = 'batchwork'::regnamespace and relkind = 'r'
            and (select count(*) from pg_trigger where tgrelid = pg_class.oid and tgname ^@ 'audit') <> 4
    """
    assert db.column(query) == []
    db.execute("""
        insert into batchwork.calendars values ('work');
        insert into batchwork.holidays values ('work', '2030-01-01');
        update batchwork.holidays set name = 'New Year'; truncate batchwork.holidays;
        update batchwork.settings set paused = true; update batchwork.settings set paused = false;
        update batchwork.settings set lease = '1 minute'; update batchwork.settings set lease = lease
    """)
    assert Trail(db).actions() == [
        *("insert calendars", "insert holidays", "update holidays", "truncate holidays"),
        *("pause", "unpause", "update settings"),
    ]


def test_recurring_jobs_are_in_it_but_neither_their_firings_nor_one_off_jobs(db, trail):
    db.insert("scheduled_jobs", job_name="c/p", repeat="daily")
    db.insert("scheduled_jobs", job_name="c/p")
    db.submit("c/p")
    db.drain()
    db.execute("update batchwork.scheduled_jobs set priority = 1")
    db.execute("delete from batchwork.scheduled_jobs")
    assert [(row.action, row.path) for row in trail.new()] == [
        (f"{verb} scheduled_jobs", "c/p") for verb in ("insert", "update", "delete")
    ]


def test_steering_and_rights_are_in_it(db, trail):
    ben = role_with(db, "edit", "c")
    run_id = ben.submit("c/p")
    call(ben, "cancel", run_id)
    resumed = call(ben, "resume", run_id)
    change(ben, "c/p", "retries = 1")
    call(db, "approve", "c")
    call(db, "exclude", ben.role, "c/p", "run")
    call(db, "exclude", ben.role, "c/p", "run")
    call(db, "forget", ben.role, "c/p")
    call(db, "restart_services")
    rows = {row.action: row for row in trail.new()}
    assert list(rows) == [
        *("permit", "cancel", "resume", "update processes", "approve"),
        *("exclude", "forget", "restart_services"),
    ]
    assert (rows["cancel"].role, rows["cancel"].run_id) == (ben.role, run_id)
    assert rows["resume"].after == {"run_id": resumed}
    assert rows["approve"].after == {"edited_by": ben.role, "retries": "1"}
    assert rows["forget"].before == {"role": ben.role, "run": "excluded"}


def test_only_administrators_read_it_and_nobody_edits_it(db, trail):
    assert role_with(db, "inspect", "").rows("table batchwork.audit_log") == []
    for session in db, role_with(db, "admin", ""):
        assert session.rows("table batchwork.audit_log")
        for statement in [
            "delete from batchwork.audit_log",
            "update batchwork.audit_log set role = 'x'",
            "insert into batchwork.audit_log values (now(), 'x', 'x', 'x')",
            "truncate batchwork_private.audit",
        ]:
            with pytest.raises(InsufficientPrivilege):
                session.execute(statement)


def test_it_is_kept_for_keep_audit(db, trail):
    db.set_clock("2090-01-01")
    db.insert("calendars", name="old")
    db.set_clock("2096-01-01")
    db.insert("calendars", name="recent")
    db.set_clock("2097-01-02")
    db.start_runner("--workers", 1)
    db.wait_until("select count(*) = 1 from batchwork.audit_log")
    assert db.value("select after ->> 'name' from batchwork.audit_log") == "recent"


def test_only_an_administrator_clears_a_run_within_its_own_keep_history(db, trail):
    db.define("c/kept", "select 1", keep_history="7 years")
    ben = role_with(db, "edit", "c")
    kept, *_ = [ben.submit(path) for path in ("c/kept", "c/p", "c/p")]
    db.drain()
    change(ben, "c/kept", "keep_history = null")
    trail.new()
    with pytest.raises(psycopg.Error, match="only an administrator may clear"):
        call(ben, "clear_finished", kept)
    assert db.cli("clear", "--db", ben.url).stdout == "Cleared 2 runs.\n"
    assert call(db, "clear_finished", kept) == 1
    assert [(row.role, row.path, row.run_id, row.before["runs"]) for row in trail.new()] == [
        (ben.role, "c/p", None, 2),
        (db.role, "c/kept", kept, 1),
    ]
