"""A database that the last release has filled, and left with work in every state."""

import signal

from support.billing import Gate, make_marks, note, series
from support.database import wait_for
from support.release import install_release

# How a runner ended. Each is also the queue that it served, and the category of its processes.
ENDINGS = ("stopped", "killed")
HANDLERS = ("--import", "install.released_handlers")
RECORDS = 2500
ONE_BY_ONE = {"transaction_type": "async", "pool": 1}
UNTIL_REPAIRED = "select 1 / count(*) from repairs"
TABLES = f"""
    create table repairs ();
    create table signals ();
    create table rates (code text primary key, rate numeric);
    create table source as
    select id, e'it''s "é",\\n\\\\' || id as label, date '2030-01-01' + id as day, nullif(id % 2, 0) * 1.10 as amount
    from generate_series(1, {RECORDS}) id;
    create sequence tickets;
    create sequence tries
"""


def mark(text, id="null"):
    return f"insert into marks (id, note) values ({id}, '{text}')"


class Released:
    """`runs` has the ids of the runs, by path unless a path has several."""

    def __init__(self, db, smtp):
        self.db = db
        self.runs = {}
        self.keys = db.folder / "keys"
        self.keys.mkdir()
        self._env = install_release(db) | {"KEYS": str(self.keys)}
        self.clerk, self.editor, self.reader = map(db.new_role, ("clerk", "editor", "reader"))
        make_marks(db)
        db.execute(TABLES)
        self._define_tree()
        self._make_history(smtp)
        self._interrupt_work()
        self._leave_pending()
        self.dump_file = self._cli("dump", "finance/close", "--jobs", "--permissions")

    def _cli(self, *args):
        result = self.db.cli(*args, env=self._env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _start(self, path, body=None, params=None, **columns):
        self.db.define(path, body, **columns)
        self.runs[path] = self.db.submit(path, **params or {})

    def _start_group(self, path, middle, **columns):
        """Its first and last steps leave marks. `middle` has the columns of the one between."""
        self._define_group(path, middle, **columns)
        self.runs[path] = self.db.submit(path)

    def _define_group(self, path, middle, queue="default", **columns):
        self.db.define(path, kind="group", queue=queue, **columns)
        self.db.define(f"{path}/first", mark(f"{path}/first"), queue=queue)
        self.db.define(f"{path}/middle", queue=queue, **middle)
        self.db.define(f"{path}/last", mark(f"{path}/last"), queue=queue)

    def _start_reported(self, path, condition="true", **columns):
        """Mails a report to an address that is made from the path."""
        db, name = self.db, path.replace("/", "_")
        db.insert("contacts", name=name, address=f"{name}@example.com")
        db.define(path, "select 1", notify_when="always", notify_to=[name], **columns)
        db.insert("reports", name=name, query=f"select param.word as word where {condition}")
        db.insert("process_reports", path=path, report=name, attach=True)
        self.runs[path] = db.submit(path, word=name)

    def _define_tree(self):
        db = self.db
        db.define("finance", kind="category", translations={"fr": {"description": "Finances"}})
        db.define("finance/close", kind="group", continue_on_error=True, timeout="1 hour")
        db.insert(
            "process_parameters",
            path="finance/close",
            name="month",
            type="date",
            default_value="2030-01-01",
        )
        db.define("finance/close/post", note("session_user || ' ' || param.month"), retries=2)
        db.define("finance/close/never", "select 1", only_if="select false")
        db.define("finance/close/disabled", "select 1", enabled=False)
        for path in "finance/payroll", "finance/draft":
            db.define(path, "select 1")
        self._define_group("binned", {"body": mark("binned/middle")})
        db.insert("process_parameters", path="binned", name="n", type="integer", default_value="1")
        for path in "finance", "binned":
            db.execute("select batchwork.permit(%s, %s, 'run')", self.clerk.role, path)
        db.execute("select batchwork.exclude(%s, 'finance/payroll', 'run')", self.clerk.role)
        for path, privilege in ("finance/draft", "edit"), ("finance/close", "run"):
            db.execute("select batchwork.permit(%s, %s, %s)", self.editor.role, path, privilege)
        db.execute("""
            delete from batchwork.processes where path = 'binned';
            insert into batchwork.calendars values ('work');
            insert into batchwork.holidays values ('work', '2100-01-01');
            insert into batchwork.scheduled_jobs (job_name, name, fired_at, repeat, time_zone, calendar)
            values ('finance/close', 'monthly', '2100-01-01', '0 2 1 * *', 'Europe/Paris', 'work')
        """)

    def _make_history(self, smtp):
        db, runs = self.db, self.runs
        (db.folder / "rates.csv").write_text("code,rate\nEUR,1.10\nUSD,lots\n")
        self._start(
            "imported",
            kind="import",
            options={"file": "rates.csv", "table": "rates", "settle": "0"},
            transaction_mode="continue",
        )
        self._start("warned", "begin raise notice 'so far'; raise warning 'careful'; end")
        failure = "begin raise 'no ledger' using detail = 'None is open.', hint = 'Open it.'; end"
        self._start("failed", failure, retries=1, retry_wait="1 ms")
        self._start("checked", series(3), kind="check")
        self._start("vacuumed", "vacuum marks")
        self._start("called", "warned", kind="call")
        self._start_reported("mailed")
        runs["clerk's"] = self.clerk.submit("finance/close", month="2029-12-01")
        runs["tested"] = db.value("select batchwork.test_run('finance/close')")
        for path in "canceled", "resumed", "resumed_and_cleared":
            self._start(path, "select 1")
            db.execute("select batchwork.cancel(%s)", runs[path])
        self._cli("resume", runs["resumed"])
        cleared = self._cli("resume", runs["resumed_and_cleared"]).strip()

        # These fail until `repairs` has a row.
        for mode in "continue", "break":
            body = f"{mark(mode, 'item.id')}; select 1 / (item.id not in (2, 3) or exists (table repairs))::int"
            self._start(mode, body, items=series(5), transaction_mode=mode)
        self._start_group("resuming", {"body": UNTIL_REPAIRED})
        self._start("keyed_job", "keyed", {"file": "job"}, kind="python")
        self._start("keyed_batch", "keyed", {"file": "batch"}, kind="python", items=series(2))
        db.define("defaults", kind="group")
        db.define("defaults/first", mark("defaults/first", "param.ticket"))
        db.define("defaults/last", f"{mark('defaults/last', 'param.own')}; {UNTIL_REPAIRED}")
        db.define("defaults/after", mark("defaults/after", "param.ticket"))
        db.execute("""
            insert into batchwork.process_parameters (path, name, type, default_sql) values
                ('defaults', 'ticket', 'bigint', $$nextval('tickets')$$),
                ('defaults/last', 'own', 'bigint', $$nextval('tickets')$$)
        """)
        runs["defaults"] = db.submit("defaults")

        db.drain(*HANDLERS, "--files", db.folder, "--smtp", smtp.url, env=self._env)
        self._cli("clear", cleared)
        self.editor.execute(
            "update batchwork.processes set body = 'select 2' where path = 'finance/draft'"
        )

    def _start_waiters(self):
        """They wait until `signals` has a row, or for one another, or for an hour."""
        db = self.db
        signaled = {"kind": "wait", "body": "select exists (table signals)"}
        signaled["options"] = {"every": "100 ms"}
        self._start_group("holder", signaled, lock_name="books")
        db.wait_until("select note = 'holder/first' from marks")
        for path in "first_in_line", "second_in_line":
            self._start(path, mark(path), lock_name="books")
            db.wait_until(
                "select message ~ 'lock' from batchwork.task_log where path = %s and status = 'pending'",
                path,
            )
        self._start_group("sleeping", {"kind": "wait", "options": {"for": "1 hour"}})
        self._start("retry_later", "select 1 / 0", retries=1, retry_wait="1 hour")
        self._define_group("overlapping", signaled)
        job = db.insert(
            "scheduled_jobs", job_name="overlapping", repeat="100 milliseconds", on_overlap="wait"
        )
        self._start_reported("unmailed")
        for query in [
            "select count(*) = 3 from batchwork.step_log where kind = 'wait' and status = 'running'",
            "select result = 'error' from batchwork.attempt_log where path = 'retry_later'",
            "select message ~ 'previous run' from batchwork.task_log where path = 'overlapping'",
            "select status = 'skipped' from batchwork.task_log where path = 'overlapping'",
            "select status = 'ready' from batchwork.run_reports where path = 'unmailed'",
        ]:
            db.wait_until(query)
        db.execute("update batchwork.scheduled_jobs set until = now() where id = %s", job.id)

    def _start_gated(self, queue):
        """Seven pieces of work, each of which holds a worker at the gate."""

        def start(name, body, **columns):
            self._start(f"{queue}/{name}", body, queue=queue, **columns)

        self.db.define(queue, kind="category")
        start("job", f"{mark(f'{queue}/job')}; {Gate.PASS}")
        start("keyed", "keyed", params={"file": queue, "gated": True}, kind="python")
        middle = {"body": f"{mark(f'{queue}/group/middle')}; {Gate.PASS}"}
        self._start_group(f"{queue}/group", middle, queue=queue)
        self._start_reported(f"{queue}/reported", f"({Gate.PASS}) is not null", queue=queue)
        for name, count, columns in ("sync", RECORDS, {}), ("async", 40, ONE_BY_ONE):
            self.db.execute(f"create table {queue}_{name} (like source)")
            body = f"""
                insert into {queue}_{name} values (item.id, item.label, item.day, item.amount);
                {Gate.PASS} where item.id > {count * 0.6}
            """
            items = f"select * from source where id <= {count} and not exists (table repairs) order by id"
            start(name, body, items=items, **columns)
        undone = f"select count(*) from marks where note = '{queue}/undone'"
        start(
            "undo",
            f"{mark(f'{queue}/done', 'item.id')}; select 1 / (item.id - 21)",
            undo=f"{mark(f'{queue}/undone', 'item.id')}; {Gate.PASS} where ({undone}) > 10",
            items=series(30),
            transaction_mode="rollback",
            **ONE_BY_ONE,
        )

    def _fail_once_and_pause(self):
        """The pause begins during the first attempt, so that the retry cannot start."""
        db = self.db
        body = f"""begin
            if nextval('tries') = 1 then
                update batchwork.settings set paused = paused;
                raise 'not yet';
            end if;
            {mark("retry_soon")};
        end"""
        pauser = db.session()
        with pauser.connection.transaction():
            pauser.execute("update batchwork.settings set paused = true")
            self._start("retry_soon", body, retries=1, retry_wait="1 ms")
            db.wait_until("select is_called from tries")
        db.wait_until(
            "select result = 'error' from batchwork.attempt_log where path = 'retry_soon'"
        )

    def _interrupt_work(self):
        db, gate = self.db, Gate(self.db)
        options = [*HANDLERS, "--workers", 9, "--grace", 0]
        stopped = db.start_runner(
            *options, "--queue", "stopped", "--queue", "default", env=self._env
        )
        killed = db.start_runner(*options, "--queue", "killed", env=self._env)
        self._start_waiters()
        for queue in ENDINGS:
            self._start_gated(queue)
        outside = f"begin; {mark('killed/outside')}; commit; {Gate.PASS}"
        self._start("killed/outside", outside, queue="killed")
        gate.wait_for(15)
        self._fail_once_and_pause()

        stopped.terminate()
        assert stopped.wait(30) == 0
        # Frozen first, so that no process sees another die and gives its work back.
        killed.signal_family(signal.SIGSTOP)
        killed.signal_family(signal.SIGKILL)
        killed.wait()
        # A backend that waits for a lock does not notice that its client is gone.
        db.execute("select pg_terminate_backend(pid) from unnest(%s::int[]) pid", gate.waiting())
        wait_for(lambda: not gate.waiting())
        gate.open()
        assert db.value("select count(claim_id) from batchwork_private.workers") == 8
        db.execute("update batchwork.settings set paused = false")

    def _leave_pending(self):
        db, runs = self.db, self.runs
        db.define("pending", note("'pending ' || param.word"))
        runs["pending"] = int(self._cli("submit", "pending", "-p", "word=run"))
        runs["pending group"] = self.clerk.submit("finance/close")
        runs["pending resume"] = db.value("select batchwork.resume(%s)", runs["resuming"])
        self._define_group("trial", {"body": mark("trial/middle"), "items": series(3)})
        runs["pending test"] = db.value("select batchwork.test_run('trial')")
        db.insert("scheduled_jobs", job_name="pending", params={"word": "job"})
        db.insert("scheduled_jobs", job_name="pending", params={"word": "x"}, fired_at="2100-01-01")
