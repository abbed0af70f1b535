"""Lock names, timeouts and backlogs: a step that waits costs nothing and loses nothing."""

import pytest

from faults.scripted import ScriptedRunner
from support.billing import Gate, marks, note, notes, series
from support.tree import build, change

ENQUEUE = """
    insert into batchwork.scheduled_jobs (job_name, params, priority)
    select %s, jsonb_build_object('n', n), %s from generate_series(1, %s) n
"""
MARK = "insert into marks values (param.n)"
RESULTS = "select coalesce(result, status), count(*) from batchwork.task_log group by 1"


def enqueue(db, path, count, priority=0):
    db.execute(ENQUEUE, path, priority, count)


def test_many_jobs_on_one_lock_name_run_in_order(marked):
    marked.define("p", MARK, lock_name="books")
    enqueue(marked, "p", 2000)
    marked.drain("--workers", 4)
    assert marked.column("select id from marks order by seq") == list(range(1, 2001))
    assert not marked.value("""
        select bool_or(overlaps_last) from (
            select started_at < lag(finished_at) over (order by run_id) as overlaps_last from batchwork.task_log) run
    """)


def test_waiters_cost_nothing_and_name_the_run_that_holds_the_lock_now(marked):
    db, gate = marked, Gate(marked)
    db.define("first", "select", lock_name="books")
    db.define("holder", Gate.PASS, lock_name="books")
    db.define("waiter", MARK, lock_name="books")
    db.define("other", "select")
    db.submit("first")
    holder = db.submit("holder")
    enqueue(db, "waiter", 1000)
    db.start_runner("--workers", 2)
    gate.wait_for()
    db.wait_until("select count(*) = 1002 from batchwork.task_log")
    versions = "select array_agg(xmin::text) from batchwork_private.steps where path = 'waiter'"
    before = db.value(versions)
    for _ in range(20):
        assert db.wait_for_end(db.submit("other")).result == "success"
    assert db.value(versions) == before
    assert db.column("select distinct message from batchwork.task_log where path = 'waiter'") == [
        f'waiting for lock "books", held by run {holder}'
    ]


def test_a_run_keeps_its_turn_through_a_retry_and_frees_it_by_failing(marked):
    marked.execute("create sequence tries")
    body = f"select 1 / (nextval('tries') > 1 and param.n <> 2)::int; {MARK}"
    marked.define("p", body, lock_name="books", retries=1, retry_wait="100 ms")
    enqueue(marked, "p", 4)
    marked.drain()
    assert marked.column("select id from marks order by seq") == [1, 3, 4]


@pytest.mark.parametrize("edit", ["lock_name = null", "lock_name = 'other'", "enabled = false"])
def test_a_waiter_follows_an_edit_of_its_process(db, edit):
    gate = Gate(db)
    db.define("holder", Gate.PASS, lock_name="books")
    db.define("waiter", "select", lock_name="books")
    db.submit("holder")
    waiter = db.submit("waiter")
    db.start_runner("--workers", 2)
    gate.wait_for()
    change(db, "waiter", edit)
    assert db.wait_for_end(waiter).result == (None if "enabled" in edit else "success")


def test_a_lock_name_holds_for_runs_that_were_queued_before_it_was_set(db):
    gate = Gate(db)
    db.define("p", Gate.PASS)
    first, second = db.submit("p"), db.submit("p")
    change(db, "p", "lock_name = 'books'")
    db.start_runner("--workers", 2)
    gate.wait_for()
    db.wait_until(
        "select count(*) = 1 from batchwork.task_log where message like 'waiting for lock%%'"
    )
    assert sorted(db.run(run).status for run in (first, second)) == ["pending", "running"]


@pytest.mark.parametrize("has_the_lock", [False, True])
@pytest.mark.parametrize("obstacle", ["queue", "handler", "login"])
def test_a_run_that_no_runner_can_start_keeps_no_lock_from_others(db, obstacle, has_the_lock):
    owner = db.new_role("owner")
    db.execute("select batchwork.permit(%s, '', 'run')", owner.role)
    columns = {"queue": {"queue": "other"}, "handler": {"kind": "python"}}.get(obstacle, {})
    db.define("stuck", "select", lock_name="books", **columns)
    db.define("p", "select", lock_name="books")
    stuck = owner.submit("stuck")
    if obstacle == "login":
        db.superuser().execute(f"alter role {owner.role} connection limit 0")
    if has_the_lock:
        db.drain()
    run_id = db.submit("p")
    db.start_runner("--workers", 1)
    assert (db.wait_for_end(run_id).result, db.run(stuck).status) == ("success", "pending")
    db.superuser().execute(f"alter role {owner.role} connection limit -1")
    change(db, "stuck", "queue = 'default', kind = 'sql'")
    assert db.wait_for_end(stuck).result == "success"


