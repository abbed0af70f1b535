"""The SQL behind `batchwork tree` and `batchwork show`."""

from support.billing import FAIL_ON_2_AND_3, series

DETAILS = "select run_id, resumed_as, can_resume, worth_resuming from batchwork.run_details"


def search(session, *args):
    query = f"select path from batchwork.search_menu({', '.join(['%s'] * len(args))})"
    return session.column(query, *args)


def test_a_search_brings_the_folders_above_and_all_below(db):
    db.define("finance", kind="category")
    db.define("finance/close", kind="group", translations={"fr": {"description": "Clôture"}})
    db.define("finance/close/post", "select 1", items="select id from journal")
    db.define("finance/close/bill", "select '100%'")
    db.define("finance/load", kind="import", options={"file": "in/rates.csv", "table": "fx"})
    close = ["finance", "finance/close", "finance/close/post", "finance/close/bill"]

    assert search(db) == search(db, None) == [*close, "finance/load"]
    assert search(db, "JOURNAL") == close[:3]
    assert search(db, "%") == [*close[:2], close[3]]
    assert search(db, "rates") == search(db, "fx") == ["finance", "finance/load"]
    assert (search(db, "clôture"), search(db, "clôture", "FR")) == ([], close)


def test_a_search_finds_nothing_in_what_the_caller_may_not_run(db):
    db.define("hr", kind="category")
    db.define("hr/leave", "select 'days'")
    db.define("hr/pay", "select 'salary'")
    clerk = db.new_role("clerk")
    assert search(clerk) == []
    db.execute("select batchwork.permit(%s, 'hr/leave', 'run')", clerk.role)
    assert (search(clerk, "days"), search(clerk, "salary")) == (["hr", "hr/leave"], [])


def test_a_run_is_worth_resuming_if_a_resume_would_do_something(marked):
    db = marked
    db.define("fine", "select 1")
    db.define("broken", "select 1 / 0")
    db.define("rejecting", FAIL_ON_2_AND_3, items=series(4), transaction_mode="continue")
    db.define("checking", series(2), kind="check", options={"severity": "warning"})
    db.define("lenient", kind="group", continue_on_error=True, result_on_error="success")
    db.define("lenient/broken", "select 1 / 0")
    db.define("unserved", "select 1", queue="other")
    canceled, resumed = db.submit("unserved"), db.submit("unserved")
    db.execute("select batchwork.cancel(run_id) from batchwork.task_log")
    successor = db.value("select batchwork.resume(%s)", resumed)
    expected = {
        db.submit("fine"): (None, True, False),
        db.submit("broken"): (None, True, True),
        db.submit("rejecting"): (None, True, True),
        db.submit("checking"): (None, True, False),
        db.submit("lenient"): (None, True, True),
        db.value("select batchwork.test_run('broken')"): (None, False, False),
        canceled: (None, True, True),
        resumed: (successor, False, False),
        successor: (None, False, False),
    }
    db.drain()
    assert {row.run_id: row[1:] for row in db.rows(DETAILS)} == expected
    assert db.new_role("stranger").rows(DETAILS) == []


def test_each_step_has_its_last_failure(db):
    db.execute("create sequence tries")
    body = "begin if nextval('tries') < 3 then raise 'try %', currval('tries'); end if; end"
    db.define("p", body, retries=2, retry_wait="1 ms")
    db.define("fine", "select 1")
    db.submit("fine")
    assert db.complete("p").result == "success"
    query = "select path, attempt, message from batchwork.last_failures"
    assert db.rows(query) == [("p", 2, "try 2")]
    assert db.new_role("stranger").rows(query) == []
