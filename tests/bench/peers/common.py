"""Driver shared by the Python peers."""

import asyncio
import json
import os
import sys
import time
from importlib.metadata import version
from pathlib import Path

import asyncpg
import uvloop

URL = os.environ["DATABASE_URL"]
BILL = "INSERT INTO bills(account_id, amount) SELECT id, balance*0.015 FROM accounts WHERE id=$1"
TABLES = """
CREATE TABLE accounts(id bigint PRIMARY KEY, balance numeric);
CREATE TABLE bills(account_id bigint PRIMARY KEY, amount numeric);
INSERT INTO accounts SELECT i, 100 + i %% 1000 FROM generate_series(1, %d) i;
ANALYZE accounts"""
WARMUP = 20


def knob(name, default):
    return int(os.environ.get(name, default))


def started(sent_ns):
    """Called first thing by a latency handler. The monotonic clock is machine-wide."""
    print((time.monotonic_ns() - sent_ns) / 1e6, flush=True)


async def ready():
    """Called by a worker once connected; returns when the driver says go."""
    print("ready", flush=True)
    if not await asyncio.to_thread(sys.stdin.readline):
        sys.exit(1)


async def latency(enqueue, worker, n):
    await asyncio.sleep(1)
    with Path(f"/proc/{worker.pid}/status").open() as status:
        rss_kb = next(int(line.split()[1]) for line in status if line.startswith("VmRSS"))
    ms = []
    for _ in range(WARMUP + n):
        await enqueue([time.monotonic_ns()])
        ms.append(float(await worker.stdout.readline()))
        await asyncio.sleep(knob("GAP_MS", 25) / 1000)
    ms = sorted(ms[WARMUP:])
    p50, p99 = (round(ms[(n * p + 99) // 100 - 1], 3) for p in (50, 99))
    return {"p50_ms": p50, "p99_ms": p99, "idle_rss_mb": round(rss_kb / 1024)}


async def drive(peer, workload, n, producer, pending_sql, procs):
    db = await asyncpg.connect(URL)
    await db.execute(TABLES % n)
    workers = []

    def go():
        for w in workers:
            w.stdin.write(b"go\n")

    async with producer(workload) as enqueue:
        try:
            for _ in range(1 if workload == "latency" else procs):
                workers.append(
                    await asyncio.create_subprocess_exec(
                        sys.executable,
                        sys.argv[0],
                        "worker",
                        workload,
                        stdin=asyncio.subprocess.PIPE,
                        stdout=asyncio.subprocess.PIPE,
                    )
                )
            for w in workers:
                assert await w.stdout.readline() == b"ready\n", "worker did not start"
            if workload == "latency":
                go()
                result = await latency(enqueue, workers[0], n)
            else:
                overlap, chunk = knob("OVERLAP", 0), knob("CHUNK", 5000)
                if overlap:
                    go()
                    await asyncio.sleep(0.5)
                t0 = time.perf_counter()
                for i in range(1, n + 1, chunk):
                    await enqueue(range(i, min(i + chunk, n + 1)))
                if knob("ANALYZE", 1):
                    await db.execute("ANALYZE " + pending_sql.split()[3])
                t1 = time.perf_counter()
                if not overlap:
                    go()
                while await db.fetchval(f"SELECT EXISTS({pending_sql})"):
                    await asyncio.sleep(max(0.01, (time.perf_counter() - t1) / 100))
                t2 = time.perf_counter()
                if workload == "bill":
                    assert await db.fetchval("SELECT count(*) FROM bills") == n, "bills missing"
                result = {
                    "seconds": round(t2 - t0, 3),
                    "drain_seconds": None if overlap else round(t2 - t1, 3),
                }
        finally:
            for w in workers:
                if w.returncode is None:
                    w.kill()
                await w.wait()
    await db.close()
    print(
        json.dumps({"peer": peer, "version": version(peer), "workload": workload, "n": n, **result})
    )


def main(peer, producer, worker, pending_sql, procs):
    if len(sys.argv) == 3 and sys.argv[1] == "worker":
        return uvloop.run(worker(sys.argv[2]))
    if len(sys.argv) != 3 or sys.argv[1] not in ("bill", "noop", "latency"):
        sys.exit(f"usage: {sys.argv[0]} bill|noop|latency N")
    run = drive(peer, sys.argv[1], int(sys.argv[2]), producer, pending_sql, knob("PROCS", procs))
    uvloop.run(asyncio.wait_for(run, knob("TIMEOUT", 300)))
