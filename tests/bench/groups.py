"""Overhead per step of a group, and the menu. Run: PYTHONPATH=tests python -m bench.groups"""

import statistics
import time

from bench.workloads import bench, start_runners, wait_until_idle

STEP = "insert into done values (%s)"
HISTORY = (
    "insert into batchwork.scheduled_jobs (job_name) select 'plain' from generate_series(1, 5000)"
)
TREE = """
    insert into batchwork.processes (path, kind) values ('all', 'category');
    insert into batchwork.processes (path, kind) select 'all/' || g, 'group' from generate_series(1, 100) g;
    insert into batchwork.processes (path, body)
    select 'all/' || g || '/' || s, 'select' from generate_series(1, 100) g, generate_series(1, 99) s;
    insert into batchwork.scheduled_jobs (job_name, repeat)
    select 'all/' || g, 'yearly' from generate_series(1, 100) g
"""


def ms_per_step(db, steps, parallel):
    """For a group, and for the same statements sent one by one, each with its own commit."""
    db.execute("create table done (step int, seq serial)")
    began = time.perf_counter()
    for number in range(steps):
        db.execute(STEP % number)
    bare = time.perf_counter() - began
    db.execute("truncate done")
    db.define("g", kind="group", parallel=parallel)
    db.execute(
        "insert into batchwork.processes (path, body)"
        " select 'g/' || n, format(%s, n) from generate_series(0, %s - 1) n",
        STEP,
        steps,
    )
    start_runners(db)
    # Plans are made for a history of plain runs, as they would be in use.
    db.define("plain", "select")
    db.execute(HISTORY)
    wait_until_idle(db, time.perf_counter())
    db.execute("analyze batchwork_private.steps")
    run_id = db.submit("g")
    while not db.value("select count(*) = %s from done", steps):
        time.sleep(0.25)
    run = db.wait_for_end(run_id)
    done = db.column("select step from done order by seq")
    assert run.result == "success"
    assert (sorted(done) if parallel else done) == list(range(steps))
    return (run.finished_at - run.due_at).total_seconds() * 1000 / steps, bare * 1000 / steps


def menu_ms(db):
    db.execute(TREE)
    clerk = db.new_role("clerk")
    db.execute("select batchwork.permit(%s, 'all', 'run')", clerk.role)
    db.execute("select batchwork.exclude(%s, 'all/7/7', 'run')", clerk.role)
    times = []
    for _ in range(7):
        began = time.perf_counter()
        rows = clerk.rows("select * from batchwork.menu")
        times.append((time.perf_counter() - began) * 1000)
        assert len(rows) == 10_000
    return times[0], statistics.median(times)


def main():
    with bench() as server:
        for parallel in (False, True):
            taken = {1000: [], 10_000: []}
            for steps in list(taken) * 3:
                with server.database() as db:
                    taken[steps].append(ms_per_step(db, steps, parallel))
            for steps, rounds in taken.items():
                total, bare = sorted(rounds)[1]
                print(
                    f"{'parallel' if parallel else 'serial'} group of {steps:,}: {total:.2f} ms a"
                    f" step, bare statements {bare:.2f} ms, overhead {total - bare:.2f} ms"
                )
        with server.database() as db:
            first, median = menu_ms(db)
        print(f"menu of 10,000 nodes for an ordinary role: {median:.0f} ms (first {first:.0f} ms)")


if __name__ == "__main__":
    main()
