"""Handlers that say one of the runner's secrets."""

import os
from urllib.parse import quote

import batchwork


def secret():
    return os.environ["BATCHWORK_SECRET_TOKEN"]


@batchwork.handler("raises")
def raises(ctx):
    if not ctx.item or ctx.item["id"] == 2:
        raise KeyError(secret())


@batchwork.handler("warns")
def warns(ctx):
    ctx.warn(f"refused {secret()} {quote(secret())} {secret().encode()}")


@batchwork.handler("sends")
def sends(ctx):
    ctx.db.execute("select %s::text::int", [secret()])


@batchwork.handler("logs in")
def logs_in(ctx):
    raise ConnectionError(os.environ["BATCHWORK_DB"])
