"""Batchwork's side of the benchmarks. Each workload gets a new database and verifies its result."""

import contextlib
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from batchwork.admin import AdminConnection
from batchwork.install import install
from batchwork.protocol import RunnerCalls
from support.database import Database
from support.server import DEBIAN_BIN, throwaway_server

INSTALLER = "bench"
BILL = "insert into bills select id, balance * 0.015 from accounts where id = item.id"
BILL_CHUNK = (
    "insert into bills select id, balance * 0.015 from unnest(items) item join accounts using (id)"
)
BILL_JOB = BILL.replace("item.id", "param.i + 1")
ACCOUNTS = """
    create table accounts (id bigint primary key, balance numeric);
    create table bills (account_id bigint primary key, amount numeric);
    insert into accounts select i, 100 + i % 1000 from generate_series(1, {count}) i;
    create function bill(account bigint) returns void language plpgsql as
        'begin insert into bills select id, balance * 0.015 from accounts where id = account; end';
    grant all on accounts, bills to public;
    analyze accounts
"""
# Every job has these and a declared parameter, so that no figure comes from a special case.
JOB_SETTINGS = {"timeout": "1 minute", "retries": 2}
# Asks the private tables, because the public views are too costly to poll beside a benchmark.
IS_BUSY = """
    select exists (select from batchwork_private.claims)
        or exists (select from batchwork.upcoming)
        or exists (select from batchwork_private.waiting_steps)
"""


class Bench:
    """Debian's PostgreSQL 15 with pg_cron, on default settings."""

    def __init__(self, server):
        self.server = server
        with psycopg.connect(server.url, autocommit=True) as superuser:
            superuser.execute(f"create role {INSTALLER} login")
            superuser.execute(f"create database {INSTALLER} owner {INSTALLER}")
        install(make_conninfo(server.url, user=INSTALLER, dbname=INSTALLER))

    @contextlib.contextmanager
    def database(self, template=INSTALLER):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(None),  # the runners' logs
            Database(self.server.url, INSTALLER, template, Path(folder)) as db,
        ):
            yield db


@contextlib.contextmanager
def bench():
    with throwaway_server(DEBIAN_BIN, shared_preload_libraries="pg_cron") as server:
        yield Bench(server)


def start_runners(db, runners=1, workers=2, url=None, **env):
    arguments = ["--workers", workers, "--import", "bench.handlers", "--db", url or db.url]
    started = [db.start_runner(*arguments, env=env) for _ in range(runners)]
    db.wait_until("select sum(workers) = %s from batchwork.runners", runners * workers)
    time.sleep(0.5)  # as the rivals' scripts do
    return started


def wait_until_idle(db, began):
    """Looks every 10 ms, as the rivals' scripts do."""
    while db.value(IS_BUSY):
        time.sleep(0.01)
    return time.perf_counter() - began


def memory_mb(runner):
    """Proportional set size, so that pages which the workers share count once."""
    return sum(process.memory_full_info().pss for process in runner.family()) / 2**20


def make_accounts(db, count, bad_every=None):
    db.execute(ACCOUNTS.format(count=count))
    if bad_every:
        db.execute(f"alter table bills add check (account_id % {bad_every} <> 0)")
    db.superuser().execute("checkpoint")


def define_job(db, path, parameter="i", **columns):
    db.define(path, **JOB_SETTINGS | columns)
    db.insert("process_parameters", path=path, name=parameter, type="bigint", required=True)


def bare_loop(bench, count, body=BILL, items="select id from accounts", bad_every=None):
    """Records a second in one session with no scheduler: the yardstick."""
    with bench.database("template1") as db:
        make_accounts(db, count, bad_every)
        if bad_every:
            body = f"begin {body}; exception when check_violation then null; end"
        began = time.perf_counter()
        db.execute(
            f"do $$ declare item record; begin for item in {items} loop {body}; end loop; end $$"
        )
        seconds = time.perf_counter() - began
        assert db.value("select count(*) from bills") == count - count // (bad_every or 2 * count)
        return count / seconds


