"""A database that the last release filled is upgraded whole, and its work goes on."""

import contextlib
import json
from collections import Counter

import psycopg
import pytest

from install.released import ENDINGS, HANDLERS, RECORDS, Released
from support.database import Database
from support.outside import MailServer
from support.release import install_release

RELATIONS = """
    select relname from pg_class where relnamespace = 'batchwork'::regnamespace and relkind in ('r', 'v')
"""
CALLS = """
    select proname, format('batchwork.%I(%s)', proname, (
        select string_agg('null::' || type, ', ') from unnest(proargtypes::regtype[]) type))
    from pg_proc where pronamespace = 'batchwork'::regnamespace
"""
GRANTS = """
    select relname, acl::text from pg_class, unnest(relacl) acl
    where relnamespace = 'batchwork'::regnamespace
    union all
    select proname, acl::text from pg_proc, unnest(proacl) acl
    where pronamespace = 'batchwork'::regnamespace
"""
# These describe the program or the moment, and not what is stored.
NOT_DATA = {"health", "runners", "process_kinds"}
LOGS = ("task_log", "step_log", "attempt_log", "rejected_records")
# How work that has not ended is going may be put differently, and its lost attempts may be ended.
PROGRESS = {"status", "result", "message", "error", "attempts", "runner", "backend_pid"}
PROGRESS |= {"started_at", "finished_at", "items_done", "next_try_at"}
WAITERS = ["holder", "first_in_line", "second_in_line", "overlapping"]
FOR_AN_HOUR = ["sleeping", "retry_later"]


class Upgraded(Released):
    """`before` and `after` are what the public relations showed around `batchwork install`."""

    def __init__(self, db, smtp):
        super().__init__(db, smtp)
        self.smtp = smtp
        self.relations = db.column(RELATIONS)
        self._depend_on_every_public_object()
        self.grants = set(db.rows(GRANTS))
        self.unfinished = db.column("select run_id from batchwork.active_runs")
        self.reporting = db.column(
            "select run_id from batchwork.run_reports where status = 'pending'"
        )
        self.before = self._read_everything()
        result = db.cli("install")
        assert result.returncode == 0, result.stderr
        self.after = self._read_everything()

        db.execute("insert into repairs default values")
        queues = [word for queue in ("default", *ENDINGS) for word in ("--queue", queue)]
        self.runner = db.start_runner(
            *HANDLERS, *queues, "--smtp", smtp.url, env={"KEYS": str(self.keys)}
        )
        self._let_all_end_but(WAITERS + FOR_AN_HOUR)
        self.still_waiting = db.column("select path from batchwork.active_runs")
        db.execute("insert into signals default values")
        self._let_all_end_but(FOR_AN_HOUR)

    def _depend_on_every_public_object(self):
        db = self.db
        for name in self.relations:
            db.execute(f"create view my_{name} as table batchwork.{name}")
        for name, call in db.rows(CALLS):
            db.execute(f"create view calls_{name} as select {call}::text")
        db.execute(f"""
            grant select on all tables in schema batchwork to {self.reader.role};
            grant execute on all functions in schema batchwork to {self.reader.role} with grant option;
            grant select on all tables in schema public to public
        """)
        self.views = db.column("select viewname from pg_views where schemaname = 'public'")

    def _read_everything(self):
        """Through the users' views, which have the release's columns."""
        sessions = {"administrator": self.db, "clerk": self.clerk}
        return {
            (name, who): self.read(session, name)
            for name in set(self.relations) - NOT_DATA
            for who, session in sessions.items()
        }

    @staticmethod
    def read(session, name):
        return session.column(f"select to_jsonb(shown) from my_{name} shown")

    def _let_all_end_but(self, paths):
        with contextlib.suppress(AssertionError):  # the tests name what is stuck
            self.db.wait_until(
                "select count(*) = 0 from batchwork.active_runs where path <> all(%s)",
                paths,
                timeout=20,
            )

    def run(self, name):
        return self.db.run(self.runs[name])

    def resume(self, name):
        return self.db.wait_for_end(self.db.value("select batchwork.resume(%s)", self.runs[name]))

    def notes(self, pattern):
        return self.db.column("select note from marks where note ~ %s order by seq", pattern)

    def ids(self, note):
        return self.db.column("select id from marks where note = %s order by id", note)

    def keys_in(self, file):
        return (self.keys / file).read_text().splitlines()


@pytest.fixture(scope="module")
def old(server, template, tmp_path_factory):
    smtp = MailServer()
    smtp.start()
    try:
        with Database(server, template, "template1", tmp_path_factory.mktemp("released")) as db:
            yield Upgraded(db, smtp)
    finally:
        smtp.stop()


