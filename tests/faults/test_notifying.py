"""A transaction that notifies commits under a server-wide lock, so few may."""

from concurrent.futures import ThreadPoolExecutor

from support.billing import series

SESSIONS, JOBS = 20, 200


def listen(db):
    listener = db.session()
    listener.execute("listen batchwork_work; listen batchwork_tick")
    heard = []
    listener.connection.add_notify_handler(heard.append)

    def count():
        listener.execute("select")
        return len(heard)

    return count


def test_submitters_that_overlap_leave_the_notifying_to_one(db):
    db.define("p", "select 1")
    db.submit("p")  # a role's first job registers it, and others wait for that
    count = listen(db)
    sessions = [db.session() for _ in range(SESSIONS)]
    slots = set()
    with ThreadPoolExecutor(SESSIONS) as pool:
        for turn in range(JOBS):
            # All twenty are open at once, whatever the machine's speed.
            slots |= {(turn, slot) for slot in pool.map(begin_and_submit, sessions)}
            list(pool.map(lambda session: session.execute("commit"), sessions))
    assert db.value("select count(*) from batchwork.task_log") == 1 + SESSIONS * JOBS
    assert JOBS <= count() <= len(slots)


def begin_and_submit(session):
    """Returns the fiftieth of a second in which the transaction began."""
    query = "begin; select (date_part('epoch', now()) * 50)::bigint, batchwork.submit('p')"
    return session.execute(query).set_result(-1).fetchone()[0]


def test_neither_jobs_nor_records_notify_one_by_one(db):
    db.define("p", "select 1")
    db.define("batch", "select item.id", items=series(5000), transaction_type="async", pool=50)
    count = listen(db)
    db.execute(
        "insert into batchwork.scheduled_jobs (job_name, fired_at)"
        " select 'p', now() + '1 day' from generate_series(1, 5000)"
    )
    assert count() <= 2
    assert db.complete("batch", "--workers", 2).items_done == 5000
    assert count() < 50