def bill_run(bench, count, *, runners=1, workers=4, bad_every=None, via=None, **columns):
    """Records a second, from submit to finished."""
    with bench.database() as db:
        make_accounts(db, count, bad_every)
        defaults = {"body": BILL, "items": "select id from accounts"}
        defaults |= {"transaction_type": "async", "transaction_mode": "continue"}
        db.define("bill_run", **defaults | columns)
        start_runners(db, runners, workers, via and via(db.url))
        began = time.perf_counter()
        run_id = db.submit("bill_run")
        seconds = wait_until_idle(db, began)
        bad = count // bad_every if bad_every else 0
        run = db.run(run_id)
        assert (run.items_done, run.items_failed) == (count - bad, bad), run
        assert db.value("select count(*) from bills") == count - bad
        return count / seconds


def shared_rows(bench, rows, count, spread):
    """Records a second, on four workers, where each adds to one of `rows` accounts at random."""
    with bench.database() as db:
        make_accounts(db, rows)
        items = f"select 1 + abs(hashint4(n)) % {rows} as id from generate_series(1, {count}) n"
        body = "update accounts set balance = balance + 1 where id = item.id"
        db.define("pay", body, items=items, transaction_type=spread, transaction_mode="continue")
        db.define(
            "warm", "select pg_sleep(0.01)", items=items + " limit 100", transaction_type="async"
        )
        before = db.value("select sum(balance) from accounts")
        start_runners(db, workers=4)
        db.wait_for_end(db.submit("warm"))  # so that every worker has logged in
        began = time.perf_counter()
        db.submit("pay")
        seconds = wait_until_idle(db, began)
        assert db.value("select sum(balance) from accounts") == before + count
        return count / seconds


def memory_after(bench, batches, count):
    """Megabytes that a runner of one worker and its backends hold for themselves."""
    with bench.database() as db:
        db.define("p", "select item.id", items=f"select generate_series(1, {count}) id")
        (runner,) = start_runners(db, workers=1)
        db.execute("select batchwork.submit('p') from generate_series(1, %s)", batches)
        wait_until_idle(db, 0)
        assert db.value("select sum(items_done) from batchwork.task_log") == batches * count
        pids = db.column("select pid from pg_stat_activity where application_name = 'batchwork'")
        backends = [psutil.Process(pid).memory_info() for pid in pids]
        return memory_mb(runner) + sum(info.rss - info.shared for info in backends) / 2**20


def small_batch(bench, count, runs=20):
    """Median milliseconds from submit to finished."""
    with bench.database() as db:
        make_accounts(db, count)
        db.define("bill_run", BILL, items="select id from accounts", transaction_type="async")
        start_runners(db)
        for _ in range(runs):
            assert db.wait_for_end(db.submit("bill_run")).items_done == count
            db.execute("delete from bills")
        return db.value(
            "select percentile_cont(0.5) within group (order by extract(epoch from finished_at - due_at)) * 1000"
            " from batchwork.task_log"
        )


