"""Jobs under an old snapshot, which keeps every dead row version in the queue's tables."""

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
        self._done = 0

    def hold_snapshot(self):
        self._db.session().execute("begin isolation level repeatable read; select")

    def push(self, jobs, per_claim):
        """Takes jobs through claims, and ends them without running their bodies."""
        self._enqueue(jobs)
        while jobs:
            jobs -= self._finish(self._runner.claim(self._done, max(self._done, 1) / per_claim / 3))

    def measure_claim(self):
        """The milliseconds and buffers of a claim of one new job."""
        self._enqueue(1)
        worker, held = self._runner.worker, self._runner.held
        call = f"batchwork_private.claim({worker.id}, {held.id}, {self._done}, 0, true)"
        with worker.admin.db.transaction(force_rollback=True):
            explain = f"explain (analyze, buffers, format json) select {call}"
            ((told,),) = worker.admin.db.execute(explain).fetchone()
        assert self._finish(self._runner.claim(self._done)) == 1
        plan = told["Plan"]
        return told["Execution Time"], plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]

    def _enqueue(self, jobs):
        self._db.execute(self._feed, jobs)
        while not self._runner.supervisor.tick():
            pass

    def _finish(self, claim):
        self._runner.session.send(
            f"select batchwork_private.record_result({claim.id}, index, null, null, null, true)"
            f" from generate_series(1, {claim.size}) index"
        )
        self._done = claim.size
        return claim.size
