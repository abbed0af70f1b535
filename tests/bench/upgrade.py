"""The time that `batchwork install` takes to upgrade the last release, with a long history.

PYTHONPATH=runner:tests python -m bench.upgrade [--runs N]
"""

import argparse
import time

from bench import workloads
from support.release import install_release

# Written for the release's tables. Each run has a one-off job, and one in a hundred has failed.
HISTORY = """
    set session_replication_role = replica;  -- no trigger arms the jobs
    insert into batchwork.scheduled_jobs (id, job_name, owner, params, time_zone, fired_at, last_due_at, next_at)
    overriding system value
    select id, 'job', '{owner}', jsonb_build_object('i', id), 'UTC', at, at, null
    from generate_series(1, {runs}) id, lateral (select now() - interval '80 days' * (1 - id::float8 / {runs})) t (at);

    insert into batchwork_private.steps (
        run_id, job_id, owner_id, process_id, path, root, kind, request_type, priority, time_zone, params,
        attempts, runner, due_at, started_at, finished_at, status, result, message)
    select id, id, 1, {process}, 'job', 'job', 'sql', 'scheduled', 0, 'UTC', params,
        1, 'bench:1', fired_at, fired_at, fired_at + interval '5 ms', 'finished',
        case when id % 100 = 0 then 'error' else 'success' end, case when id % 100 = 0 then 'division by zero' end
    from batchwork.scheduled_jobs;

    insert into batchwork_private.attempts (run_id, step_no, attempt, runner, started_at, failed_at, sqlstate, message)
    select run_id, 0, 1, runner, started_at, finished_at, '22012', message
    from batchwork_private.steps where result = 'error';

    select setval('batchwork_private.run_ids', {runs}),
        setval(pg_get_serial_sequence('batchwork.scheduled_jobs', 'id'), {runs})
"""
SUMMARY = """
    select count(*) as runs, count(*) filter (where result = 'error') as failed, sum((params ->> 'i')::bigint),
        max(finished_at), (select count(*) from batchwork.attempt_log where sqlstate = '22012') as errors
    from batchwork.task_log
"""
MEGABYTES = "select pg_database_size(current_database()) / 2 ^ 20"


def measure(db, runs):
    install_release(db)
    process = db.define("job", "select 1")
    superuser = db.superuser()
    superuser.execute(HISTORY.format(runs=runs, owner=db.role, process=process.id))
    superuser.execute("vacuum analyze")
    superuser.execute("checkpoint")
    summary, size = db.rows(SUMMARY), db.value(MEGABYTES)
    assert summary[0].runs == runs

    began = time.perf_counter()
    result = db.cli("install", timeout=None)
    seconds = time.perf_counter() - began

    assert result.returncode == 0, result.stderr
    assert db.rows(SUMMARY) == summary
    run = db.complete("job")
    assert (run.result, run.run_id > runs) == ("success", True)
    return f"{runs:,} runs: upgraded in {seconds:.1f} s, from {size:,.0f} to {db.value(MEGABYTES):,.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5_000_000)
    runs = parser.parse_args().runs
    with workloads.bench() as bench, bench.database("template1") as db:
        line = measure(db, runs)
    print(line)
