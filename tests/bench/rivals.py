"""The rivals' side of the benchmarks. Their scripts are in peers/."""

import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import rattler

from support.server import DOWNLOADS

PEERS = Path(__file__).parent / "peers"
HOME = DOWNLOADS / "peers"
SCRIPTS = {
    "pg-boss": ["node/bin/node", "bench_pgboss.mjs"],
    "Graphile Worker": ["node/bin/node", "bench_graphile.mjs"],
    "PgQueuer": ["venv/bin/python", "bench_pgqueuer.py"],
}


def install():
    """Fetches Node, the queues and their drivers into a cache, once."""
    shutil.copytree(PEERS, HOME, dirs_exist_ok=True)
    if (HOME / "complete").exists():
        return
    platform = rattler.VirtualPackage.detect()
    node = asyncio.run(
        rattler.solve(["conda-forge"], ["nodejs >=22.18"], virtual_packages=platform)
    )
    asyncio.run(rattler.install(node, HOME / "node", show_progress=False))
    env = os.environ | {"PATH": f"{HOME / 'node/bin'}:{os.environ['PATH']}"}
    for command in (
        ["npm", "install", "--no-package-lock", "--silent"],
        [sys.executable, "-m", "venv", "venv"],
        ["venv/bin/pip", "install", "--quiet", "-r", "requirements.txt"],
    ):
        subprocess.run(command, cwd=HOME, env=env, check=True)
    (HOME / "complete").touch()


def _measure(bench, rival, workload, count, **knobs):
    with bench.database("template1") as db:
        url = f"postgresql://{db.role}@127.0.0.1:{bench.server.port}/{db.name}"
        db.superuser().execute("checkpoint")
        output = subprocess.check_output(
            [*SCRIPTS[rival], workload, str(count)],
            cwd=HOME,
            env=os.environ | {"DATABASE_URL": url} | knobs,
        )
        return json.loads(output)


def rate(bench, rival, workload, count):
    """Items a second, from the first enqueue to the last finish."""
    # No-op jobs go fastest when the workers run during the enqueue.
    knobs = {"OVERLAP": "1"} if workload == "noop" else {}
    return count / _measure(bench, rival, workload, count, **knobs)["seconds"]


def latency(bench, rival):
    return _measure(bench, rival, "latency", 200)["p50_ms"]


def pg_cron_due_together(bench, count=200):
    """Milliseconds by which pg_cron starts the last of many jobs late; the median of two minutes."""
    with psycopg.connect(bench.server.url, autocommit=True) as db:
        db.execute("""
            create extension pg_cron; create role cron_user login;
            create table starts (at timestamptz default clock_timestamp()); grant all on starts to cron_user
        """)
        db.execute(
            "select cron.schedule_in_database('job' || n, '* * * * *', 'insert into starts default values',"
            " 'postgres', 'cron_user') from generate_series(1, %s) n",
            [count],
        )
        delays = []
        while len(delays) < 2:
            time.sleep(65 - time.time() % 60)
            delays = db.execute(
                "select extract(epoch from max(at) - date_trunc('minute', at))::float * 1000 from starts"
                " group by date_trunc('minute', at) having count(*) = %s",
                [count],
            ).fetchall()
        db.execute("drop extension pg_cron; drop table starts; drop role cron_user")
        return statistics.median(delay for (delay,) in delays)
