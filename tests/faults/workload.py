"""Mixed work whose every effect is a row of `effects`, and the audit of that table.

An order is one request. `due` lists the rows that an order for each process must leave. That table
has no key, so work done twice shows.
"""

from support.billing import series

RECORDS = 150
TICK = "250 milliseconds"
ALL = list(range(1, RECORDS + 1))
GOOD = [id for id in ALL if id % 37]
ASYNC = {"transaction_type": "async"}
CONTINUE = {"transaction_mode": "continue"}
ROLLBACK = {"transaction_mode": "rollback"}
RETRIED = {"timeout": "1 minute", "retries": 2, "retry_wait": "10 ms"}
# Small jobs are ordered many at a time, so that workers claim them in bulk.
BULK = {"sql": 80, "python": 80, "quiet": 80, "retried_sql": 80, "retried_python": 80}
BULK |= {"in_line": 30, "condition_met": 20, "condition_unmet": 20, "defaulted": 20}

TABLES = """
    create table effects (
        order_id bigint, step text, id bigint, amount int default 1, role name default session_user,
        began timestamptz, at timestamptz default clock_timestamp());
    create table ticks (job text, due_at timestamptz);
    create table orders (id bigint generated always as identity, path text, role name);
    create table due (path text, step text, id bigint);
    create table outcomes (path text, result text);
    grant all on effects, ticks, orders to public
"""

# A run that ended only because of a fault: canceled, or lost too often without progress.
INTERRUPTED = """
    (status = 'canceled' or message like '%times in a row without progress%')
    and not exists (select from batchwork.task_log later where later.resumed_from = run.run_id)
"""

# A quick job whose worker is lost just after its commit cannot be known to have raised no warning.
WARNED_ONLY_OF_A_LOSS = """
    run.result = 'warning' and (
        select bool_and(coalesce(step.message, '') like '%any warning that it raised was lost%')
        from batchwork.step_log step
        where step.run_id = run.run_id and step.kind <> 'group' and step.result = 'warning')
"""

# Each query returns what must not exist.
AUDIT = {
    "a record was lost, or done twice": """
        select order_id, step, id, wanted.path, done.amount
        from (select orders.id as order_id, path, step, due.id from orders join due using (path)) wanted
        full join (select order_id, step, id, sum(amount) as amount from effects group by 1, 2, 3) done
            using (order_id, step, id)
        where coalesce(done.amount, 0) <> (wanted.path is not null)::int
            -- An undo that is lost too often is given up, and its run says so.
            and not (done.amount is not distinct from 1 and order_id in (
                select (params ->> 'order_id')::bigint from batchwork.task_log
                where message like '%undo did not finish%'))
    """,
    "an order did not end once, with its result": f"""
        select orders.id, orders.path, array_agg(ending) as results, array_agg(run.message) as messages
        from orders join outcomes using (path)
        left join (
            select * from batchwork.task_log where run_id not in (
                select resumed_from from batchwork.task_log where resumed_from is not null)
        ) run on (run.params ->> 'order_id')::bigint = orders.id,
        lateral (
            select case when outcomes.result = 'success' and {WARNED_ONLY_OF_A_LOSS} then 'success'
                else coalesce(run.result, run.status) end
        ) ended (ending)
        group by 1, 2, outcomes.result having array_agg(ending) <> array[outcomes.result]
    """,
    "work ran as another role": """
        select effects.* from effects join orders on orders.id = order_id where effects.role <> orders.role
    """,
    "a due time was lost, or run twice": f"""
        select job, due_at, count(ticks.job) as times
        from (
            select name as job, generate_series(first_due, last_due_at, '{TICK}') as due_at
            from batchwork.scheduled_jobs job,
                lateral (select min(due_at) from batchwork.task_log where job_id = job.id) run (first_due)
            where repeat is not null and on_overlap = 'allow'
            union
            select params ->> 'job', due_at from batchwork.task_log where path = 'tick' and status <> 'skipped'
        ) wanted
        full join ticks using (job, due_at)
        group by 1, 2 having count(ticks.job) <> 1 or count(wanted.job) <> 1
    """,
    "a serial group's step began before the last had ended": """
        select order_id, step from (
            select order_id, step, min(at) < lag(max(at)) over (partition by order_id order by step) as early
            from effects where step like 'serial/%' group by 1, 2
        ) steps where early
    """,
    "two holders of a lock name overlapped": """
        select order_id, step from (
            select order_id, step, began < lag(at) over (partition by step = 'in_line' order by at) as early
            from effects where step like '%locked' or step = 'in_line'
        ) holders where early
    """,
    # Jobs that were inserted together have one due time. A resumed run goes to the end of the line.
    "jobs that share a lock name ran out of order": """
        select order_id, previous from (
            select order_id, lag(order_id) over (partition by due_at order by at) as previous
            from effects join batchwork.task_log on (params ->> 'order_id')::bigint = order_id
            where step = 'in_line' and path = 'in_line' and request_type <> 'resume'
                and result in ('success', 'warning')
        ) holders where previous > order_id
    """,
    "the counts in the log differ from the effects": """
        select order_id, logged, posted
        from (
            select (params ->> 'order_id')::bigint as order_id, sum(items_done) as logged
            from batchwork.task_log where items_total is not null and kind <> 'group' and path not like 'undo%'
            group by 1
        ) log
        left join (select order_id, count(*) as posted from effects group by 1) done using (order_id)
        where logged <> coalesce(posted, 0)
    """,
    "a step is unfinished": "select * from batchwork.step_log where finished_at is null",
    "a lock name is still held": "table batchwork_private.held_locks",
}


