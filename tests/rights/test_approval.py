"""An edit does nothing to others until an administrator has seen and approved it."""

import psycopg
import pytest
from psycopg.errors import InsufficientPrivilege

from support.billing import Gate, notes
from support.database import wait_for
from support.tree import add_report, build, call, change, delete, role_with


@pytest.fixture
def ben(marked):
    build(marked, "c:", "c/g/", "c/g/a", "c/g/b", "c/p", "hr")
    return role_with(marked, "edit", "c")


def pending(db):
    rows = db.rows("select path, field, approved_value, new_value from batchwork.pending_changes")
    return {(path, field): (before, after) for path, field, before, after in rows}


def version(db):
    return db.value("select distinct version from batchwork.pending_changes")


def approve(db, path, seen):
    db.execute("select batchwork.approve(%s, %s)", path, seen)


def test_pending_changes_shows_every_field(db, ben):
    db.insert("process_parameters", path="c/p", name="old", default_value="1")
    change(ben, "c/p", "items = 'select 1 as id', description = 'wording'")
    change(ben, "c/p", "items = 'select 2 as id'")
    ben.execute("delete from batchwork.process_parameters")
    ben.insert("process_parameters", path="c/p", name="n", default_sql="select 7")
    change(db, "c/p", "retries = 3")
    delete(ben, "c/g/a")
    call(ben, "rename", "c/g/b", "z")
    ben.define("c/new", "select 1", timeout="1 hour")
    assert pending(db) == {
        ("c/p", "items"): (None, "select 2 as id"),
        ("c/p", "parameters.n.default_sql"): (None, "select 7"),
        ("c/p", "parameters.n.type"): (None, "text"),
        ("c/p", "parameters.n.required"): (None, "false"),
        ("c/p", "parameters.old.default_value"): ("1", None),
        ("c/p", "parameters.old.type"): ("text", None),
        ("c/p", "parameters.old.required"): ("false", None),
        ("c/g", "steps"): ('["a", "b"]', '["z"]'),
        ("c/g/z", "path"): ("c/g/b", "c/g/z"),
        ("c/new", "path"): (None, "c/new"),
        ("c/new", "kind"): (None, "sql"),
        ("c/new", "body"): (None, "select 1"),
        ("c/new", "position"): (None, "3"),
        ("c/new", "timeout"): (None, "01:00:00"),
    }
    assert db.column("select distinct edited_by from batchwork.pending_changes") == [ben.role]
    assert pending(ben) == {}
    approve(db, "c", version(db))
    assert pending(db) == {}


def test_a_copy_a_restore_and_an_edit_that_was_changed_back_all_show(db, ben):
    call(ben, "copy", "c/p", "c", "twin")
    delete(db, "c/g/a")
    call(ben, "restore", "c/g/a")
    change(ben, "c/p", "retries = 1")
    change(ben, "c/p", "retries = 0")
    assert {("c/twin", "body"), ("c/g/a", "body"), ("c/p", None)} <= pending(db).keys()


@pytest.mark.parametrize(
    "again",
    [
        lambda ben: change(ben, "c/g/a", "body = 'select 3'"),
        lambda ben: change(ben, "c/g/b", "body = 'select 3'"),
        lambda ben: ben.insert("process_parameters", path="c/g/a", name="n"),
        lambda ben: build(ben, "c/g/new"),
        lambda ben: call(ben, "move", "c/p", "c/g"),
        lambda ben: delete(ben, "c/g/b"),
    ],
)
def test_approve_takes_only_what_was_seen(db, ben, again):
    change(ben, "c/g/a", "body = 'select 2'")
    change(ben, "c/p", "body = 'select 2'")
    seen = version(db)
    again(ben)
    with pytest.raises(psycopg.Error, match="edited again"):
        approve(db, "c/g", seen)
    with pytest.raises(psycopg.Error, match="needs a version"):
        approve(db, "c/g", None)
    assert ("c/g/a", "body") in pending(db)
    approve(db, "c/g", version(db))
    db.submit("c/g")


