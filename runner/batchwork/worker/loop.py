"""A worker's loop: claim, execute, and complete with the next claim."""

import contextlib
import os
import select
import time
from collections.abc import Mapping

import psycopg
from psycopg import errors

from batchwork.admin import FIRST_POLL_SECONDS, AdminConnection
from batchwork.forking.child import Interrupted
from batchwork.handlers import HANDLERS
from batchwork.kinds import Kind
from batchwork.protocol import Claim, Login, WorkerCalls
from batchwork.resources import Resources
from batchwork.session.attempt import Attempt, Work
from batchwork.session.pool import Sessions
from batchwork.task import Task
from batchwork.worker import sql_steps, test_runs
from batchwork.worker.batches import BatchWorker, Records
from batchwork.worker.handler_records import HandlerRecords
from batchwork.worker.handler_steps import HandlerSteps
from batchwork.worker.progress import Progress
from batchwork.worker.signals import Signals
from batchwork.worker.sql_records import OutsideRecords, SqlRecords


class Worker:
    def __init__(
        self,
        conninfo: str,
        runner_id: int,
        number: int,
        resources: Resources,
        kinds: Mapping[str, Kind],
        progress: Progress,
    ) -> None:
        self._signals = Signals()
        self._admin = AdminConnection(conninfo, "batchwork_work")
        self._calls = WorkerCalls(self._admin, runner_id, number, ["sql", *kinds], list(HANDLERS))
        self._sessions = Sessions(self._calls)
        self._resources = resources
        self._kinds = kinds
        self._progress = progress

    def serve(self) -> None:
        """Works until SIGTERM."""
        poller = select.poll()
        poller.register(self._admin.fileno(), select.POLLIN)
        poller.register(self._signals.pipe, select.POLLIN)
        last, done, share, pause = None, 0, 0.0, FIRST_POLL_SECONDS
        while True:
            self._sessions.drop_unusable()
            self._admin.wakeups()
            wanted = not self._signals.stopping
            try:
                answer = self._calls.claim(last, done, share, wanted)
            except errors.DeadlockDetected:
                continue
            last = None
            if isinstance(answer, Claim):
                began = time.perf_counter()
                last, done = answer.id, self._work(answer)
                share, pause = (time.perf_counter() - began) / answer.window, FIRST_POLL_SECONDS
            elif not wanted:
                return
            elif isinstance(answer, Login):
                self._sessions.log_in(answer.owner, answer.login)
            elif self._admin.wakeups() or poller.poll(1000 * min(answer, pause)):
                pause = FIRST_POLL_SECONDS
                with contextlib.suppress(BlockingIOError):
                    os.read(self._signals.pipe, 4096)
            else:
                pause = min(pause * 3, 86400)

    def _work(self, claim: Claim) -> int:
        """Returns how many of the claim's steps it got through."""
        session = self._sessions.of(claim.owner)
        self._progress.open(claim)
        done = 0
        for segment in claim.segments:
            work = Work(self._calls, self._sessions, session, claim, segment)
            # SQL cannot know a secret, and could test its guesses by seeing them hidden.
            session.notices.hide_secrets = self._hide if segment.executor == "handler" else str
            session.use_plans_for(segment.time_zone)
            while done < segment.last:
                if (
                    self._signals.stopping
                    or session.db.closed
                    or (done and not self._progress.advance(done + 1))
                ):
                    self._progress.close(done)
                    return done
                done = self._execute(Attempt(work, done + 1, segment.run_id, segment.step_no))
        self._progress.close(done)
        return done

    def _hide(self, text: str) -> str:
        return self._resources.hide_secrets(text, self._admin.db.info.password)

    def _execute(self, attempt: Attempt) -> int:
        """Does this step, and perhaps later ones of its segment. Returns the index of the last."""
        segment = attempt.work.segment
        try:
            if segment.batch:
                BatchWorker(self._records_of(attempt), self._signals).run()
            elif segment.executor == "handler":
                return HandlerSteps(attempt.work, self._progress, self._signals).run(attempt.index)
            elif segment.executor == "program" and segment.first < segment.last:
                sql_steps.run_loop(attempt, self._progress)
            elif segment.executor == "program":
                sql_steps.run_alone(attempt)
            elif segment.executor == "outside":
                sql_steps.run_outside(attempt)
            elif segment.executor == "test":
                test_runs.run(attempt)
            else:
                task = Task(attempt, self._resources)
                self._kinds[segment.name].execute(task)
                attempt.commit(attempt.record_result(details={"message": task.message}))
        except Interrupted:
            with contextlib.suppress(psycopg.Error):
                attempt.report()
            raise
        except BaseException as error:
            attempt.fail(error)
        finally:
            if segment.executor == "handler":
                self._signals.restore()
        return attempt.index

    def _records_of(self, attempt: Attempt) -> Records:
        executor = attempt.work.segment.executor
        if executor == "handler":
            return HandlerRecords(attempt, self._progress)
        return (OutsideRecords if executor == "outside" else SqlRecords)(attempt)
