"""What a runner does now and then, between its ticks."""

import time
from collections.abc import Callable
from typing import Any

from psycopg.conninfo import make_conninfo

from batchwork import database
from batchwork.errors import BatchworkError
from batchwork.runtime.control import Control

PRUNE_SECONDS = 1
LOOK_FOR_OWNERS_SECONDS = 2
RETRY_FAILED_LOGIN_SECONDS = 30
RETRY_GOOD_LOGIN_SECONDS = 600


class Chores:
    """`call` calls a private function on behalf of the runner."""

    def __init__(self, control: Control, call: Callable[..., Any], *, tries_logins: bool) -> None:
        self._next_prune = 0.0
        self._control = control
        self._call = call
        self._next_look = 0.0 if tries_logins else float("inf")
        self._next_login: dict[str, float] = {}

    @property
    def are_pressing(self) -> bool:
        return self._next_prune == 0

    def attend(self) -> None:
        now = time.monotonic()
        if now >= self._next_prune:
            self._next_prune = now + PRUNE_SECONDS  # also if the call fails
            if self._call("prune"):
                self._next_prune = 0
        if now >= self._next_look:
            self._next_look = now + LOOK_FOR_OWNERS_SECONDS
            for role, owner_id in self._call("coming_owners").items():
                # A slow login must not hold up the heartbeat: the rest wait for the next look.
                if now >= self._next_login.get(role, 0) and time.monotonic() < now + 0.1:
                    self._try_login(role, owner_id)

    def _try_login(self, role: str, owner_id: int) -> None:
        failure, pause = None, RETRY_GOOD_LOGIN_SECONDS
        try:
            conninfo = make_conninfo(self._control.conninfo_of(role), connect_timeout=2)
            database.connect(conninfo).close()
        except BatchworkError as error:
            failure, pause = str(error), RETRY_FAILED_LOGIN_SECONDS
        self._next_login[role] = time.monotonic() + pause
        self._call("report_login", owner_id, failure)