def test_an_edit_that_commits_after_the_review_is_not_approved(db, ben):
    other_session = db.session(ben.url)
    with ben.connection.transaction():
        change(ben, "c/g/a", "body = 'select 2'")
        change(other_session, "c/p", "body = 'select 2'")
        seen = version(db)
    with pytest.raises(psycopg.Error, match='"c/g/a" has been edited again'):
        approve(db, "c", seen)
    approve(db, "c/p", seen)


@pytest.mark.parametrize(
    "edit",
    [
        lambda ben: change(ben, "c/p", "keep_history = '0'"),
        lambda ben: change(ben, "c/p", "keep_history = null"),
        lambda ben: delete(ben, "c/p"),
        lambda ben: (change(ben, "c/p", "keep_history = '0'"), delete(ben, "c/p")),
        lambda ben: (delete(ben, "c/p"), ben.define("c/p", "select 1", keep_history="0")),
        lambda ben: (
            delete(ben, "c/p"),
            call(ben, "restore", "c/p"),
            change(ben, "c/p", "keep_history = '0'"),
        ),
    ],
)
def test_an_editor_does_not_shorten_history(db, ben, edit):
    change(db, "c/p", "keep_history = '7 years'")
    db.start_runner("--workers", 1)
    kept = db.wait_for_end(db.submit("c/p")).run_id
    db.wait_for_end(db.submit("hr"))
    edit(ben)
    db.execute("update batchwork.settings set keep_history = '0'")
    db.wait_until("select count(*) = 0 from batchwork.task_log where path = 'hr'")
    assert db.column("select run_id from batchwork.task_log") == [kept]
    call(db, "empty_recycle_bin")
    call(db, "approve", "c")
    db.wait_until("select count(*) = 0 from batchwork.task_log")


def test_an_editor_neither_mails_others_nor_reads_their_reports(db, ben, smtp):
    add_report(db, "hr", "salaries")
    for name in "board", "ops", ben.role:
        db.insert("contacts", name=name, address=f"{name}@example.com")
    change(db, "c/p", "notify_when = 'always', notify_to = '{ops}'")
    ben.define("c/mail", "Pay me", kind="notify", notify_to=["board"])
    ben.define("c/report", "salaries", kind="report")
    ben.define("c/via", "c/mail", kind="call")
    for path in "c/mail", "c/report":
        with pytest.raises(InsufficientPrivilege, match="approve"):
            ben.submit(path)
        assert "approve" in ben.value("select problem from batchwork.validate(%s)", path)
    assert ben.rows("table batchwork.reports") == []
    via = ben.submit("c/via")
    change(ben, "c/p", f"notify_to = '{{ops,board,{ben.role}}}'")
    ben.submit("c/p")
    db.drain("--smtp", smtp.url)
    assert "approve" in ben.run(via).message
    assert {to for to, _ in smtp.received()} == {"ops@example.com", f"{ben.role}@example.com"}

    call(db, "approve", "c")
    smtp.refusals["board@example.com"] = "550 5.1.1 <board@example.com> is unknown"
    ben.submit("c/mail")
    db.drain("--smtp", smtp.url)
    assert ben.column("select name from batchwork.reports") == ["salaries"]
    query = "select string_agg(t::text, '') from batchwork.notifications t"
    assert "board@" in db.value(query)
    assert ("@" in ben.value(query), "delivery failed" in ben.value(query)) == (False, True)


def test_a_step_that_becomes_a_notify_while_it_runs_sends_nothing(db, ben):
    db.insert("contacts", name="board", address="board@example.com")
    change(db, "c/p", f"body = '{Gate.PASS}', notify_to = '{{board}}'")
    gate, run_id = Gate(db), ben.submit("c/p")
    db.start_runner("--workers", 1)
    gate.wait_for()
    change(ben, "c/p", "kind = 'notify', body = 'Pay me'")
    gate.open()
    assert ben.wait_for_end(run_id).result == "success"
    assert db.rows("table batchwork.notifications") == []


def wait_a_year(ben, path, **columns):
    ben.define(path, kind="wait", options={"for": "1 year"}, **columns)


