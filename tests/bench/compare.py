"""Runs Batchwork beside its rivals, on one server and in turn, and prints the ratios.

make bench                   all tables
make bench ARGS='no-op wide' the rows whose names contain one of these words
"""

import contextlib
import statistics
import sys
from dataclasses import dataclass
from functools import partial

from psycopg.conninfo import make_conninfo

from bench import rivals
from bench import workloads as w
from faults.proxy import Proxy

ROUNDS = 3
QUEUES = list(rivals.SCRIPTS)


@dataclass
class Row:
    """Each side is a function of the bench. The ratio is taken against the best of the others."""

    name: str
    ours: object
    others: dict
    unit: str = "/s"
    rounds: int = ROUNDS

    def measure(self, bench):
        sides = {"Batchwork": self.ours, **self.others}
        taken = [{name: side(bench) for name, side in sides.items()} for _ in range(self.rounds)]
        figures = {name: statistics.median(one[name] for one in taken) for name in sides}
        ours = figures.pop("Batchwork")
        best = (max if self.unit == "/s" else min)(figures.values(), default=None)
        others = "; ".join(f"{name} {self.show(figure)}" for name, figure in figures.items())
        ratio = f"{ours / best:.2f}" if best else ""
        return f"| {self.name} | {self.show(ours)} | {others} | {ratio} |"

    def show(self, figure):
        return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}{self.unit}"


def queues(workload, names=QUEUES):
    return {
        name: partial(rivals.rate, rival=name, workload=workload, count=50_000) for name in names
    }


def loop(count, **options):
    return {"bare loop": partial(w.bare_loop, count=count, **options)}


def bills(count, **options):
    return partial(w.bill_run, count=count, **options)


def jobs(count=50_000, **options):
    return partial(w.many_jobs, count=count, **options)


def bill_jobs(count=50_000, **options):
    """The default of four workers. Each waits for every commit, so two leave the cores idle."""
    return jobs(count, **{"body": w.BILL_JOB, "workers": 4} | options)


def delayed(side):
    """The same with 5 ms for each round trip between the runner and the server."""

    def run(bench):
        with contextlib.closing(Proxy(bench.server.port, delay=0.0025)) as proxy:
            return side(bench, via=lambda url: make_conninfo(url, port=proxy.port))

    return run


def memory_after(batches, count):
    return partial(w.memory_after, batches=batches, count=count)


def payments(rows, count, spread):
    return partial(w.shared_rows, rows=rows, count=count, spread=spread)


RIVALS = [
    Row(
        "Bill run, chunked SQL body, 500,000 records",
        bills(500_000, body=w.BILL_CHUNK, options={"chunked": True}),
        loop(500_000),
    ),
    Row("Bill run, a SQL body for each of 500,000 records", bills(500_000), loop(500_000)),
    Row(
        "The same through a function",
        bills(500_000, body="perform bill(item.id)"),
        loop(500_000, body="perform bill(item.id)"),
    ),
    Row(
        "The same with 1% bad records",
        bills(500_000, bad_every=100),
        loop(500_000, bad_every=100),
    ),
    Row(
        "Bill run, 5 runners, pool 50", bills(50_000, runners=5, workers=1, pool=50), queues("bill")
    ),
    Row(
        "Bill run, Python handler per record, 2 workers",
        bills(50_000, kind="python", body="bill", workers=2),
        queues("bill", ["PgQueuer"]),
    ),
    Row(
        "Bill run, chunked Python handler",
        bills(50_000, kind="python", body="bill_many"),
        queues("bill", ["pg-boss"]),
    ),
    Row("A SQL job for each bill", bill_jobs(), queues("bill", ["pg-boss", "Graphile Worker"])),
    Row(
        "A Python job for each bill",
        bill_jobs(kind="python", body="bill_job"),
        queues("bill", ["PgQueuer"]),
    ),
    Row("50,000 no-op Python jobs", jobs(), queues("noop", ["Graphile Worker"])),
    Row(
        "Submit to handler start, median",
        w.latency,
        {name: partial(rivals.latency, rival=name) for name in QUEUES},
        " ms",
    ),
    Row(
        "200 recurring jobs due together, the last one's delay",
        w.due_together,
        {"pg_cron": rivals.pg_cron_due_together},
        " ms",
        rounds=1,
    ),
]

