"""Finding the database and connecting to it."""

import os
from typing import Any

import psycopg

from batchwork.errors import BatchworkError, describe

Connection = psycopg.Connection[Any]


def locate(url: str | None, *, create: bool = False) -> str:
    """The connection string: `url`, else BATCHWORK_DB, else libpq's own settings."""
    return url or os.environ.get("BATCHWORK_DB") or ""


def connect(conninfo: str, *, autocommit: bool = True) -> Connection:
    try:
        return psycopg.connect(conninfo, autocommit=autocommit, client_encoding="utf8")
    except psycopg.Error as error:
        raise BatchworkError(f"cannot connect to the database: {describe(error)}") from error
