"""Handlers that do what any Python program may."""

import asyncio
import functools
import multiprocessing
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import batchwork


def square(number):
    return number * number


@batchwork.handler("pool")
def pool(ctx):
    with multiprocessing.get_context("fork").Pool(2) as workers:
        total = sum(workers.map(square, range(4)))
    ctx.db.execute("insert into marks values (%s)", [total])


@batchwork.handler("children")
def children(ctx):
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    forked.start()
    started = subprocess.Popen(["sleep", "600"])
    for child in (forked, started):
        child.terminate()
    forked.join()
    assert (forked.exitcode, started.wait()) == (-signal.SIGTERM, -signal.SIGTERM)
    if pid := os.fork():  # the child returns from the handler
        os.waitpid(pid, 0)
        ctx.db.execute("insert into marks values (14)")


@batchwork.handler("new_columns")
def new_columns(ctx):
    ctx.db.execute("select nextval('calls')")
    ctx.db.execute(f"create temp table scratch (c{ctx.run_id} int)")
    for _ in range(8):
        ctx.db.execute("select * from scratch", prepare=ctx.params["prepare"])


@batchwork.handler("threads")
def threads(ctx):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ctx.db.execute("insert into marks values (%s)", [n]), range(8)))


@batchwork.handler("slow_start")
def slow_start(ctx):
    time.sleep(1)
    ctx.db.execute("insert into marks values (1)")


@batchwork.handler("signals")
def signals(ctx):
    heard = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: heard.append(number))
        signal.raise_signal(number)
    assert heard == [signal.SIGTERM, signal.SIGUSR1]
    signal.alarm(1)

    async def listen():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)

    asyncio.run(listen())
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


@batchwork.handler("nap")
def nap(ctx):
    ctx.db.execute("select pg_advisory_xact_lock_shared(7), pg_sleep(1.2)")


def logged(function):
    @functools.wraps(function)
    def wrapper(ctx):
        return function(ctx)

    return wrapper


@batchwork.handler("coroutine")
@logged
async def coroutine(ctx):
    pass


@batchwork.handler("generator")
@logged
def generator(ctx):
    yield


@batchwork.handler("misbehave")
def misbehave(ctx):
    ctx.db.execute("insert into marks values (1)")
    match ctx.params["by"]:
        case "closing":
            ctx.db.close()
        case "using it closed":
            ctx.db.close()
            ctx.db.execute("select")
        case "a with block":
            with ctx.db:
                pass
        case "leaving a query open":
            ctx.db.pgconn.send_query(b"copy marks from stdin")
            ctx.db.pgconn.get_result()
        case "KeyboardInterrupt":
            raise KeyboardInterrupt
        case "CancelledError":
            raise asyncio.CancelledError
        case "GeneratorExit":
            raise GeneratorExit
