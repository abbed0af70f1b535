"""Handlers for `--import support.handlers`."""

import ctypes
import os
import re
import time
from pathlib import Path

import psycopg

import batchwork


def record_call(ctx, text):
    """Leaves a trace that no rollback takes back."""
    with Path(ctx.params["calls"]).open("a") as calls:
        calls.write(f"{text}\n")


@batchwork.handler("nothing")
def nothing(ctx):
    pass


@batchwork.handler("show")
def show(ctx):
    ctx.db.execute("insert into marks (note) values (%s)", [repr((ctx.params, ctx.item))])


@batchwork.handler("mark")
def mark(ctx):
    if "calls" in ctx.params:
        record_call(ctx, ctx.item["id"])
    ctx.db.execute("insert into marks values (%s)", [ctx.item["id"]])
    if ctx.item["id"] in ctx.params.get("bad", ()):
        raise ValueError(f"bad {ctx.item['id']}")


@batchwork.handler("unmark")
def unmark(ctx):
    ctx.db.execute("delete from marks where id = %s", [ctx.item["id"]])


@batchwork.handler("mark_many", chunked=True)
def mark_many(ctx):
    ids = [item["id"] for item in ctx.items]
    ctx.db.execute("insert into marks select unnest(%s::int[])", [ids])
    if set(ids) & set(ctx.params.get("bad", ())):
        raise ValueError("bad")


@batchwork.handler("act")
def act(ctx):
    if "calls" in ctx.params:
        record_call(ctx, f"{ctx.run_id} {ctx.key}")
    match ctx.params.get("do"):
        case "hang":
            time.sleep(600)
        case "hold the interpreter":
            re.match(r"(a+)+$", "a" * 64 + "b")
        case "crash":
            ctypes.string_at(0)
        case "exit":
            raise SystemExit(3)
        case "vanish":
            os._exit(0)
        case "warn":
            ctx.warn("careful")
        case "fail":
            ctx.db.execute("insert into marks values (1)")
            raise ValueError("no\0good")
        case "commit":
            ctx.db.execute("insert into marks values (1)")
            ctx.db.commit()
        case "swallow":
            ctx.db.execute("insert into marks values (1)")
            try:
                ctx.db.execute("select 1/0")
            except psycopg.DataError:
                return
        case "litter":
            for _ in range(10):
                ctx.db.execute("select %s", [1])
            ctx.db.execute("create temp table litter (); set work_mem = '77MB'")
            ctx.db.row_factory = psycopg.rows.dict_row
            ctx.db.adapters.register_loader("numeric", psycopg.types.numeric.FloatLoader)


@batchwork.handler("isolation")
def isolation(ctx):
    ctx.db.execute("insert into marks (note) values (current_setting('transaction_isolation'))")


@batchwork.handler("send")
def send(ctx):
    for statement in ctx.params["sql"]:
        try:
            ctx.db.execute(statement)
        except psycopg.Error:
            if not ctx.params.get("swallow"):
                raise
