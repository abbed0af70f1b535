"""Jobs under an old snapshot, which keeps every dead row version in the queue's tables."""

from batchwork.runtime.worker import CLAIMS_PER_ID
from faults.scripted import ScriptedRunner

FEEDS = {
    "submit": "select count(batchwork.submit('p')) from generate_series(1, %s)",
    "insert": "insert into batchwork.scheduled_jobs (job_name) select 'p' from generate_series(1, %s)",
}


class Queue:
    def __init__(self, db, feed):
        db.define("p", "select 1")
        self._db = db
        self._feed = FEEDS[feed]
        self._runner = ScriptedRunner(db)
        self._succeeded = self._claims = 0

    def hold_snapshot(self):
        self._db.session().execute("begin isolation level repeatable read; select")

    def push(self, jobs, per_claim):
        """Takes jobs through claims, and ends them without running their bodies."""
        self._db.execute(self._feed, jobs)
        while jobs:
            jobs -= self._finish(self._runner.claim(100 * per_claim, self._succeeded))

    def measure_claim(self):
        """The milliseconds and buffers of a claim of one new job."""
        self._db.execute(self._feed, 1)
        call = self._runner.claim_call(succeeded=self._succeeded)
        (told,) = self._runner.control.value(
            f"explain (analyze, buffers, format json) select {call}"
        )
        assert self._finish(self._runner.claim_in_hand()) == 1
        plan = told["Plan"]
        return told["Execution Time"], plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]

    def _finish(self, claim):
        self._runner.owner.execute(
            "select batchwork_private.finish_quietly(%s, %s, '{0}')", claim["id"], claim["runs"]
        )
        self._claims += 1
        if self._claims % CLAIMS_PER_ID == 0:
            self._runner.renew()
        self._succeeded = len(claim["runs"])
        return self._succeeded
