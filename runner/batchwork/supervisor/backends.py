"""Checks on the server's side of the runner's connections."""

import contextlib
import functools
import logging
from collections.abc import Callable

import psycopg

from batchwork import database
from batchwork.admin import AdminConnection
from batchwork.errors import BatchworkError, describe
from batchwork.forking.child import BackgroundCall
from batchwork.protocol import Orphan

log = logging.getLogger(__name__)

TERMINATE = """
    select pg_catalog.pg_terminate_backend(pid) from pg_catalog.pg_stat_get_activity(%(pid)s)
    where backend_start = %(started)s
"""


def _terminate(orphan: Orphan, db: database.Connection | str) -> str:
    """Returns what went wrong, if anything."""
    try:
        with database.connect(db) if isinstance(db, str) else contextlib.nullcontext(db) as session:
            session.execute(TERMINATE, orphan)
    except (psycopg.Error, BatchworkError) as error:
        return f"cannot end backend {orphan['pid']} of lost work: {describe(error)}"
    return ""


@functools.lru_cache
def _warn_once(message: str | None) -> None:
    if message:
        log.warning("%s", message)


class Orphans:
    """Ends the backends of lost work. Only a session of the same role may."""

    def __init__(self, in_background: Callable[[Callable[[], str]], BackgroundCall[str]]) -> None:
        self._in_background = in_background
        self._under_way: dict[int, BackgroundCall[str]] = {}

    def end(self, admin: AdminConnection, orphans: list[Orphan]) -> None:
        """Each call tries again."""
        for pid in [pid for pid, call in self._under_way.items() if call.is_done()]:
            _warn_once(self._under_way.pop(pid).result())
        for orphan in orphans:
            if orphan["role"] == admin.role:
                _warn_once(_terminate(orphan, admin.db))
            elif orphan["pid"] not in self._under_way:
                terminate = functools.partial(_terminate, orphan, admin.conninfo_of(orphan["role"]))
                self._under_way[orphan["pid"]] = self._in_background(terminate)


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