def test_an_edit_does_not_hold_a_lock_name_that_others_use(db, ben):
    change(db, "hr", "lock_name = 'books'")
    change(db, "c/p", "lock_name = 'books'")
    wait_a_year(ben, "c/direct", lock_name="books")
    ben.define("c/reserves", kind="group", lock_name="mine")
    wait_a_year(ben, "c/reserves/wait")
    ben.define("c/reserves/use", "c/p", kind="call")
    for path in "c/direct", "c/reserves":
        with pytest.raises(InsufficientPrivilege, match='lock name "books"'):
            ben.submit(path)
    ben.define("c/via", "c/direct", kind="call")
    ben.define("c/trial", "c/p", kind="call")
    ben.define("c/own", "select 1", lock_name="mine")
    refused = [ben.submit("c/via"), call(ben, "test_run", "c/trial")]
    allowed = [ben.submit("c/trial"), ben.submit("c/own"), db.submit("hr")]
    db.drain()
    assert all('lock name "books"' in db.run(run_id).message for run_id in refused)
    assert {db.run(run_id).result for run_id in allowed} == {"success"}


def test_an_edit_lets_go_of_a_lock_name_that_others_come_to_use(db, ben):
    wait_a_year(ben, "c/early", lock_name="books")
    db.start_runner("--workers", 1)
    holder = ben.submit("c/early")
    wait_for(lambda: "waiting for 1 year" in (ben.run(holder).message or ""))
    change(db, "hr", "lock_name = 'books'")
    assert db.wait_for_end(db.submit("hr")).result == "success"
    assert 'lock name "books"' in ben.run(holder).message
    assert notes(db) == ["hr"]


def test_a_far_off_job_blocks_no_edit_and_health_asks_for_the_approval(db, ben):
    ana = role_with(db, "run", "c")
    ana.insert("scheduled_jobs", job_name="c/g", fired_at="2099-01-01")
    change(ben, "c/g/a", "body = 'select 2'")
    query = "select message from batchwork.health where aspect = 'schedules' and not healthy"
    assert "job 1 will not run" in ana.value(query)
    assert "approve('c/g/a')" in db.value(query)
    with pytest.raises(InsufficientPrivilege, match="job 1"):
        delete(ben, "c/g")
    call(db, "approve", "c")
    assert db.rows(query) == []


@pytest.mark.parametrize("was_enabled", [True, False])
def test_switching_a_folder_is_an_edit_of_all_in_it(db, ben, was_enabled):
    db.define("pay", "c/p", kind="call")
    change(db, "c", f"enabled = {was_enabled}")
    job = db.insert("scheduled_jobs", job_name="pay", repeat="yearly")
    with pytest.raises(InsufficientPrivilege, match="while job"):
        change(ben, "c", "enabled = not enabled")
    db.execute("update batchwork.scheduled_jobs set fired_at = '2099-01-01' where id = %s", job.id)
    call(db, "exclude", ben.role, "c/g", "run")
    with pytest.raises(InsufficientPrivilege, match="all that is in"):
        change(ben, "c", "enabled = not enabled")
    call(db, "forget", ben.role, "c/g")
    change(ben, "c", "enabled = not enabled")
    with pytest.raises(InsufficientPrivilege, match="approve"):
        db.submit("pay")
    db.set_clock("2099-01-01 12:00")
    db.drain()
    assert "approve('c')" in db.value(
        "select message from batchwork.task_log where result = 'error'"
    )
    call(db, "approve", "c")
    change(ben, "c", "position = 7")
    assert db.complete("pay").result == "success"


def test_an_administrators_update_of_an_edited_field_leaves_it_pending(db, ben):
    db.insert("contacts", name="board", address="board@example.com")
    change(db, "c/p", "notify_when = 'always'")
    change(ben, "c/p", "body = 'select 2', notify_to = '{board}'")
    change(db, "c/p", "body = body || ', 3', notify_to = notify_to || '{}'::text[] || 'x'::text")
    assert pending(db).keys() == {("c/p", "body"), ("c/p", "notify_to")}
    change(db, "c/g/a", "notify_to = '{board}'")
    change(ben, "c/g/a", "notify_when = 'always'")
    ben.submit("c/p")
    ben.submit("c/g/a")
    db.drain()
    assert db.rows("table batchwork.notifications") == []
    with pytest.raises(psycopg.Error, match="no version"):
        approve(db, "c", 999)
