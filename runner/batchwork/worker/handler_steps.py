"""Steps that call a Python handler."""

import contextlib
import inspect
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psycopg
from psycopg import pq

from batchwork.errors import BatchworkError
from batchwork.forking.child import Interrupted
from batchwork.handlers import HANDLERS, Context, Handler
from batchwork.protocol import OwnerStatements
from batchwork.session.attempt import Attempt, Work
from batchwork.session.connection import BEGIN_OWN, Session
from batchwork.worker.handler_params import load_params
from batchwork.worker.progress import Progress
from batchwork.worker.signals import Signals

BEGIN = f"begin read write; {OwnerStatements.FORBID_COMMIT}"
# Checking the signal handlers costs more than a quick call does, so those wait for the segment's end.
SLOW_CALL_SECONDS = 0.001


class TransactionEnded(BatchworkError):
    def __init__(self) -> None:
        super().__init__("the handler ended the transaction itself, which only Batchwork may do")


def find_handler(name: str) -> Handler:
    if name not in HANDLERS:
        raise BatchworkError(f'this runner has not imported a handler named "{name}"')
    return HANDLERS[name]


def call_handler(function: Callable[[Context], object], context: Context) -> None:
    try:
        returned = function(context)
    finally:
        if Signals.is_forked:  # a child of the handler's must not go on as a second worker
            os._exit(0)
        signal.alarm(0)
    if returned is not None and (
        inspect.isawaitable(returned)
        or inspect.isgenerator(returned)
        or inspect.isasyncgen(returned)
    ):
        if inspect.iscoroutine(returned):
            returned.close()
        raise BatchworkError(
            "the handler returned its work instead of doing it: "
            "it must be a plain function, without async or yield, also behind a decorator"
        )


def check_transaction(session: Session) -> None:
    if session.db.closed:
        raise BatchworkError("the handler closed ctx.db, which only Batchwork may do")
    status = session.db.pgconn.transaction_status
    if status == pq.TransactionStatus.IDLE:
        raise TransactionEnded
    if status == pq.TransactionStatus.INERROR:
        raise BatchworkError(
            "the handler caught a database error and returned, with its transaction aborted: "
            "put a statement that may fail inside `with ctx.db.transaction():`"
        )
    if status != pq.TransactionStatus.INTRANS:
        raise BatchworkError("the handler returned in the middle of a query, a COPY or a stream")


class HandlerSteps:
    """Calls a handler for each step of a segment. One that never uses the database has no transaction,
    and its success is part of completing the claim."""

    def __init__(self, work: Work, progress: Progress, signals: Signals) -> None:
        self._work = work
        self._session = work.session
        self._progress = progress
        self._signals = signals
        self._settings = ""
        self._entered = 0  # the step that the session is set up for
        self._is_open = False  # and whether its transaction has begun

    def run(self, first: int) -> int:
        """Returns the index of the last step that it dealt with."""
        work, session = self._work, self._session
        function = find_handler(work.segment.name).function
        all_params = self._load(first)
        last, done = first + len(all_params) - 1, first
        for index, params in enumerate(all_params, first):
            if index > first and (self._signals.stopping or not self._progress.advance(index)):
                break
            run_id, step_no, _, _ = work.claim.inputs[index - 1]
            attempt, done = Attempt(work, index, run_id, step_no), index
            session.db.on_first_use = partial(self._begin, index)
            session.db.prepares = index == last
            began = time.monotonic()
            try:
                call_handler(function, Context(attempt, params))
                if session.db.on_first_use is None or session.notices.lines:
                    self._commit(attempt, has_next=index < last)
            except Interrupted:
                with contextlib.suppress(psycopg.Error):
                    attempt.report()
                session.notices.clear()
                raise
            except BaseException as error:
                attempt.fail(error)
                return index
            if time.monotonic() - began > SLOW_CALL_SECONDS:
                self._signals.restore()
            if session.db.prepare_threshold is not None:
                break  # only the full reset below makes psycopg forget what it has prepared
        self._progress.advance(done + 1)
        if self._entered:
            try:
                session.reset("rollback" if session.in_transaction else "")
            except psycopg.Error:
                session.db.close()  # its steps are done, and the next claim opens another
        session.db.on_first_use = None
        session.reset_client()
        return done

    def _load(self, first: int) -> list[dict[str, Any]]:
        """A value that cannot be read must fail only its own step."""
        last = self._work.segment.last
        while True:
            try:
                params, has_entered = load_params(self._work, first, last)
            except (psycopg.DataError, psycopg.IntegrityError, ValueError, RecursionError):
                if last == first:
                    raise
                self._session.reset("rollback" if self._session.in_transaction else "")
                last = (first + last) // 2
            else:
                self._entered = first if has_entered else 0
                return params

    def _enter(self, index: int) -> str:
        _, _, entry, _ = self._work.claim.inputs[index - 1]
        self._entered, self._is_open = index, True
        self._settings = self._settings or self._work.settings
        return self._session.sql.enter_next_step(entry, self._settings)

    def _begin(self, index: int) -> None:
        if self._entered != index:
            rollback = "rollback; " * self._is_open
            self._session.send(f"{rollback}{BEGIN_OWN}; {self._enter(index)}; commit; {BEGIN}")
        elif not self._is_open:
            self._is_open = True
            self._session.send(BEGIN)

    def _commit(self, attempt: Attempt, *, has_next: bool) -> None:
        """The next step's transaction begins in the same round trip."""
        session = self._session
        session.db.use()
        check_transaction(session)
        script = f"{session.sql.ALLOW_COMMIT}; {attempt.record_result()}; commit"
        if has_next:
            script += f" and chain; {self._enter(attempt.index + 1)}; {session.sql.FORBID_COMMIT}"
        session.send(script)
        session.reset_client()
        attempt.close()
