from support.billing import Gate, marks, series

REGISTERED = "select count(*) = %s from batchwork_private.workers"


def test_five_runners_share_50000_records_with_never_more_than_50_out(db):
    db.execute("""
        create table done (id int, pid int default pg_backend_pid(), top xid8 default pg_current_xact_id(),
            at timestamptz default clock_timestamp())
    """)
    db.define(
        "p",
        "insert into done values (item.id)",
        items=series(50_000),
        transaction_type="async",
        pool=50,
    )
    for _ in range(5):
        db.start_runner("--workers", 1)
    db.wait_until(REGISTERED, 5)
    run = db.wait_for_end(db.submit("p"), timeout=90)
    assert (run.result, run.items_done) == ("success", 50_000)
    assert db.row(
        "select count(*), count(distinct id) as ids, count(distinct pid) as pids from done"
    ) == (50_000, 50_000, 5)
    most_out = db.value("""
        with chunks as (select count(*) as size, min(at) as began, max(at) as ended from done group by top)
        select max(out) from (
            select sum(change) over (order by at, change desc) as out
            from (select began, size from chunks union all select ended, -size from chunks) events (at, change)
        ) levels
    """)
    assert most_out <= 50


def test_a_pool_caps_the_records_in_hand(marked):
    gate = Gate(marked)
    marked.define(
        "p",
        f"{Gate.PASS}; insert into marks values (item.id)",
        items=series(20),
        transaction_type="async",
        pool=2,
    )
    marked.define("other", "select 1")
    run_id = marked.submit("p")
    marked.start_runner("--workers", 4)
    gate.wait_for(2)
    marked.wait_for_end(marked.submit("other"))
    assert len(gate.waiting()) == 2
    gate.open()
    marked.wait_for_end(run_id)
    assert marks(marked) == list(range(1, 21))


def test_a_few_slow_records_go_to_as_many_workers(db):
    gate = Gate(db)
    db.define("p", Gate.PASS, items=series(4), transaction_type="async")
    db.submit("p")
    db.start_runner("--workers", 4)
    assert len(gate.wait_for(4)) == 4


def test_a_batch_on_every_worker_makes_way_for_a_waiting_job(db):
    db.define("long", "select pg_sleep(0.01)", items=series(100_000), transaction_type="async")
    db.define("short", "select 1")
    long = db.submit("long")
    db.start_runner("--workers", 1)
    db.wait_until("select items_done > 0 from batchwork.task_log")
    assert db.wait_for_end(db.submit("short")).result == "success"
    assert db.run(long).status == "running"


def test_progress_shows_in_rollback_mode_and_a_cancel_keeps_nothing(marked):
    gate = Gate(marked)
    body = f"""insert into marks values (item.id); select pg_sleep(0.25) where item.id = 1;
        {Gate.PASS} where item.id = 1500"""
    marked.define("p", body, items=series(2000), transaction_mode="rollback")
    run_id = marked.submit("p")
    marked.start_runner()
    gate.wait_for()
    assert (marked.run(run_id).items_total, marked.run(run_id).items_done) == (2000, 1000)
    marked.execute("select batchwork.cancel(%s)", run_id)
    assert (marked.run(run_id).status, marked.run(run_id).items_done, marks(marked)) == (
        "canceled",
        0,
        [],
    )
    resumed = marked.value("select batchwork.resume(%s)", run_id)
    gate.open()
    assert marked.wait_for_end(resumed).result == "success"
    assert marks(marked) == list(range(1, 2001))


def test_a_batch_that_has_made_way_does_not_wait_for_a_whole_backlog(db):
    db.define("long", "select pg_sleep(0.01)", items=series(60), transaction_type="async")
    db.define("job", "select pg_sleep(0.01)")
    long = db.submit("long")
    db.execute("select batchwork.submit('job') from generate_series(1, 3000)")
    db.start_runner("--workers", 1)
    assert db.wait_for_end(long).result == "success"
    assert db.value("select count(*) from batchwork.task_log where status = 'pending'") > 1500
