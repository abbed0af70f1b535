"""Checks on the server's side of the runner's connections."""

import functools
import logging
from typing import Any

import psycopg

from batchwork import database
from batchwork.errors import BatchworkError, describe
from batchwork.runtime.control import Control

log = logging.getLogger(__name__)

TERMINATE = """
    select pg_catalog.pg_terminate_backend(pid) from pg_catalog.pg_stat_get_activity(%(pid)s)
    where backend_start = %(started)s
"""


def end_orphan(control: Control, orphan: dict[str, Any]) -> None:
    """Only a session of the same role may end a backend. Each heartbeat tries again."""
    try:
        if orphan["role"] == control.db.info.user:
            control.db.execute(TERMINATE, orphan)
        else:
            with database.connect(control.conninfo_of(orphan["role"])) as db:
                db.execute(TERMINATE, orphan)
    except (psycopg.Error, BatchworkError) as error:
        _warn_once(f"cannot end backend {orphan['pid']} of lost work: {describe(error)}")


@functools.lru_cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def refuse_transaction_pooling(conninfo: str) -> None:
    """Behind such a pooler, two clients take turns on one backend, or one moves between two."""
    query = "select pg_catalog.pg_backend_pid()"
    with database.connect(conninfo) as first:
        own_pid = first.execute(query).fetchall()[0][0]
        if own_pid == first.info.backend_pid:  # no pooler at all
            return
        with database.connect(conninfo) as second, second.transaction():
            pids = [db.execute(query, prepare=False).fetchall()[0][0] for db in (second, first)]
    if pids[0] == own_pid or pids[1] != own_pid:
        raise BatchworkError(
            "the connection goes through a pooler in transaction mode, and a runner needs sessions "
            "of its own (for LISTEN, locks and temporary objects): use session mode, or connect "
            "to PostgreSQL directly"
        )
