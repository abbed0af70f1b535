"""`export` beside psql's \\copy, and the worker's memory as the table grows.

PYTHONPATH=tests python -m bench.export [ROWS]...
"""

import filecmp
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from bench.workloads import bench
from support.server import DEBIAN_BIN

LEDGER = """
    create table ledger as
    select i::bigint as id, lpad((i % 9000)::text, 4, '0') as account, 'Invoice ' || md5(i::text) as memo,
        (i % 100000 / 100.0 - 200)::numeric(12, 2) as amount, date '2026-01-01' + i % 365 as booked_on
    from generate_series(1, {rows}) i
"""
ROUNDS = 5


def time_psql(db, file):
    command = f"\\copy (select * from ledger) to '{file}' csv header"
    began = time.perf_counter()
    subprocess.run([Path(DEBIAN_BIN) / "psql", "-Xq", db.url, "-c", command], check=True)
    return time.perf_counter() - began


def time_export(db, rows):
    began = time.perf_counter()
    run = db.wait_for_end(db.submit("out"), timeout=600)
    assert (run.result, run.items_done) == ("success", rows), run
    return time.perf_counter() - began


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def measure(db, rows):
    db.execute(LEDGER.format(rows=rows))
    db.execute("vacuum freeze ledger")
    db.define("out", "select * from ledger", kind="export", options={"file": "export.csv"})
    runner = db.start_runner("--files", db.folder, "--workers", 1)
    db.wait_until("select workers from batchwork.runners")
    times = [(time_psql(db, db.folder / "psql.csv"), time_export(db, rows)) for _ in range(ROUNDS)]
    assert filecmp.cmp(db.folder / "psql.csv", db.folder / "export.csv", shallow=False)
    psql, export = map(statistics.median, zip(*times, strict=True))
    memory = max(map(peak_megabytes, runner.family()[1:]))
    return f"{rows:>12,} {psql:>8.2f} s {export:>8.2f} s {export / psql:>7.2f} {memory:>7.0f} MB"


if __name__ == "__main__":
    print(f"{'rows':>12} {'psql':>10} {'export':>10} {'ratio':>7} {'worker':>10}")
    with bench() as servers:
        for rows in map(int, sys.argv[1:] or (1_000_000, 10_000_000)):
            with servers.database() as db:
                line = measure(db, rows)
            print(line, flush=True)
