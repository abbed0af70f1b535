"""Handlers that end their worker at one record."""

import ctypes

import batchwork


def mark(ctx, ids):
    ctx.db.execute("insert into marks select unnest(%s::int[])", [ids])
    if ctx.params["bad"] in ids:
        ctypes.string_at(0)


batchwork.handler("crash")(lambda ctx: mark(ctx, [ctx.item["id"]]))
batchwork.handler("crash_many", chunked=True)(lambda ctx: mark(ctx, [i["id"] for i in ctx.items]))
