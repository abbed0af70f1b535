"""A runner with one worker whose every call a test makes itself, to force one order of events."""

from batchwork.admin import AdminConnection
from batchwork.protocol import Login, RunnerCalls, WorkerCalls
from batchwork.session.attempt import Attempt, Work
from batchwork.session.pool import Sessions


class ScriptedRunner:
    def __init__(self, db, kinds=("sql",)):
        self.supervisor = RunnerCalls(AdminConnection(db.url, "batchwork_tick"))
        self.supervisor.register("scripted", ["default"], None, None)
        admin = AdminConnection(db.url, "batchwork_work")
        self.worker = WorkerCalls(admin, self.supervisor.id, 1, list(kinds), [])
        self._sessions = Sessions(self.worker)
        self.held = None

    @property
    def session(self):
        return self._sessions.of(self.held.owner)

    def claim(self, done=0, share=0.0):
        """Completes the claim in hand, and returns the next. None if there is no work."""
        answer = self.worker.claim(self.held and self.held.id, done, share, True)
        if isinstance(answer, Login):
            self._sessions.log_in(answer.owner, answer.login)
            answer = self.worker.claim(None, 0, 0.0, True)
        self.held = None if isinstance(answer, float) else answer
        return self.held

    def attempt(self, index=1):
        segment = next(part for part in self.held.segments if index <= part.last)
        work = Work(self.worker, self._sessions, self.session, self.held, segment)
        return Attempt(work, index, segment.run_id, segment.step_no)

    def begin(self, index=1, isolation="read committed"):
        """Enters a step and writes its run's id to `marks`, without committing."""
        self.session.send(
            f"{self.attempt(index).enter}; begin isolation level {isolation};"
            " insert into marks values (batchwork.run_id())"
        )

    def commit(self, index=1):
        attempt = self.attempt(index)
        attempt.commit(attempt.record_result())

    def perform(self, index=1):
        self.begin(index)
        self.commit(index)

    def fail(self, index=1):
        self.worker.report(self.held.id, index, {"message": "it failed"}, failed=True)

    def vanish(self):
        """As when its host is cut off: the runner is gone, and the owner's backend stays."""
        self.supervisor.admin.db.close()
