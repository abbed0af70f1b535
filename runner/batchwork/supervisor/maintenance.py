"""What a runner does now and then, between its ticks."""

import time
from collections.abc import Callable
from functools import partial

from psycopg.conninfo import make_conninfo

from batchwork import database
from batchwork.errors import BatchworkError
from batchwork.forking.child import BackgroundCall
from batchwork.protocol import RunnerCalls

PRUNE_SECONDS = 1
LOOK_FOR_OWNERS_SECONDS = 2
RETRY_FAILED_LOGIN_SECONDS = 30
RETRY_GOOD_LOGIN_SECONDS = 600
MOST_LOGINS_AT_A_TIME = 50

Failures = dict[int, str | None]  # by owner


def _try_logins(conninfos: dict[int, str]) -> Failures:
    failures: Failures = dict.fromkeys(conninfos)
    for owner, conninfo in conninfos.items():
        try:
            database.connect(make_conninfo(conninfo, connect_timeout=2)).close()
        except BatchworkError as error:
            failures[owner] = str(error)
    return failures


class Maintenance:
    def __init__(
        self,
        calls: RunnerCalls,
        in_background: Callable[[Callable[[], Failures]], BackgroundCall[Failures]],
        *,
        tries_logins: bool,
    ) -> None:
        self._calls = calls
        self._in_background = in_background
        self._next_prune = 0.0
        self._next_look = 0.0 if tries_logins else float("inf")
        self._next_login: dict[int, float] = {}
        self._logins: BackgroundCall[Failures] | None = None

    @property
    def is_pressing(self) -> bool:
        return self._next_prune == 0

    def attend(self) -> None:
        now = time.monotonic()
        if now >= self._next_prune:
            self._next_prune = now + PRUNE_SECONDS  # also if the call fails
            if self._calls.prune():
                self._next_prune = 0
        if self._logins and self._logins.is_done():
            logins, self._logins = self._logins, None
            for owner, failure in (logins.result() or {}).items():
                pause = RETRY_FAILED_LOGIN_SECONDS if failure else RETRY_GOOD_LOGIN_SECONDS
                self._next_login[owner] = now + pause
                self._calls.report_login(owner, failure)
        elif not self._logins and now >= self._next_look:
            self._next_look = now + LOOK_FOR_OWNERS_SECONDS
            due = [
                (owner, self._calls.admin.conninfo_of(role))
                for role, owner in self._calls.coming_owners().items()
                if now >= self._next_login.get(owner, 0)
            ]
            if due:
                conninfos = dict(due[:MOST_LOGINS_AT_A_TIME])
                self._logins = self._in_background(partial(_try_logins, conninfos))
