"""The handlers that the benchmarks' runners import."""

import os
import time

import batchwork

BILL = "insert into bills select id, balance * 0.015 from accounts where id = "


@batchwork.handler("nothing")
def nothing(ctx):
    pass


@batchwork.handler("bill")
def bill(ctx):
    ctx.db.execute(BILL + "%s", [ctx.item["id"]])


@batchwork.handler("bill_many", chunked=True)
def bill_many(ctx):
    ctx.db.execute(BILL + "any(%s::bigint[])", [[item["id"] for item in ctx.items]])


@batchwork.handler("latency")
def latency(ctx):
    elapsed = time.monotonic_ns() - ctx.params["sent"]  # the monotonic clock is machine-wide
    pipe = os.open(os.environ["LATENCY_PIPE"], os.O_WRONLY)
    os.write(pipe, b"%d\n" % elapsed)
    os.close(pipe)


@batchwork.handler("bill_job")
def bill_job(ctx):
    ctx.db.execute(BILL + "%s", [ctx.params["i"] + 1])
