"""A runner's own connections, as an administrator."""

import os

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from batchwork import database

# A cut network or a demoted primary must end in an error, and then a new connection.
CONNECTION_DEFAULTS = {
    "fallback_application_name": "batchwork",
    "target_session_attrs": "read-write",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "5",
    "tcp_user_timeout": "15000",
}

# The queue tables swing between empty and huge faster than statistics follow, so plans are
# pinned to the indexes that were made for them. The server, too, must notice a cut network.
SETTINGS = """
    set enable_seqscan = off; set enable_bitmapscan = off; set enable_hashjoin = off;
    set enable_mergejoin = off; set jit = off; set plan_cache_mode = force_generic_plan;
    set default_transaction_isolation = 'read committed';
    set statement_timeout = 0; set lock_timeout = 0; set idle_session_timeout = 0;
    set tcp_keepalives_idle = 10; set tcp_keepalives_interval = 5; set tcp_user_timeout = 30000
"""

# Concurrent transactions share one NOTIFY, so work can commit without waking us. After a wake-up a
# listener polls again this soon, and then less and less often.
FIRST_POLL_SECONDS = 0.04


def with_defaults(conninfo: str) -> str:
    return make_conninfo("", **CONNECTION_DEFAULTS | conninfo_to_dict(conninfo))


class AdminConnection:
    def __init__(self, conninfo: str, channel: str) -> None:
        self.conninfo = with_defaults(conninfo)
        self.db = database.connect_with(psycopg.Connection, self.conninfo)
        self.db.execute(f"{SETTINGS}; listen {channel}")
        if self.db.info.server_version >= 170000:
            self.db.execute("set transaction_timeout = 0")
        self.role: str = self.db.execute("select session_user").fetchall()[0][0]
        self._heard: set[str] = set()
        self.db.add_notify_handler(lambda notify: self._heard.add(notify.payload))

    def fileno(self) -> int:
        return self.db.pgconn.socket

    def wakeups(self) -> set[str]:
        """The payloads of the notifications that have come since the last look."""
        pgconn = self.db.pgconn
        pgconn.consume_input()
        while notify := pgconn.notifies():
            self._heard.add(notify.extra.decode(errors="replace"))
        heard, self._heard = self._heard, set()
        return heard

    def conninfo_of(self, role: str) -> str:
        """The same settings for another role, which gets libpq's credentials but never ours."""
        if role == self.role:
            return self.conninfo
        # Some poolers choose the server by a suffix of the user, as in ROLE.PROJECT.
        login = self.db.info.user
        user = role + (login.removeprefix(self.role) if login.startswith(self.role) else "")
        return make_conninfo(self.conninfo, user=user, password="", dbname=self.db.info.dbname)

    def abandon(self) -> None:
        """In a forked child: lets go of the parent's socket without saying goodbye on it."""
        if not self.db.closed:
            with open(os.devnull) as nothing:  # noqa: PTH123
                os.dup2(nothing.fileno(), self.fileno())
