"""The privileges view and inspect."""

import random

import psycopg
import pytest

from support.billing import Gate, series
from support.tree import add_report, build, call, delete, menu, role_with

DATA = ["attempt_log", "rejected_records", "run_reports", "notifications", "job_parameters"]


@pytest.fixture
def ana(marked):
    db = marked
    build(db, "fin:", "hr")
    told = {"notify_when": "always", "notify_to": ["nobody"], "transaction_mode": "continue"}
    db.define("fin/bill", "select param.n::int / (item.id - 2)", items=series(3), **told)
    add_report(db, "fin/bill")
    ana = role_with(db, "run", "")
    ana.insert("scheduled_jobs", job_name="fin/bill", fired_at="2100-01-01", params={"n": 7})
    ana.submit("fin/bill", n=7)
    ana.submit("hr")
    db.drain()
    return ana


def paths(session):
    return session.column("select path from batchwork.task_log order by run_id")


def test_a_watcher_sees_how_it_went_and_no_data(db, ana):
    watcher = role_with(db, "view", "fin")
    assert watcher.row("table batchwork.task_log") == ana.run(1)._replace(params=None, message=None)
    step = watcher.row("table batchwork.step_log")
    assert (step.items_done, step.items_failed, step.params, step.message) == (2, 1, None, None)
    assert watcher.rows("select owner, params from batchwork.upcoming") == [(ana.role, None)]
    assert watcher.rows("select from batchwork.task_log where params is not null") == []
    assert watcher.column("select path from batchwork.processes order by 1") == ["fin", "fin/bill"]
    for name in [*DATA, "scheduled_jobs", "runners"]:
        assert watcher.rows(f"table batchwork.{name}") == [], name
    assert menu(watcher) == []
    for command in "log", "show 1", "schedules":
        result = db.cli(*command.split(), "--db", watcher.url)
        assert "fin/bill" in result.stdout, result.stderr
    for command in "rejects", "report":
        assert "needs the privilege inspect" in db.cli(command, 1, "--db", watcher.url).stderr


def test_an_inspector_sees_what_the_owner_does(db, ana):
    inspector = role_with(db, "inspect", "fin")
    for name in [*DATA, "task_log", "step_log", "jobs", "scheduled_jobs", "last_failures"]:
        query = f"select t::text from batchwork.{name} t where t::text !~ ',hr,'"
        assert inspector.column(query) == ana.column(query), name
    assert all(inspector.rows(f"table batchwork.{name}") for name in DATA)


def test_neither_can_act(db, ana):
    ana.execute("update batchwork.scheduled_jobs set name = 'late' where id = 1")
    inspector, pending = role_with(db, "inspect", ""), ana.submit("hr")
    for function, argument in [("cancel", pending), ("resume", 1), ("clear_finished", 1)]:
        with pytest.raises(psycopg.Error, match="is not yours"):
            call(inspector, function, argument)
    with pytest.raises(psycopg.Error, match="no job is named"):
        call(inspector, "unschedule", "late")
    assert call(inspector, "clear_finished") == 0
    assert inspector.execute("delete from batchwork.job_parameters").rowcount == 0


def test_run_does_not_include_them_and_an_exclusion_from_view_hides_all(db, ana):
    assert paths(role_with(db, "edit", "")) == []
    both = role_with(db, "inspect", "")
    call(db, "permit", both.role, "", "edit")
    call(db, "exclude", both.role, "fin", "run")
    assert paths(both) == ["fin/bill", "hr"]
    call(db, "exclude", both.role, "fin", "inspect")
    assert both.run(1).params is None
    call(db, "forget", both.role, "fin")
    call(db, "exclude", both.role, "fin", "view")
    assert (paths(both), both.column("select path from batchwork.processes")) == (["hr"], ["hr"])


def test_progress_and_waiting_show_live(db, ana):
    db.define("fin/slow", Gate.PASS, items=series(5), lock_name="one")
    gate, running, waiting = Gate(db), ana.submit("fin/slow"), ana.submit("fin/slow")
    db.start_runner("--workers", 1)
    gate.wait_for()
    watcher, inspector = role_with(db, "view", "fin"), role_with(db, "inspect", "fin")
    assert watcher.column("select run_id from batchwork.active_runs order by 1") == [
        running,
        waiting,
    ]
    assert (watcher.run(running).items_total, watcher.run(waiting).message) == (5, None)
    assert "waiting for lock" in inspector.run(waiting).message


def test_history_follows_its_process_but_not_an_unapproved_move(db, ana):
    db.execute("delete from batchwork.scheduled_jobs where job_name <> 'hr'")
    watcher, ben = role_with(db, "view", "fin"), role_with(db, "edit", "")
    call(ben, "move", "hr", "fin")
    assert paths(watcher) == ["fin/bill"]
    assert watcher.rows("table batchwork.jobs") == []
    call(db, "approve", "")
    call(db, "exclude", watcher.role, "fin/bill", "view")
    delete(db, "fin/bill", "fin/hr")
    assert paths(watcher) == ["hr"]


def test_health_says_when_it_may_not_be_seen(db, ana):
    db.start_runner("--workers", 1)
    db.wait_until("select workers = 1 from batchwork.runners")
    for session in db.new_role("monitor"), role_with(db, "view", "fin"):
        finding = session.row("select * from batchwork.health where not healthy")
        assert (finding.aspect, "may not see" in finding.message) == ("permission", True)
    watcher = role_with(db, "view", "")
    assert db.cli("status", "--db", watcher.url).returncode == 0
    assert len(watcher.rows("table batchwork.runners")) == 1
    call(db, "forget", ana.role, "")
    query = "select message from batchwork.health where not healthy"
    assert "fin/bill" in watcher.value(query)
    call(db, "exclude", watcher.role, "fin", "view")
    assert watcher.value(query) == "an administrator can see why"


def test_the_log_has_each_run_once_however_far_back_the_watched_ones_lie(db):
    draw = random.Random(5)
    db.define("w", kind="category")
    names = [f"w/{number}" for number in range(30)]
    for name in [*names, "other"]:
        db.define(name, "select 1")
    watcher = role_with(db, "view", "w")
    call(db, "permit", watcher.role, "other", "run")
    submit = "select batchwork.submit(path) from unnest(%s::text[]) path"
    watched = db.column(submit, draw.choices(names, [2**-n for n in range(30)], k=1500))
    own = watcher.column(submit, ["other"] * 20)
    watched += db.column(submit, draw.choices(names, k=200))
    db.execute(submit, ["other"] * 1000)
    log = watcher.column("select run_id from batchwork.task_log order by run_id desc")
    assert log == sorted(watched + own, reverse=True)
