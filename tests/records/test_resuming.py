import psycopg
import pytest

from support.billing import FAIL_ON_2_AND_3, Gate, marks, notes, rejected, series


def resume(db, run_id):
    return db.value("select batchwork.resume(%s)", run_id)


@pytest.mark.parametrize(("mode", "left"), [("break", 3), ("rollback", 4), ("continue", 2)])
def test_resume_does_what_is_left_with_todays_body_and_the_old_records(marked, mode, left):
    marked.define("p", FAIL_ON_2_AND_3, items=series(4), transaction_mode=mode)
    old = marked.complete("p", tag="old")
    marked.execute(
        "update batchwork.processes set body = 'insert into marks values (item.id, param.tag)',"
        " items = 'select 99 as id'"
    )
    new_id = resume(marked, old.run_id)
    marked.drain()
    new = marked.run(new_id)
    assert (marks(marked), notes(marked)[-left:]) == ([1, 2, 3, 4], ["old"] * left)
    assert (new.result, new.request_type, new.resumed_from) == ("success", "resume", old.run_id)
    assert (new.due_at, new.items_total, new.items_done) == (old.due_at, left, left)
    assert marked.run(old.run_id) == old


def test_only_an_ended_run_is_resumed_and_only_once(db):
    db.define("p", "select 1/0")
    run_id = db.submit("p")
    with pytest.raises(psycopg.Error, match="still pending"):
        resume(db, run_id)
    db.execute("select batchwork.cancel(%s)", run_id)
    successor = resume(db, run_id)
    with pytest.raises(psycopg.Error, match=f"already been resumed, as run {successor}"):
        resume(db, run_id)


def test_resuming_a_success_repeats_nothing(marked):
    marked.define("p", "insert into marks values (1)")
    successor = resume(marked, marked.complete("p").run_id)
    marked.drain()
    assert (marked.run(successor).result, marks(marked)) == ("success", [1])


def test_a_retry_never_repeats_a_committed_record(marked):
    marked.execute("create sequence tries")
    body = "insert into marks values (item.id); select 1 / (nextval('tries') / 3) where item.id = 3"
    marked.define("p", body, items=series(5), retries=2, retry_wait="10 ms")
    run = marked.complete("p")
    assert (run.result, marks(marked), rejected(marked, run.run_id)) == (
        "success",
        [1, 2, 3, 4, 5],
        [],
    )
    attempts = marked.rows("select result, sqlstate from batchwork.attempt_log order by attempt")
    assert attempts == [("error", "22012"), ("error", "22012"), ("success", None)]


def test_a_cancel_undoes_finished_records_and_resume_does_them_all(marked):
    gate = Gate(marked)
    marked.define(
        "p",
        f"insert into marks values (item.id); {Gate.PASS} where item.id = 50",
        undo="delete from marks where id = item.id",
        items=series(100),
        transaction_mode="rollback",
        transaction_type="async",
    )
    run_id = marked.submit("p")
    marked.start_runner("--workers", 1)
    gate.wait_for()
    assert marks(marked)
    marked.execute("select batchwork.cancel(%s)", run_id)
    assert (marked.wait_for_end(run_id).status, marks(marked)) == ("canceled", [])
    gate.open()
    marked.wait_for_end(resume(marked, run_id))
    assert marks(marked) == list(range(1, 101))
