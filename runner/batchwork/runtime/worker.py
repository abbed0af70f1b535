"""A worker process: claims steps and carries them out, one at a time."""

import contextlib
import select
import time
from collections.abc import Mapping

import psycopg
from psycopg import errors

from batchwork.handlers import HANDLERS
from batchwork.kinds import Kind
from batchwork.runtime import python_steps, rehearsal, sql_steps, wire
from batchwork.runtime.attempt import Attempt, Claim, Interrupted
from batchwork.runtime.bookmark import Bookmark
from batchwork.runtime.control import Control
from batchwork.runtime.lanes import Lane
from batchwork.runtime.sessions import Session, Sessions
from batchwork.task import Task
from batchwork.tools import Tools

# Of concurrent submitters only one notifies. So after any activity, look again soon, then ever
# less often.
FIRST_LOOK_SECONDS = 0.04
CLAIMS_PER_ID = 200


class Worker:
    def __init__(
        self,
        conninfo: str,
        runner_id: int,
        number: int,
        tools: Tools,
        kinds: Mapping[str, Kind],
        bookmark: Bookmark,
    ) -> None:
        self.tools = tools
        self.stopping = False
        self.succeeded = 0  # steps of the claim in hand that have ended well
        self.control = Control(conninfo, "batchwork_work")
        self.id: int = self.control.call_as_admin(
            "register_worker", runner_id, number, ["sql", *kinds], list(HANDLERS)
        )
        self.sessions = Sessions(self.control, self.id)
        self._kinds = kinds
        self._bookmark = bookmark

    def serve(self, signal_pipe: int) -> None:
        """Works until `stopping` is set. A byte on `signal_pipe` ends a wait."""
        poller = select.poll()
        poller.register(self.control.fileno(), select.POLLIN)
        poller.register(signal_pipe, select.POLLIN)
        pace, look_again, claims = 0.0, FIRST_LOOK_SECONDS, 0
        while True:
            self.sessions.drop_unusable()
            self.control.wakeups()
            wanted = not self.stopping
            try:
                answer = wire.loads(
                    self.control.ask_ahead(
                        f"select batchwork_private.claim({self.id}, {pace}, {self.succeeded}, {wanted})"
                    )
                )
            except errors.DeadlockDetected:
                continue
            claim = Claim(**answer) if "id" in answer else None
            if not (claim and claim.starts_ahead):
                self.control.await_commit()
            if claim:
                began = time.perf_counter()
                done = self._work(claim)
                pace, look_again = done / (time.perf_counter() - began), FIRST_LOOK_SECONDS
                if (claims := claims + 1) % CLAIMS_PER_ID == 0:
                    self.id = self.sessions.worker_id = self.control.call("renew_worker", self.id)
            elif not wanted:
                return
            elif "login" in answer:
                self.sessions.log_in(answer["owner"], answer["login"])
            elif self.control.wakeups() or poller.poll(
                1000 * min(float(answer["wait"]), look_again)
            ):
                look_again = FIRST_LOOK_SECONDS
            else:
                look_again = min(look_again * 3, 86400)

    def _work(self, claim: Claim) -> int:
        """Returns how many of the claim's steps it got through."""
        session = self.sessions.of(claim.owner)
        shared = len(claim.runs) > 1
        self.succeeded = 0
        if shared:
            self._bookmark.open(claim.id, len(claim.runs))
        unreported: list[int] = []
        done = 0
        for place in range(len(claim.runs)):
            if self.stopping or (shared and not self._bookmark.advance(place)):
                break
            if self._attempt(Attempt(self, session, claim, place)):
                unreported.append(place)
                self._bookmark.quiet[place] = 1
            done += 1
        if unreported:
            self._finish_quietly(session, claim, unreported)
        self._bookmark.close()
        return done

    def _attempt(self, attempt: Attempt) -> bool:
        """True if the step has succeeded and must still be reported."""
        claim = attempt.claim
        try:
            if claim.batch and claim.kind == "python":
                Lane(
                    attempt, lambda checking: python_steps.PythonRecords(attempt, checking=checking)
                ).run()
            elif claim.batch:
                Lane(attempt, lambda _: sql_steps.SqlRecords(attempt)).run()
            elif claim.action == "test":
                rehearsal.perform(attempt)
            elif claim.kind == "sql" or claim.action != "execute":
                sql_steps.perform(attempt)
            elif claim.kind == "python":
                return python_steps.perform(attempt)
            else:
                task = Task(attempt)
                self._kinds[claim.kind].execute(task)
                attempt.finish(wire.to_json(task.outcome()))
        except Interrupted:
            with contextlib.suppress(psycopg.Error):
                attempt.report_notes()
            raise
        except (Exception, SystemExit) as error:
            attempt.fail(error)
        return False

    def _finish_quietly(self, session: Session, claim: Claim, places: list[int]) -> None:
        runs = ",".join([str(claim.runs[place]) for place in places])
        steps = ",".join(map(str, sorted({claim.steps[place] for place in places})))
        session.send(
            "begin isolation level read committed;"
            f"select batchwork_private.finish_quietly({claim.id}, '{{{runs}}}', '{{{steps}}}');"
            "commit"
        )
        self.succeeded += len(places)