def counted(rows):
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def steps_of(group):
    return [f"{group}/first", f"{group}/middle", f"{group}/last"]


def test_every_public_relation_shows_what_it_showed(old):
    def stable(name, rows):
        ongoing = old.reporting if name in ("run_reports", "notifications") else old.unfinished
        if name == "attempt_log":  # an attempt that was under way may be forgotten
            rows = [row for row in rows if row["run_id"] not in ongoing or row["finished_at"]]
        if name == "active_runs":  # the upgrade ends work whose outcome is unknown
            rows = [row for row in rows if row["path"] != "killed/outside"]
        return counted(
            {
                key: row[key]
                for key in row.keys() - (PROGRESS if row.get("run_id") in ongoing else set())
            }
            for row in rows
        )

    faults = []
    for (name, who), rows in old.before.items():
        before, after = stable(name, rows), stable(name, old.after[name, who])
        faults += [f"{name}, for the {who}, lost {row}" for row in before - after]
        if name not in ("error_log", "attempt_log"):
            faults += [f"{name}, for the {who}, gained {row}" for row in after - before]
    assert not faults, "\n".join(sorted(faults))
    filled = {name for (name, _), rows in old.before.items() if rows}
    assert filled >= {*LOGS, "run_reports", "notifications", "loaded_files", "recycle_bin"}


@pytest.mark.parametrize("name", LOGS)
def test_what_had_ended_stays_as_it_was_while_work_goes_on(old, name):
    rows = old.before[name, "administrator"]
    ended = [row for row in rows if row["run_id"] not in old.unfinished or row.get("result")]
    assert ended
    changed = counted(ended) - counted(old.read(old.db, name))
    assert not changed, "\n".join(changed)


def test_the_schema_equals_a_fresh_install(old, db, dump):
    def statements(database):
        lines = dump(database, "--exclude-schema=public").splitlines()
        return [
            line for line in lines if line[:2] not in ("", "--") and old.reader.role not in line
        ]

    assert statements(old.db) == statements(db)


def test_users_views_and_grants_survive(old):
    assert set(old.db.column("select viewname from pg_views")) >= set(old.views)
    assert set(old.db.rows(GRANTS)) >= old.grants
    for name in old.relations:
        old.reader.rows(f"table my_{name}")
    assert old.clerk.value("select count(*) from my_task_log") >= 2
    assert old.reader.value("select count(*) from my_task_log") == 0


def test_permissions_and_unapproved_edits_still_hold(old):
    assert old.db.wait_for_end(old.clerk.submit("finance/close/never")).started_by == old.clerk.role
    for path in "finance/payroll", "finance/draft", "failed":
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            old.clerk.submit(path)
    old.db.execute("select batchwork.approve('finance/draft')")
    assert old.db.wait_for_end(old.clerk.submit("finance/draft")).result == "success"


def test_a_deleted_group_is_restored_with_its_parameters_and_permissions(old):
    old.db.execute("select batchwork.restore('binned')")
    assert old.db.wait_for_end(old.clerk.submit("binned", n=2)).result == "success"
    assert old.notes("^binned") == steps_of("binned")
    query = "select type from batchwork.process_parameters where path = 'binned'"
    assert old.db.value(query) == "integer"


def test_a_dump_file_of_the_release_loads(old, db):
    query = "select batchwork.dump('finance/close', true, true)"
    before = old.db.value(query)
    for database in db, old.db:
        database.execute(old.dump_file)
        assert database.value(query) == before


def test_pending_jobs_and_runs_are_done_once(old):
    for name in "pending", "pending group", "pending resume":
        assert old.run(name).result == "success", name
    old.db.wait_until("select note = 'pending job' from marks")
    assert sorted(old.notes("^pending")) == ["pending job", "pending run"]
    assert old.notes("^clerk") == [
        f"{old.clerk.role} {day}" for day in ("2029-12-01", "2030-01-01")
    ]
    assert old.notes("^resuming") == ["resuming/first", "resuming/last"]
    upcoming = old.db.column("select path from batchwork.upcoming")
    assert sorted(upcoming) == ["finance/close", "pending"]
    assert "Traceback" not in old.runner.log.read_text()


def test_a_pending_test_run_stays_a_test(old):
    run = old.run("pending test")
    assert (run.request_type, run.result, run.items_done) == ("test", "success", 3)
    assert old.notes("^trial") == []


def test_a_retry_comes_when_it_is_due(old):
    query = "select result from batchwork.attempt_log where path = %s order by attempt"
    assert old.db.column(query, "retry_soon") == ["error", "success"]
    assert old.notes("^retry_soon") == ["retry_soon"]
    assert old.db.column(query, "retry_later") == ["error"]


