import psycopg
import pytest
from psycopg import errors

from support.billing import marks, note, notes


def test_an_inserted_job_runs_once_and_is_logged(marked):
    marked.define("p", "insert into marks values (batchwork.run_id())")
    job = marked.insert("scheduled_jobs", job_name="p")
    marked.drain()
    marked.drain()
    run = marked.row("select * from batchwork.task_log")
    assert marks(marked) == [run.run_id]
    assert (run.job_id, run.status, run.result) == (job.id, "finished", "success")
    assert (run.request_type, run.started_by, run.due_at) == (
        "scheduled",
        marked.role,
        job.fired_at,
    )
    assert marked.value("select next_at from batchwork.scheduled_jobs") is None
    attempt = marked.row("select * from batchwork.attempt_log")
    assert attempt.backend_pid == marked.value("select pid from marks")


def test_a_submitted_run_is_pending_without_a_runner(db):
    db.define("p", "select 1")
    run = db.run(db.submit("p"))
    assert (run.status, run.request_type) == ("pending", "manual")
    assert "none is up" in run.message


def test_only_a_changed_fired_at_arms_a_job_again(marked):
    marked.define("p", "insert into marks values (1)")
    marked.insert("scheduled_jobs", job_name="p", fired_at="2020-01-01")
    marked.drain()
    marked.execute("update batchwork.scheduled_jobs set enabled = false, fired_at = fired_at")
    marked.execute("update batchwork.scheduled_jobs set enabled = true")
    assert marked.rows("select * from batchwork.upcoming") == []
    marked.execute("update batchwork.scheduled_jobs set fired_at = '2020-01-02'")
    marked.drain()
    assert marks(marked) == [1, 1]


def test_future_disabled_and_rolled_back_jobs_do_not_run(db):
    db.define("p", "select 1")
    db.insert("scheduled_jobs", job_name="p", fired_at="2999-01-01")
    db.insert("scheduled_jobs", job_name="p", enabled=False)
    with db.connection.transaction():
        db.submit("p")
        raise psycopg.Rollback
    db.drain()
    assert db.rows("select * from batchwork.task_log") == []


def test_higher_priority_goes_first_and_then_the_oldest(marked):
    marked.define("p", note("param.name"))
    for name, priority, day in [("c", 0, 1), ("d", 0, 2), ("a", 5, 4), ("e", -1, 1), ("b", 1, 3)]:
        marked.insert(
            "scheduled_jobs",
            job_name="p",
            priority=priority,
            fired_at=f"2020-01-0{day}",
            params={"name": name},
        )
    marked.drain("--workers", 1)
    assert notes(marked) == list("abcde")


def test_many_runners_fire_each_job_once(marked):
    marked.define("p", "insert into marks values (param.n)")
    for _ in range(3):
        marked.start_runner("--workers", 2)
    marked.execute("""
        insert into batchwork.scheduled_jobs (job_name, params)
        select 'p', jsonb_build_object('n', n) from generate_series(1, 1500) n
    """)
    marked.wait_until("select count(*) = 1500 from batchwork.task_log where result = 'success'")
    assert marks(marked) == list(range(1, 1501))


def test_an_unknown_process_is_refused_by_name(db):
    with pytest.raises(psycopg.Error, match='process "nope" does not exist'):
        db.submit("nope")
    with pytest.raises(psycopg.Error, match='process "nope" does not exist'):
        db.insert("scheduled_jobs", job_name="nope")


def test_a_named_job_can_be_upserted(db):
    db.define("p", "select 1")
    for priority in (1, 2):
        db.execute(
            "insert into batchwork.scheduled_jobs (job_name, name, priority) values ('p', 'n', %s)"
            " on conflict (owner, name) do update set priority = excluded.priority",
            priority,
        )
    assert db.column("select priority from batchwork.scheduled_jobs") == [2]
    with pytest.raises(errors.UniqueViolation):
        db.insert("scheduled_jobs", job_name="p", name="n")


def test_deleting_a_job_withdraws_its_pending_run(db):
    db.define("p", "select 1")
    run_id = db.submit("p")
    db.execute("delete from batchwork.scheduled_jobs")
    assert (db.run(run_id).status, db.run(run_id).message) == ("canceled", "its job was deleted")


def test_a_run_waits_for_its_queue_and_follows_a_change_of_it(db):
    db.define("p", "select 1", queue="night")
    run_id = db.submit("p")
    db.start_runner("--workers", 1)
    db.wait_until("select message like '%queue \"night\"%' from batchwork.task_log")
    db.execute("update batchwork.processes set queue = 'default'")
    assert db.wait_for_end(run_id).result == "success"


def test_an_interval_whose_huge_parts_cancel_out_is_refused(db):
    sly = "1000000 years -359999999 days"
    db.define("p", "select 1")
    with pytest.raises(psycopg.Error, match="alert_after"):
        db.insert("scheduled_jobs", job_name="p", alert_after=sly)
    with pytest.raises(psycopg.Error, match="interval_is_negative"):
        db.define("q", "select 1", timeout=sly)
    with pytest.raises(psycopg.Error, match='option "for"'):
        db.define("q", kind="wait", options={"for": sly})


def test_a_run_that_somebody_has_locked_holds_up_no_lower_priority(db):
    db.define("p", "select 1")
    locked, other = db.submit("p"), db.submit("p")
    db.execute("update batchwork_private.steps set priority = 1 where run_id = %s", locked)
    db.session().execute(f"begin; select batchwork.cancel({locked})")
    db.start_runner("--workers", 1)
    assert db.wait_for_end(other).result == "success"


def test_the_row_of_settings_cannot_be_removed(db):
    for statement in ("delete from", "truncate"):
        with pytest.raises(psycopg.Error, match="always has one row"):
            db.execute(f"{statement} batchwork.settings")
