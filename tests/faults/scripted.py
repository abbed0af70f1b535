"""A runner with one worker whose every call a test makes itself, to force one order of events."""

import json

from batchwork.runtime.control import SETTINGS


class ScriptedRunner:
    def __init__(self, db):
        self.supervisor, self.control, self.owner = db.session(), db.session(), db.session()
        self.control.execute(SETTINGS)
        self.id = self.supervisor.value(
            "select batchwork_private.register_runner(current_user, 'scripted', '{default}', null, null)"
        )
        self.worker_id = self.control.value(
            "select batchwork_private.register_worker(current_user, %s, 1, '{sql}', '{}')", self.id
        )

    def claim_call(self, pace=0, succeeded=0):
        return f"batchwork_private.claim({self.worker_id}, {pace}, {succeeded}, true)"

    def claim_in_hand(self):
        query = "select claim_id as id, run_ids as runs, step_nos as steps from batchwork_private.workers"
        return self.control.row(f"{query} where id = %s", self.worker_id)._asdict()

    def claim(self, pace=0, succeeded=0):
        query = f"select {self.claim_call(pace, succeeded)}"
        if "login" not in (answer := self.control.value(query)):
            return answer
        backend = self.owner.row(
            "select pid, backend_start from pg_stat_activity where pid = pg_backend_pid()"
        )
        self.control.execute(
            "select batchwork_private.open_session(%s, %s, %s, %s)",
            self.worker_id,
            answer["owner"],
            *backend,
        )
        return self.control.value(query)

    def perform(self, claim, place):
        names = f"{claim['id']}, {claim['runs'][place]}, {claim['steps'][place]}"
        self.owner.execute(f"""
            select batchwork_private.perform_task(batchwork_private.enter_step({names}));
            select batchwork_private.finish_action({names}, '{{}}', '{{}}')
        """)

    def fail(self, claim, place):
        self.control.execute(
            "select batchwork_private.report_notes(%s, %s, %s, %s, true)",
            self.worker_id,
            claim["runs"][place],
            claim["steps"][place],
            json.dumps({"message": "it failed"}),
        )

    def renew(self):
        query = "select batchwork_private.renew_worker(%s)"
        self.worker_id = self.control.value(query, self.worker_id)

    def supervise(self, function, *args):
        placeholders = ", ".join(["%s"] * (1 + len(args)))
        query = f"select batchwork_private.{function}(current_user, {placeholders})"
        return self.supervisor.value(query, self.id, *args)