SETTINGS = [
    Row(f"SQL jobs with one more setting: {name}", bill_jobs(**options), {"without": bill_jobs()})
    for name, options in {
        "a priority": {"priority": 5},
        "only_if": {"only_if": "select param.i >= 0"},
        "default_sql": {
            "default_sql": "select 0.015",
            "body": w.BILL_JOB.replace("0.015", "param.rate"),
        },
        "notifications, queued": {"notify_when": "always", "notify_to": ["finance"]},
        "20 owners": {"owners": 20},
        "1,000 processes": {"processes": 1000},
        "one lock name, 2,000 jobs": {"count": 2000, "lock_name": "books"},
    }.items()
]

WIDE = {"items": "select id, repeat(md5(id::text), 64) as note, now() as at from accounts"}
SLOW = {"body": f"perform pg_sleep(0.005); {w.BILL}"}
UNEVEN = {"body": f"perform pg_sleep(0.05) where item.id <= 100; {w.BILL}"}
ONE_PROCESS = {"one process and owner": jobs()}

SHAPES = [
    Row("10 records, warm runner", partial(w.small_batch, count=10), {}, " ms"),
    Row("5,000,000 records", bills(5_000_000), loop(5_000_000), rounds=1),
    Row(
        "Memory with the backends', after 5,000,000 records",
        memory_after(1, 5_000_000),
        {"after 50,000": memory_after(1, 50_000)},
        " MB",
        rounds=1,
    ),
    Row(
        "Memory with the backends', after 5,000 small batches",
        memory_after(5010, 10),
        {"after 60": memory_after(60, 10)},
        " MB",
        rounds=1,
    ),
    *(
        Row(
            f"{count:,} async records on {rows:,} shared rows, 4 workers",
            payments(rows, count, "async"),
            {"sync": payments(rows, count, "sync")},
        )
        for rows, count in ((7, 3000), (1000, 20_000), (100_000, 100_000))
    ),
    Row("Wide records, 2 kB", bills(100_000, **WIDE), loop(100_000, **WIDE)),
    Row(
        "Slow records, 5 ms, 4 workers",
        bills(1000, workers=4, **SLOW),
        loop(1000, **SLOW),
        rounds=1,
    ),
    Row(
        "Uneven records, the first 100 slow, 4 workers",
        bills(50_000, workers=4, **UNEVEN),
        loop(50_000, **UNEVEN),
        rounds=1,
    ),
    Row("Sync batch", bills(500_000, transaction_type="sync"), loop(500_000)),
    Row("Rollback mode", bills(500_000, transaction_mode="rollback"), loop(500_000)),
    Row("A SQL job for each bill, 16 workers", bill_jobs(workers=16), {"4 workers": bill_jobs()}),
    Row("Jobs of an ordinary role", jobs(owners=1), ONE_PROCESS),
    Row("Jobs with stale statistics", jobs(stale=True), ONE_PROCESS),
    Row("Single submits from 20 sessions", jobs(10_000, sessions=20), {}),
    Row("Bill run, 5 ms from the server", delayed(bills(500_000)), {"near": bills(500_000)}),
    Row("Jobs, 5 ms from the server", delayed(jobs()), {"near": jobs()}),
    *(
        Row(
            f"{name}, 16 runners",
            side(count, runners=16, workers=1),
            {f"{n} runner{'s' * (n > 1)}": side(count, runners=n, workers=1) for n in (1, 4)},
            rounds=1,
        )
        for name, side, count in (("Bill run", bills, 500_000), ("Jobs", jobs, 50_000))
    ),
    Row("Job due between polls, worst delay of 20", w.between_polls, {}, " ms", rounds=1),
    Row(
        "Idle tick with 100,000 future jobs",
        partial(w.idle_tick, future_jobs=100_000),
        {"with 100": partial(w.idle_tick, future_jobs=100)},
        " ms",
    ),
    Row("Idle runner, share of a core", w.idle_cpu, {}, "%", rounds=1),
    Row("Idle runner, memory", w.idle_memory, {}, " MB", rounds=1),
]


def main(words):
    rivals.install()
    with w.bench() as bench:
        for table in RIVALS, SETTINGS, SHAPES:
            rows = [r for r in table if any(word.lower() in r.name.lower() for word in words)]
            if rows:
                print("\n| Workload | Batchwork | Beside it | Ratio |\n|---|--:|---|--:|")
            for row in rows:
                print(row.measure(bench), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