def post(step, id="1", amount=1):
    return (
        "insert into effects (order_id, step, id, amount)"
        f" values (param.order_id, '{step}', {id}, {amount})"
    )


def post_after(step, seconds):
    """Also records when the wait began, so that the audit can find overlaps."""
    return (
        f"insert into effects (order_id, step, id, began) select param.order_id, '{step}', 1, began"
        f" from (select clock_timestamp() as began, pg_sleep({seconds})) slept"
    )


class Workload:
    def __init__(self, db, owners):
        self._db = db
        self._owners = owners
        self.paths = []
        db.execute(TABLES)
        self._define_batches()
        self._define_jobs()
        self._define_jobs_with_settings()
        self._define_groups()
        db.define("tick", "insert into ticks values (param.job, batchwork.due_at())")
        for owner in owners:
            db.execute("select batchwork.permit(%s, '', 'run')", owner.role)
            for overlap in ("allow", "wait"):
                name = f"{owner.role} {overlap}"
                rule = {"repeat": TICK, "on_missed": "all", "on_overlap": overlap}
                owner.insert(
                    "scheduled_jobs", job_name="tick", name=name, params={"job": name}, **rule
                )

    def order(self, session, random, urgent_path=None):
        path, owner = urgent_path or random.choice(self.paths), random.choice(self._owners).role
        ids = session.column(
            "insert into orders (path, role) select %s, %s from generate_series(1, %s) returning id",
            path,
            owner,
            BULK.get(path, 1),
        )
        if path == "timeout":  # a sequence counts the attempts, since no rollback resets it
            for id in ids:
                session.execute(f"create sequence tries_{id}; grant all on tries_{id} to public")
        session.execute(
            "insert into batchwork.scheduled_jobs (job_name, owner, params, priority)"
            " select %s, %s, jsonb_build_object('order_id', id), %s from unnest(%s::bigint[]) id",
            path,
            owner,
            int(urgent_path is not None),
            ids,
        )

    @staticmethod
    def resume_interrupted(session):
        query = f"select batchwork.resume(run_id) from batchwork.task_log run where {INTERRUPTED}"
        return len(session.rows(query))

    @staticmethod
    def audit(session):
        # With a LIMIT, or the statistics that a crash leaves, the planner picks quadratic joins.
        session.execute("analyze")
        found = {fault: session.rows(query)[:5] for fault, query in AUDIT.items()}
        return {fault: rows for fault, rows in found.items() if rows}

    @staticmethod
    def figures(session):
        totals = session.row("""
            select (select count(*) from batchwork.task_log where status <> 'skipped') as runs,
                (select count(*) from effects) as records,
                (select count(*) from ticks) as due_times,
                (select count(*) from batchwork.attempt_log where attempt > 1) as repeated_attempts,
                (select count(*) from batchwork.attempt_log where message like '%timed out%') as timeouts,
                (select count(*) from batchwork.task_log
                 where message like '%times in a row%') as runs_lost_too_often,
                (select count(*) from batchwork.task_log
                 where message like '%undo did not finish%') as undos_given_up
        """)
        return totals._asdict()

    def _expect(self, path, step, ids):
        self._db.execute("insert into due select %s, %s, unnest(%s::int[])", path, step, ids)

    def _offer(self, path, result="success"):
        self._db.execute("insert into outcomes values (%s, %s)", path, result)
        self.paths.append(path)

    def _batch(self, path, ids, fails="false", **columns):
        body = f"{post(path, 'item.id')}; select pg_sleep(0.003), 1 / (not {fails})::int"
        self._db.define(path, body, items=series(RECORDS), **columns)
        self._expect(path.split("/")[0], path, ids)

    def _single(self, path, seconds, **columns):
        self._db.define(path, post_after(path, seconds), **columns)
        self._expect(path.split("/")[0], path, [1])

    def _define_batches(self):
        some, one = "item.id % 37 = 0", "item.id = 120"
        for path, ids, fails, result, columns in [
            ("sync", ALL, "false", "success", {}),
            ("async", ALL, "false", "success", ASYNC),
            ("pooled", ALL, "false", "success", ASYNC | {"pool": 10}),
            ("break", ALL[:119], one, "error", {}),
            ("continue_sync", GOOD, some, "warning", CONTINUE),
            ("continue_async", GOOD, some, "warning", CONTINUE | ASYNC),
            ("rollback", ALL, "false", "success", ROLLBACK),
            ("rollback_failing", [], one, "error", ROLLBACK),
            ("undo", ALL, "false", "success", ROLLBACK | ASYNC),
            ("undo_failing", [], one, "error", ROLLBACK | ASYNC),
        ]:
            undo = f"{post(path, 'item.id', -1)}; select pg_sleep(0.003)"
            self._batch(path, ids, fails, undo=undo if "undo" in path else None, **columns)
            self._offer(path, result)
        for path in ("each", "chunked"):
            self._db.define(path, path, kind="python", items=series(RECORDS), **CONTINUE, **ASYNC)
            self._expect(path, path, GOOD)
            self._offer(path, "warning")
        self._db.execute("create table total as select 0 as n; grant all on total to public")
        name = "(case when id % 37 = 0 then 'nosuch' else 'effects' end)::regclass"
        for path, body, options in [
            (
                "chunked_sql",
                "insert into effects (order_id, step, id) select param.order_id, 'chunked_sql', id"
                " from unnest(items), pg_sleep(0.05) where 1 / (id % 37) >= 0",
                {"chunked": True},
            ),
            (
                "unclear",
                f"{post('unclear', 'item.id')}; select {name}, pg_sleep(0.003) from abs(item.id) id",
                {},
            ),
            (
                "colliding",
                f"{post('colliding', 'item.id')}; update total set n = 1 / (item.id % 37);"
                " select pg_sleep(0.001)",
                {},
            ),
        ]:
            self._db.define(path, body, items=series(RECORDS), options=options, **CONTINUE, **ASYNC)
            self._expect(path, path, GOOD)
            self._offer(path, "warning")

    def _define_jobs(self):
        self._single("sql", 0.001)
        self._single("slow", 0.5)
        self._single("locked", 0.2, lock_name="books")
        self._db.define("python", "once", kind="python")
        self._expect("python", "python", [1])
        self._db.define("quiet", "quiet", kind="python")
        for path in "slow", "locked", "sql", "python", "quiet":
            self._offer(path)

    def _define_jobs_with_settings(self):
        db = self._db
        self._single("in_line", 0.002, lock_name="line")
        self._single("retried_sql", 0, **RETRIED)
        db.define("retried_python", "once", kind="python", **RETRIED)
        self._expect("retried_python", "python", [1])
        self._single("condition_met", 0, only_if="select param.order_id > 0")
        db.define("condition_unmet", post("condition_unmet"), only_if="select param.order_id < 0")
        self._offer("condition_unmet", "skipped")
        db.define("defaulted", post("defaulted", "param.following - param.order_id"))
        following = {
            "name": "following",
            "type": "bigint",
            "default_sql": "select param.order_id + 1",
        }
        self._expect("defaulted", "defaulted", [1])
        # The first attempt writes and then hangs. A fault can make later ones time out too.
        hang = "select pg_sleep(600) where nextval('tries_' || param.order_id) = 1"
        db.define(
            "timeout",
            f"{post('timeout')}; {hang}",
            timeout="500 ms",
            retries=10,
            retry_wait="10 ms",
        )
        self._expect("timeout", "timeout", [1])
        for path in (
            "in_line",
            "retried_sql",
            "retried_python",
            "condition_met",
            "defaulted",
            "timeout",
        ):
            db.insert("process_parameters", path=path, name="order_id", type="bigint")
            self._offer(path)
        db.insert("process_parameters", path="defaulted", **following)

    def _define_groups(self):
        self._db.define("serial", kind="group")
        self._single("serial/1", 0.05)
        self._batch("serial/2", ALL, **ASYNC)
        self._single("serial/3_locked", 0.1, lock_name="books")
        self._single("serial/4", 0, only_if="select pg_sleep(0.05) is not null")
        self._offer("serial")

        self._db.define("parallel", kind="group", parallel=True)
        for number in range(8):
            self._single(f"parallel/{number}", 0.002)
        self._batch("parallel/batch", ALL)
        self._db.define("parallel/inner", kind="group", lock_name="books")
        self._single("parallel/inner/locked", 0.1)
        self._db.define("parallel/inner/python", "once", kind="python")
        self._expect("parallel", "python", [1])
        self._offer("parallel")
