"""A long history stays quick to read, and pruning keeps the tables from growing.

PYTHONPATH=tests python -m bench.history [--runs N] [--load-seconds S] [--rate N]
"""

import argparse
import statistics
import time

from bench import workloads

PAGE = "select * from batchwork.task_log order by run_id desc limit 100"
ONE = "select * from batchwork.task_log where run_id = %s"
FAILED = "select * from batchwork.task_log where result = 'error' order by run_id desc limit 100"
ACTIVE = "select * from batchwork.active_runs order by run_id desc limit 100"
STATUS = "select * from batchwork.runners; select * from batchwork.health"
GOAL_MS, CLI_GOAL_MS = 50, 400

# `many` owns every other run. `few` owns ten old ones. `former` owns the first 1% and one more.
HISTORY = """
    with owners as (
        select array(
            select id from unnest(%(roles)s::text[]) with ordinality wanted (name, place)
            join batchwork_private.roles using (name) order by place) as ids
    )
    insert into batchwork_private.steps (
        run_id, job_id, owner_id, process_id, path, root, kind, request_type, priority, time_zone,
        attempts, due_at, started_at, finished_at, state, status, result)
    select id, id, ids[case
            when id <= 10 then 3 when id <= %(runs)s / 100 or id = %(runs)s then 4 else 1 + id %% 2 end],
        %(process)s, 'job', 'job', 'sql', 'scheduled', 0, 'UTC', 1, at, at, at + interval '5 ms',
        'ended', 'finished', case when id %% 100000 = 0 then 'error' else 'success' end
    from owners, (select generate_series(1, %(runs)s) as id) series,
        lateral (select now() - interval '80 days' * (1 - id::float8 / %(runs)s) as at) time
"""
SIZE = """
    select (select count(*) from batchwork_private.steps) as runs,
        (select count(*) from batchwork.scheduled_jobs) as jobs,
        (pg_total_relation_size('batchwork_private.steps')
            + pg_total_relation_size('batchwork.scheduled_jobs')) / 2 ^ 20 as mb
"""


def median_ms(action, repeats=9):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def make_history(db, runs):
    process = db.define("job", "select 1")
    roles = {"administrator": db} | {name: db.new_role(name) for name in ("many", "few", "former")}
    for session in list(roles.values())[1:]:
        db.execute("select batchwork.permit(%s, 'job', 'run')", session.role)
    names = [session.role for session in roles.values()]
    db.connection.execute(HISTORY, {"roles": names, "runs": runs, "process": process.id})
    db.execute("select setval('batchwork_private.run_ids', %s)", runs)
    db.execute("vacuum analyze batchwork_private.steps")
    return roles


def make_watchers(db, runs):
    """Each watches a subtree of 100 processes, which has every `step`th run up to `last`."""
    watchers = {}
    for name, step, last in ("watcher", 50, runs), ("rare", 4999, runs), ("old", 7, runs // 50):
        db.define(name, kind="category")
        ids = [db.define(f"{name}/{number}", "select 1").id for number in range(100)]
        db.execute(
            "update batchwork_private.steps set process_id = (%s::int[])[1 + abs(hashint8(run_id)) %% 100]"
            " where run_id %% %s = 0 and run_id <= %s",
            *(ids, step, last),
        )
        watchers[name] = db.new_role(name)
        db.execute("select batchwork.permit(%s, %s, 'view')", watchers[name].role, name)
        db.execute("select batchwork.permit(%s, 'job', 'run')", watchers[name].role)
    db.execute("vacuum analyze batchwork_private.steps")
    return watchers


def claim_and_run(session):
    """From submit to finished, which includes a claim."""
    run_id = session.submit("job")
    while not session.run(run_id).finished_at:
        time.sleep(0.001)
    assert session.run(run_id).result == "success"


def measure_role(db, session, expected):
    def query(text, *args):  # planned each time, as from psql
        return lambda: session.connection.execute(text, args or None, prepare=False).fetchall()

    def log():
        assert len(db.cli("log", "--db", session.url).stdout.splitlines()) > expected

    page = query(PAGE)()
    assert len(page) == expected
    return {
        "first page": median_ms(query(PAGE)),
        "one run": median_ms(query(ONE, page[-1].run_id)),
        "failed runs": median_ms(query(FAILED)),
        "active runs": median_ms(query(ACTIVE)),
        "status": median_ms(query(STATUS)),
        "claim and run": median_ms(lambda: claim_and_run(session)),
        "batchwork log": median_ms(log),
    }


def reading(bench, runs):
    with bench.database() as db:
        roles = make_history(db, runs) | make_watchers(db, runs)
        workloads.start_runners(db)
        figures = {
            name: measure_role(db, session, 10 if name == "few" else 100)
            for name, session in roles.items()
        }
    print(f"{runs:,} runs, median ms".ljust(28) + "".join(f"{name:>15}" for name in figures))
    is_met = True
    for measure in figures["administrator"]:
        goal = CLI_GOAL_MS if measure == "batchwork log" else GOAL_MS
        row = [column[measure] for column in figures.values()]
        is_met &= max(row) < goal
        print(f"{measure} (goal {goal})".ljust(28) + "".join(f"{ms:15.1f}" for ms in row))
    return is_met


def steady_load(bench, seconds, rate):
    """Space is reused after autovacuum, which comes once a minute, so this takes a few."""
    print(f"\n{rate} jobs a second, keep_history 10 s\n seconds      runs      jobs        MB")
    with bench.database() as db:
        db.define("job", "select 1")
        db.execute("update batchwork.settings set keep_history = '10 seconds'")
        workloads.start_runners(db)
        began, sizes = time.monotonic(), []
        for tenth in range(1, seconds * 10 + 1):
            db.execute(
                "insert into batchwork.scheduled_jobs (job_name) select 'job' from generate_series(1, %s)",
                rate // 10,
            )
            time.sleep(max(0, began + tenth / 10 - time.monotonic()))
            if tenth % seconds == 0:
                sizes.append((tenth // 10, *db.row(SIZE)))
        made = db.value("select max(run_id) from batchwork.task_log")
    for size in sizes:
        print("{:8} {:9,} {:9,} {:9.1f}".format(*size))
    assert made > 0.95 * rate * seconds
    return max(sizes[-1][1:3]) < 20 * rate and sizes[-1][3] < 1.15 * sizes[5][3]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5_000_000)
    parser.add_argument("--load-seconds", type=int, default=300)
    parser.add_argument("--rate", type=int, default=500, help="jobs a second")
    options = parser.parse_args()
    with workloads.bench() as bench:
        met = [
            not options.runs or reading(bench, options.runs),
            not options.load_seconds or steady_load(bench, options.load_seconds, options.rate),
        ]
    raise SystemExit(0 if all(met) else "a goal was missed")