def many_jobs(
    bench,
    count,
    *,
    runners=1,
    workers=2,
    processes=1,
    owners=0,
    sessions=0,
    priority=0,
    default_sql=None,
    stale=False,
    via=None,
    **columns,
):
    """Jobs a second, from the first enqueue to the last finish.

    They do nothing, unless `columns` define a process that bills account `i + 1`. They are
    inserted 5,000 at a time or, with `sessions`, submitted and committed one by one.
    `default_sql` computes a second parameter, `rate`.
    """
    with bench.database() as db:
        make_accounts(db, count)
        for number in range(processes):
            define_job(db, f"p{number}", **columns or {"kind": "python", "body": "nothing"})
            if default_sql:
                rate = {"name": "rate", "type": "numeric", "default_sql": default_sql}
                db.insert("process_parameters", path=f"p{number}", **rate)
        for name in (recipients := columns.get("notify_to", [])):
            db.insert("contacts", name=name, address=f"{name}@example.com")
        clients = [db.new_role("owner") for _ in range(owners)]
        for client in clients:
            db.execute("select batchwork.permit(%s, '', 'run')", client.role)
        clients = clients or [db.session() for _ in range(sessions or 1)]
        if stale:
            db.execute("analyze batchwork.scheduled_jobs, batchwork_private.steps")
        start_runners(db, runners, workers, via and via(db.url))

        def submit_singly(client):
            for number in range(count // sessions):
                client.submit("p0", i=number)

        began = time.perf_counter()
        if sessions:
            threads = [threading.Thread(target=submit_singly, args=[client]) for client in clients]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        else:
            size = min(5000, count // len(clients))
            for turn, first in enumerate(range(0, count, size)):
                clients[turn % len(clients)].execute(
                    "insert into batchwork.scheduled_jobs (job_name, params, priority)"
                    " select 'p' || i %% %s, jsonb_build_object('i', i), %s from unnest(%s::int[]) i",
                    processes,
                    priority,
                    "{" + ",".join(map(str, range(first, min(first + size, count)))) + "}",
                )
        seconds = wait_until_idle(db, began)
        assert db.value("select count(*) from batchwork.task_log where result = 'success'") == count
        assert db.value("select count(amount) from bills") == (count if columns else 0)
        assert db.value("select count(*) from batchwork.notifications") == count * len(recipients)
        return count / seconds


def latency(bench, count=200, workers=1):
    """Median milliseconds from just before submit to the handler's start, on an idle runner."""
    with bench.database() as db:
        define_job(db, "latency", "sent", kind="python", body="latency")
        os.mkfifo(path := db.folder / "latency")
        start_runners(db, 1, workers, LATENCY_PIPE=str(path))
        times = []
        with os.fdopen(os.open(path, os.O_RDWR)) as pipe:
            for _ in range(20 + count):
                db.submit("latency", sent=time.monotonic_ns())
                times.append(int(pipe.readline()) / 1e6)
                time.sleep(0.025)
        return statistics.median(times[20:])


def due_together(bench, count=200, rounds=3):
    """Milliseconds by which the last of many recurring jobs starts late; the median of rounds."""
    with bench.database() as db:
        db.execute(
            "create table starts (i bigint, due timestamptz, at timestamptz default clock_timestamp())"
        )
        for number in range(count):
            define_job(
                db, f"p{number}", body="insert into starts values (param.i, batchwork.due_at())"
            )
        start_runners(db)
        db.execute(
            "insert into batchwork.scheduled_jobs (job_name, params, repeat)"
            " select 'p' || i, jsonb_build_object('i', i), '*/3 * * * * *' from generate_series(0, %s - 1) i",
            count,
        )
        time.sleep(3 * rounds + 4)  # polling now would compete with the jobs
        delays = db.column(
            "select extract(epoch from max(at) - due)::float * 1000 from starts"
            " group by due having count(*) = %s order by due",
            count,
        )
        assert len(delays) >= rounds
        return statistics.median(delays[:rounds])


def between_polls(bench, count=20):
    """The most milliseconds by which a job that is due between polls starts late."""
    with bench.database() as db:
        define_job(db, "p", body="select param.i")
        start_runners(db)
        db.wait_for_end(db.submit("p", i=0))
        db.execute(
            "insert into batchwork.scheduled_jobs (job_name, params, fired_at)"
            " select 'p', jsonb_build_object('i', n), now() + n * interval '137 ms' from generate_series(1, %s) n",
            count,
        )
        time.sleep(count * 0.137)
        wait_until_idle(db, time.perf_counter())
        return db.value(
            "select extract(epoch from max(started_at - due_at))::float * 1000 from batchwork.task_log"
            " where request_type = 'scheduled'"
        )


def idle_tick(bench, future_jobs):
    """Median milliseconds of a tick that finds nothing due."""
    with bench.database() as db:
        db.define("p", "select 1")
        db.execute(
            "insert into batchwork.scheduled_jobs (job_name, fired_at)"
            " select 'p', now() + n * interval '1 hour' from generate_series(1, %s) n",
            future_jobs,
        )
        calls = RunnerCalls(AdminConnection(db.url, "batchwork_tick"))
        with calls.admin.db:
            calls.register("bench", ["default"], None, None)
            times = []
            for _ in range(500):
                began = time.perf_counter()
                calls.tick()
                times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000


def idle_cpu(bench, seconds=20):
    """Percent of a core that an idle runner of four workers takes, with its backends."""
    with bench.database() as db:
        (runner,) = start_runners(db, workers=4)
        time.sleep(3)
        pids = db.column("select pid from pg_stat_activity where application_name = 'batchwork'")
        pids += [process.pid for process in runner.family()]

        def nanoseconds():
            return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids)

        before = nanoseconds()
        time.sleep(seconds)
        return (nanoseconds() - before) / 1e9 / seconds * 100


def idle_memory(bench):
    with bench.database() as db:
        return memory_mb(start_runners(db, workers=4)[0])