def test_a_higher_priority_takes_a_lock_from_a_run_that_has_not_begun(marked):
    marked.define("p", MARK, lock_name="books")
    marked.define("busy", "select")
    marked.submit("busy")
    marked.submit("p", n=2)
    runner = ScriptedRunner(marked)
    runner.claim()
    assert marked.value("select run_id from batchwork_private.held_locks") == 2
    enqueue(marked, "p", 1, priority=5)
    runner.supervisor.tick()
    runner.perform()
    claim = runner.claim(done=1) or runner.claim()
    assert (claim.size, claim.segments[0].run_id) == (1, 3)


def test_the_waiting_steps_of_one_group_do_not_delay_another_groups_free_lock(db):
    db.define("holder", "select", lock_name="books")
    db.define("g", kind="group", parallel=True)
    for number in range(200):
        db.define(f"g/{number}", "select", lock_name="books")
    db.define("h", kind="group")
    db.define("h/free", "select", lock_name="other")
    db.submit("holder")
    ScriptedRunner(db).claim()
    db.submit("g")
    free = db.submit("h")
    runner = ScriptedRunner(db)
    assert any(runner.claim() for _ in range(4))
    assert runner.held.segments[0].run_id == free


def test_a_process_that_needs_very_many_secrets_still_gets_its_run(db):
    names = db.column("select md5(n::text) from generate_series(1, 100) n")
    env = {f"V{name}": f"{{secret.{name}}}" for name in names}
    db.define("p", kind="command", options={"argv": ["true"], "env": env})
    db.insert("scheduled_jobs", job_name="p")
    db.drain()
    assert db.run(1).status == "pending"


def test_a_submit_in_an_open_transaction_holds_up_nobody_and_is_not_forgotten(db):
    db.define("p", "select", lock_name="books")
    db.start_runner("--workers", 2, "--interval", 600_000)
    slow = db.session()
    slow.execute("begin")
    late = slow.submit("p")
    assert db.wait_for_end(db.submit("p")).result == "success"
    slow.execute("commit")
    assert db.wait_for_end(late).result == "success"


@pytest.mark.parametrize(
    "columns", [{}, {"only_if": "true"}, {"items": series(1)}], ids=["plain", "only_if", "batch"]
)
def test_a_timeout_counts_only_while_a_worker_has_the_step(db, columns):
    db.define("p", "select pg_sleep(0.15)", timeout="1500 ms", **columns)
    enqueue(db, "p", 40)
    runner, most = db.start_runner("--workers", 2, "--drain"), 0
    while runner.poll() is None:
        most = max(most, dict(db.rows(RESULTS)).get("running", 0))
    assert (db.rows(RESULTS), most) == ([("success", 40)], 2)


def test_a_groups_timeout_counts_only_while_one_of_its_steps_is_under_way(db):
    db.define("g", kind="group", timeout="1 hour")
    db.define("g/a", "select")
    db.define("g/b", "select", queue="later")
    db.define("g/c", "select")
    run_id = db.submit("g")
    db.drain()
    runner = ScriptedRunner(db)
    db.set_clock("2100-01-01 00:00Z")
    runner.supervisor.tick()
    assert db.run(run_id).status == "running"
    change(db, "g/b", "queue = 'default'")
    assert runner.claim()
    for time, status in [("00:59Z", "running"), ("01:01Z", "finished")]:
        db.set_clock(f"2100-01-01 {time}")
        runner.supervisor.tick()
        assert db.run(run_id).status == status


