"""The fault suite's handlers. They write `effects` as its SQL bodies do."""

import time

import batchwork

POST = "insert into effects (order_id, step, id) select %s, %s, unnest(%s::int[])"


def post(ctx, step, ids):
    ctx.db.execute(POST, [ctx.params["order_id"], step, ids])
    time.sleep(0.003 * len(ids))
    if any(id % 37 == 0 for id in ids):
        raise ValueError("a bad record")


@batchwork.handler("once")
def once(ctx):
    post(ctx, "python", [1])


@batchwork.handler("each")
def each(ctx):
    post(ctx, "each", [ctx.item["id"]])


@batchwork.handler("chunked", chunked=True)
def chunked(ctx):
    post(ctx, "chunked", [item["id"] for item in ctx.items])


@batchwork.handler("quiet")
def quiet(ctx):
    pass