def test_waiting_runs_go_on_waiting(old):
    assert set(old.still_waiting) >= set(WAITERS + FOR_AN_HOUR)
    for path in FOR_AN_HOUR:
        old.db.execute("select batchwork.cancel(%s)", old.runs[path])
        assert old.run(path).status == "canceled"
    assert old.notes("^sleeping") == ["sleeping/first"]


def test_a_group_ends_its_wait_and_passes_its_lock_name_on_in_order(old):
    order = ["holder/first", "holder/last", "first_in_line", "second_in_line"]
    assert old.notes("^holder|in_line") == order
    assert {old.run(path).result for path in WAITERS[:3]} == {"success"}


def test_a_run_starts_after_its_jobs_previous_run(old):
    assert old.notes("^overlapping") == ["overlapping/first", "overlapping/last"] * 2


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_interrupted_job_and_group_step_are_done_once(old, ending):
    assert {old.run(f"{ending}/{name}").result for name in ("job", "group")} == {"success"}
    assert old.notes(f"^{ending}/job") == [f"{ending}/job"]
    assert old.notes(f"^{ending}/group") == steps_of(f"{ending}/group")


def test_a_killed_job_outside_a_transaction_is_not_repeated(old):
    run = old.run("killed/outside")
    assert (run.result, "unknown" in run.message) == ("error", True)
    assert old.notes("^killed/outside") == ["killed/outside"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("name", "count"), [("sync", RECORDS), ("async", 40)])
def test_a_batch_that_was_halfway_does_each_record_once(old, ending, name, count):
    run = old.run(f"{ending}/{name}")
    (then,) = (r for r in old.before["task_log", "administrator"] if r["run_id"] == run.run_id)
    assert 0 < then["items_done"] < count
    assert (run.result, run.items_total, run.items_done) == ("success", count, count)
    wanted = old.db.rows("select * from source where id <= %s order by id", count)
    assert old.db.rows(f"select * from {ending}_{name} order by id") == wanted


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_undo_that_was_under_way_undoes_each_record_once(old, ending):
    run = old.run(f"{ending}/undo")
    assert (run.result, "division by zero" in run.message) == ("error", True)
    assert old.ids(f"{ending}/undone") == old.ids(f"{ending}/done") == list(range(1, 21))


@pytest.mark.parametrize("path", ["mailed", "unmailed", "stopped/reported", "killed/reported"])
def test_each_report_is_kept_and_mailed_once(old, path):
    name = path.replace("/", "_")
    old.db.wait_until("select sent_at from batchwork.notifications where path = %s", path)
    content = old.db.value("select content from batchwork.run_reports where path = %s", path)
    assert content.decode().split() == ["word", name]
    (mail,) = (mail for mail in old.smtp.messages if mail["To"] == f"{name}@example.com")
    (attachment,) = mail.iter_attachments()
    assert attachment.get_payload(decode=True).split() == content.split()
    assert (old.runs[path] in old.reporting) == ("/" in path)


@pytest.mark.parametrize(("mode", "left"), [("continue", 2), ("break", 4)])
def test_a_resumed_batch_does_only_its_rejected_and_remaining_records(old, mode, left):
    run = old.resume(mode)
    assert (run.result, run.items_done) == ("success", left)
    assert old.ids(mode) == [1, 2, 3, 4, 5]


def test_a_resumed_run_keeps_its_computed_defaults(old):
    run = old.resume("defaults")
    assert (run.result, run.params) == ("success", {"ticket": 1, "own": 2})
    assert [old.ids(f"defaults/{step}") for step in ("first", "last", "after")] == [[1], [2], [1]]
    assert old.db.value("select last_value from tickets") == 2


@pytest.mark.parametrize("name", ["resumed", "resumed_and_cleared"])
def test_a_run_is_not_resumed_a_second_time(old, name):
    with pytest.raises(psycopg.Error, match="already been resumed"):
        old.resume(name)


def test_a_handlers_key_stays_the_same(old):
    assert {old.resume(path).result for path in ("keyed_job", "keyed_batch")} == {"success"}
    for file in "job", *ENDINGS:
        before, after = old.keys_in(file)
        assert before == after
    keys = old.keys_in("batch")
    assert (len(set(keys)), keys.count(keys[-1])) == (2, 2)


def test_a_test_run_that_had_started_but_had_no_worker_goes_on(empty_db):
    db = empty_db
    install_release(db)
    db.define("p", "select 1")
    run_id = db.value("select batchwork.test_run('p')")
    db.execute(
        "select batchwork_private.start_step(step, current_user::text::regrole)"
        " from batchwork_private.steps step"
    )
    assert db.cli("install").returncode == 0
    db.drain()
    assert db.run(run_id).result == "success"