@pytest.mark.parametrize("kind", ["sql", "python"])
def test_a_slow_job_among_quick_ones_is_timed_out_and_holds_up_no_others(db, kind):
    body = "act" if kind == "python" else "select pg_sleep(600) where param.do = 'hang'"
    db.define("p", body, kind=kind, timeout="2 seconds")
    runs = [db.submit("p", do="hang" if n == 100 else "") for n in range(300)]
    db.drain("--import", "support.handlers")
    slow = db.run(runs.pop(100))
    assert ("timed out" in slow.message, sorted(db.rows(RESULTS))) == (
        True,
        [("error", 1), ("success", 299)],
    )
    assert (
        db.value("select max(finished_at) from batchwork.task_log where result = 'success'")
        < slow.finished_at
    )
    assert db.value("select max(attempts) from batchwork.step_log") == 1


def test_a_started_run_keeps_its_place_before_a_backlog(marked):
    db = marked
    db.define("old", note("'old'"))
    build(db, "g/", "g/a")
    db.define("g/b", note("'b'"), only_if="true", items=series(1))
    db.define("g/c", note("'c'"))
    gate = Gate(db)
    change(db, "g/a", f"body = '{Gate.PASS}'")
    db.submit("g")
    db.start_runner("--workers", 1)
    gate.wait_for()
    db.execute("""
        insert into batchwork.scheduled_jobs (job_name, fired_at)
        select 'old', now() - interval '1 day' from generate_series(1, 50)
    """)
    db.wait_until("select count(*) = 51 from batchwork.task_log")
    gate.open()
    db.wait_until("select count(*) = 52 from marks")
    assert notes(db)[:2] == ["b", "c"]


@pytest.mark.parametrize(
    ("backlog_priority", "queue", "priority"),
    [(0, "night", 0), (5, "night", 0), (0, "default", 1), (-1, "default", 0)],
)
def test_a_backlog_of_due_jobs_delays_neither_another_queue_nor_a_higher_priority(
    marked, backlog_priority, queue, priority
):
    db = marked
    db.define("bulk", "select pg_sleep(0.01)")
    db.define("urgent", "insert into marks select count(*) from batchwork.upcoming", queue=queue)
    enqueue(db, "bulk", 100_000, backlog_priority)
    enqueue(db, "urgent", 1, priority)
    db.start_runner("--workers", 1, "--queue", queue)
    db.wait_until("select count(*) = 1 from marks")
    assert db.value("select run_id from batchwork.task_log where path = 'urgent'") < 2000


def test_firings_that_no_worker_was_free_for_say_so(db):
    gate = Gate(db)
    db.define("long", Gate.PASS)
    db.define("p", "select")
    db.submit("long")
    db.start_runner("--workers", 1)
    gate.wait_for()
    db.insert("scheduled_jobs", job_name="p", repeat="50 ms")
    db.wait_until("select count(*) > 0 from batchwork.task_log where message like 'skipped%%'")
    messages = db.column(
        "select message from batchwork.task_log where path = 'p' and message is not null"
    )
    assert any("no worker was free" in message for message in messages)
    assert not any("previous run" in message for message in messages)


@pytest.mark.parametrize("folder", ["top:", "top/"])
def test_nothing_runs_below_a_disabled_folder(marked, folder):
    db = marked
    build(db, folder, "top/g/", "top/g/a", "top/b", "free")
    db.define("caller", "top/b", kind="call")
    queued = db.submit("top/b")
    change(db, "top", "enabled = false")
    db.execute("select batchwork.move('free', 'top/g')")
    build(db, "top/late")
    for path in ("top/g", "top/g/a", "top/g/free", "top/late", "caller"):
        db.insert("scheduled_jobs", job_name=path)
    db.drain()
    assert (marks(db), db.run(queued).message) == ([], 'disabled, with "top"')
    change(db, "top", "enabled = true")
    assert (db.complete("top/g").result, notes(db)) == ("success", ["a", "free"])


def test_an_idle_tick_does_not_read_the_jobs_that_are_not_due(db):
    db.define("p", "select")
    db.execute("""
        insert into batchwork.scheduled_jobs (job_name, fired_at)
        select 'p', now() + n * interval '1 hour' from generate_series(1, 100000) n
    """)
    supervisor = ScriptedRunner(db).supervisor
    pages = """select sum(pg_stat_get_xact_blocks_fetched(indexrelid)) from pg_index
        where indrelid = 'batchwork.scheduled_jobs'::regclass"""
    with supervisor.admin.db.transaction():
        supervisor.tick()
        assert supervisor.admin.db.execute(pages).fetchone()[0] < 50
