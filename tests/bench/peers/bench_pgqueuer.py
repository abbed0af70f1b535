#!/usr/bin/env python3
"""PgQueuer on asyncpg and uvloop. Usage: bench_pgqueuer.py bill|noop|latency N"""

from contextlib import asynccontextmanager

import asyncpg
from common import BILL, URL, knob, main, ready, started
from pgqueuer.db import AsyncpgDriver
from pgqueuer.qm import QueueManager
from pgqueuer.queries import Queries


@asynccontextmanager
async def producer(workload):
    conn = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(conn))
    await queries.install()
    yield lambda ids: queries.enqueue(
        [workload] * len(ids), [b"%d" % i for i in ids], [0] * len(ids)
    )
    await conn.close()


async def worker(workload):
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(URL))))
    size = knob("POOL", 8)

    # Without a no-op reset, asyncpg spends a second round trip on every release.
    async def no_reset(conn):
        pass

    pool = await asyncpg.create_pool(URL, min_size=size, max_size=size, reset=no_reset)

    async def bill(job):
        await pool.execute(BILL, int(job.payload))

    async def noop(job):
        pass

    async def latency(job):
        started(int(job.payload))

    manager.entrypoint(workload)({"bill": bill, "noop": noop, "latency": latency}[workload])
    cap = 1000 if workload == "bill" else 0  # 0 is unlimited
    await ready()
    await manager.run(batch_size=knob("BATCH", 500), max_concurrent_tasks=knob("MAX_TASKS", cap))


main("pgqueuer", producer, worker, "SELECT 1 FROM pgqueuer", procs=2)
