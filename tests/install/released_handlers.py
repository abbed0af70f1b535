"""A handler that runs both before and after an upgrade."""

import os
from pathlib import Path

import batchwork
from support.billing import Gate


@batchwork.handler("keyed")
def keyed(ctx):
    """Notes its key in a file, which no rollback takes back. Then it waits or fails, as asked."""
    record = ctx.item["id"] if ctx.item else 0
    with Path(os.environ["KEYS"], ctx.params["file"]).open("a") as keys:
        keys.write(f"{record} {ctx.key}\n")
    if ctx.params.get("gated"):
        ctx.db.execute(Gate.PASS)
    elif record != 1:
        ctx.db.execute("select 1 / count(*) from repairs")
