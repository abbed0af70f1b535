"""Each job has a transaction and a session of its own, however many share a claim."""

import pytest

from support.billing import Gate, marks, note, notes, rejected, series
from support.database import wait_for

ONE = "insert into marks values (1)"
MARK = "insert into marks values (param.n)"
IMPORT = ("--import", "support.handlers")
RESULTS = "select result, count(*) from batchwork.task_log group by 1 order by 1"


def enqueue(db, path, count):
    db.execute(
        "insert into batchwork.scheduled_jobs (job_name, params)"
        " select %s, jsonb_build_object('n', n) from generate_series(1, %s) n",
        path,
        count,
    )


def by_number(db, columns):
    query = f"select (params ->> 'n')::int as n, {columns} from batchwork.step_log order by 1"
    return {row[0]: row[1:] for row in db.rows(query)}


@pytest.mark.parametrize("asked_by", ["the database", "the body", "a handler's database"])
def test_serializable_jobs_do_not_conflict_over_batchworks_own_rows(marked, asked_by):
    if asked_by != "the body":
        marked.execute(
            f"alter database {marked.name} set default_transaction_isolation = serializable"
        )
    level = note("current_setting('transaction_isolation')")
    if "handler" in asked_by:
        marked.define("p", "isolation", kind="python")
    else:
        marked.define(
            "p", "set transaction isolation level serializable; " * (asked_by == "the body") + level
        )
    enqueue(marked, "p", 300)
    marked.drain("--workers", 4, *IMPORT)
    assert (marked.rows(RESULTS), notes(marked)) == ([("success", 300)], ["serializable"] * 300)
    assert marked.value("select max(attempts) from batchwork.step_log") == 1


def test_a_true_serialization_failure_is_tried_again_without_using_retries(db):
    db.execute("create table counter as select 0 as n")
    db.define(
        "p",
        "set transaction isolation level serializable; update counter set n = n + 1; select pg_sleep(0.002)",
    )
    enqueue(db, "p", 60)
    db.drain("--workers", 4)
    assert (db.rows(RESULTS), db.value("table counter")) == ([("success", 60)], 60)
    assert db.value("select count(*) from batchwork.attempt_log where sqlstate = '40001'") > 0


def test_jobs_of_one_claim_each_have_their_own_transaction_result_and_notices(marked):
    marked.execute(
        "alter table marks add xid xid8 default pg_current_xact_id(), add run bigint default batchwork.run_id()"
    )
    marked.define(
        "p",
        f"""begin {MARK};
        if param.n % 7 = 0 then raise warning 'careful %', param.n; end if;
        if param.n % 10 = 0 then raise notice 'before %', param.n; raise 'bad %', param.n; end if;
        if param.n % 3 = 0 then return; end if;
        raise notice 'after %', param.n;
    end""",
    )
    enqueue(marked, "p", 500)
    marked.drain()
    assert marked.value("select last_value from batchwork_private.claim_ids") < 250
    good = [n for n in range(1, 501) if n % 10]
    assert (marks(marked), marked.value("select count(distinct xid) from marks")) == (
        good,
        len(good),
    )
    assert marked.value(
        "select bool_and(id = (params ->> 'n')::int) from marks join batchwork.task_log on run_id = run"
    )
    logged = dict(
        marked.rows("""
        select (params ->> 'n')::int as n, notices from batchwork.attempt_log join batchwork.task_log using (run_id)
    """)
    )
    for n, outcome in by_number(marked, "result, message").items():
        warned = [f"WARNING: careful {n}"] * (n % 7 == 0)
        rest = [f"NOTICE: before {n}"] if n % 10 == 0 else [f"NOTICE: after {n}"] * (n % 3 > 0)
        expected = ("warning", f"careful {n}") if warned else ("success", None)
        assert outcome == (("error", f"bad {n}") if n % 10 == 0 else expected)
        assert logged[n] == ("\n".join(warned + rest) or None)


LITTER = """
    set work_mem = '77MB'; set timezone = 'Asia/Tokyo'; set default_transaction_isolation = serializable;
    set default_transaction_read_only = on; create temp table litter (); prepare litter as select;
    declare litter cursor with hold for select; select pg_advisory_lock(batchwork.run_id());
    set search_path = pg_catalog
"""
LOOK = note("""concat_ws(' ', current_setting('work_mem') = '77MB', current_setting('timezone'),
    current_setting('transaction_isolation'), to_regclass('pg_temp.litter'),
    (select count(*) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory'))""")


@pytest.mark.parametrize("kind", ["sql", "python"])
def test_jobs_of_one_claim_leave_nothing_for_each_other(marked, kind):
    marked.define("p", f"{LOOK}; {LITTER}" if kind == "sql" else "send", kind=kind)
    for _ in range(100):
        marked.submit("p", sql=[LOOK, LITTER])
    marked.drain("--workers", 1, *IMPORT)
    assert (marked.rows(RESULTS), set(notes(marked))) == (
        [("success", 100)],
        {"f UTC read committed 0"},
    )


def test_a_statement_prepared_for_one_job_does_not_fail_the_next(marked):
    marked.define("p", "send", kind="python")
    for n in range(100):
        columns = "1 as a" if n < 50 else "1 as a, 2 as b"
        marked.submit("p", sql=[f"create temp table t as select {columns}", "table t"])
    marked.drain("--workers", 1, *IMPORT)
    assert marked.rows(RESULTS) == [("success", 100)]


@pytest.mark.parametrize("kind", ["sql", "python"])
def test_a_value_that_no_longer_fits_its_type_fails_only_its_own_job(marked, kind):
    marked.define("p", "select param.n" if kind == "sql" else "nothing", kind=kind)
    for n in range(100):
        marked.submit("p", n="never" if n == 60 else "2030-01-01")
    marked.insert("process_parameters", path="p", name="n", type="date")
    marked.drain("--workers", 1, *IMPORT)
    assert marked.column(
        "select params ->> 'n' from batchwork.task_log where result <> 'success'"
    ) == ["never"]


def test_jobs_of_one_claim_keep_their_own_zones_types_and_due_times(marked):
    marked.define(
        "p",
        note("concat_ws(' ', pg_typeof(param.v), current_setting('timezone'), batchwork.due_at())"),
    )
    expected = []
    for n in range(60):
        zone, offset = [("UTC", "00:00:{:02}+00"), ("Asia/Tokyo", "09:00:{:02}+09")][n // 4 % 2]
        value, type_ = [(1, "numeric"), ("1", "text"), (True, "boolean")][n // 3 % 3]
        marked.insert(
            "scheduled_jobs",
            job_name="p",
            params={"v": value},
            time_zone=zone,
            fired_at=f"2020-01-01 00:00:{n}Z",
        )
        expected.append(f"{type_} {zone} 2020-01-01 {offset.format(n)}")
    marked.drain("--workers", 1)
    assert notes(marked) == expected


@pytest.mark.parametrize(
    "body",
    [
        "call post()",
        "call outer_post()",
        "do $$ begin insert into marks values (nextval('numbers')); commit; end $$",
    ],
)
def test_no_part_of_a_body_that_commits_runs_twice(marked, body):
    marked.define("p", body)
    marked.execute("""
        create sequence numbers;
        create procedure post() language plpgsql as
            $$ begin insert into marks values (nextval('numbers')); commit; end $$;
        create procedure outer_post() language plpgsql as $$ begin call post(); end $$
    """)
    enqueue(marked, "p", 3)
    marked.drain("--workers", 1)
    assert marks(marked) == [1, 2, 3]
    assert marked.column("select distinct message from batchwork.task_log") == [
        "ran outside a transaction"
    ]


@pytest.mark.parametrize("count", [10, 2500])
def test_a_procedure_that_commits_takes_parameters(marked, count):
    marked.execute("""
        create procedure fill(count int) language plpgsql as $$ begin
            for n in 1 .. count loop
                insert into marks values (n);
                if n % 1000 = 0 then commit; end if;
            end loop;
        end $$
    """)
    marked.define("p", "call fill(param.count)")
    marked.insert("process_parameters", path="p", name="count", type="int")
    assert (marked.complete("p", count=count).result, len(marks(marked))) == ("success", count)


@pytest.mark.parametrize("transaction_type", ["sync", "async"])
def test_a_vacuum_runs_for_each_record(db, transaction_type):
    db.execute('create table a as select 1 as n; create table "B b" as select 1 as n')
    items = "select unnest(array['a', 'missing', '\"B b\"']) as name"
    db.define(
        "p",
        "vacuum analyze item.name",
        items=items,
        transaction_mode="continue",
        transaction_type=transaction_type,
    )
    run = db.complete("p")
    assert (run.result, run.items_done, rejected(db, run.run_id)) == ("warning", 2, [2])
    assert db.column("select reltuples from pg_class where relname in ('a', 'B b')") == [1, 1]


def test_records_that_commit_by_themselves_cannot_be_rolled_back(marked):
    marked.define("p", f"{ONE}; commit", items=series(2), transaction_mode="rollback")
    assert ("cannot be rolled back" in marked.complete("p").message, marks(marked)) == (True, [])


def test_a_lost_record_that_commits_by_itself_is_not_repeated(marked):
    gate = Gate(marked)
    marked.define(
        "p",
        f"begin; insert into marks values (item.id); commit; {Gate.PASS} where item.id = 2",
        items=series(3),
    )
    run_id = marked.submit("p")
    runner = marked.start_runner("--workers", 1)
    gate.wait_for()
    runner.signal_family(9)
    gate.open()
    marked.drain()
    assert ("outcome is unknown" in marked.run(run_id).message, marks(marked)) == (True, [1, 2])


@pytest.mark.parametrize("slow", ["deferred trigger", "cursor"])
def test_a_slow_commit_in_a_claim_of_many_does_not_delay_the_heartbeat(marked, slow):
    db, gate = marked, Gate(marked)
    db.execute("""
        update batchwork.settings set lease = '2 seconds';
        create function pass() returns trigger language plpgsql as
            'begin perform pg_advisory_xact_lock_shared(7); return null; end';
        create constraint trigger pass after insert on marks initially deferred
            for each row when (new.id = 100) execute function pass()
    """)
    if slow == "cursor":  # read after the fence, where its timeout can no longer stop it
        db.execute("drop trigger pass on marks")
        hold = f"execute 'declare c cursor with hold for {Gate.PASS} where 100 = ' || param.n"
        db.define("p", f"{MARK}; {hold}", timeout="1 second")
    else:
        db.define("p", MARK)
    enqueue(db, "p", 300)
    for _ in range(2):
        db.start_runner("--workers", 1)
    gate.wait_for()
    db.wait_until(
        "select count(*) = 2 and min(seen_at) > %s + interval '3 s' from batchwork.runners",
        db.value("select now()"),
    )
    assert db.rows(RESULTS) == [("success", 299), (None, 1)]
    gate.open()
    wait_for(lambda: db.rows(RESULTS) == [("success", 300)])
    assert db.column("select message from batchwork.error_log where level <> 'info'") == []
    assert marks(db) == list(range(1, 301))


@pytest.mark.parametrize(
    ("body", "columns", "result"),
    [
        ("select pg_sleep(0.6)", {}, "error"),
        ("set statement_timeout = 0; select pg_sleep(0.6)", {}, "success"),
        ("set statement_timeout = 0; select pg_sleep(0.6)", {"items": series(1)}, "success"),
        ("select pg_sleep(0.6)", {"timeout": "1 hour"}, "success"),
        ("set statement_timeout = '50ms'; select pg_sleep(0.2)", {"timeout": "1 hour"}, "error"),
    ],
)
def test_a_bodys_own_timeout_replaces_the_roles(db, body, columns, result):
    db.execute(f"alter role current_user in database {db.name} set statement_timeout = '400ms'")
    db.define("p", body, **columns)
    assert db.complete("p").result == result


def test_a_statement_timeout_is_each_jobs_own_in_a_claim_of_many(db):
    db.define(
        "p",
        "set statement_timeout = '500ms'; select pg_sleep(case when param.n > 60 then 0.2 else 0 end)",
    )
    enqueue(db, "p", 66)
    db.drain("--workers", 1)
    assert db.rows(RESULTS) == [("success", 66)]


@pytest.mark.parametrize("end", ["", "; commit"], ids=["in a transaction", "outside one"])
def test_the_log_has_the_rows_of_the_last_statement(marked, end):
    marked.define("p", f"{ONE}{end}; insert into marks select generate_series(1, param.n)")
    enqueue(marked, "p", 30)
    marked.drain()
    assert by_number(marked, "row_count") == {n: (n,) for n in range(1, 31)}


@pytest.mark.parametrize("word", ["exit", "continue"])
def test_a_stray_exit_is_an_error_and_does_not_leave_the_claims_loop(marked, word):
    marked.define("p", f"begin insert into marks values (1); {word} when true; end")
    for _ in range(6):
        marked.submit("p")
    marked.drain()
    assert marked.column("select result from batchwork.task_log") == ["error"] * 6
    assert marked.value("select count(*) from marks") == 0


@pytest.mark.parametrize("call", ["post()", "public.post()"])
def test_a_procedure_keeps_its_transaction_beside_a_namesake_that_commits(marked, call):
    marked.execute("""
        create schema old;
        create procedure post() language plpgsql as 'begin insert into marks values (1); end';
        create procedure old.post() language plpgsql as 'begin insert into marks values (2); commit; end'
    """)
    marked.define("p", f"call {call}; select 1 / 0", retries=1, retry_wait="0")
    assert (marked.complete("p").message, marks(marked)) == ("division by zero", [])
    for number, body in enumerate(
        ["call old.post()", "set search_path = old, public; call post()"]
    ):
        marked.define(f"old{number}", body)
        assert marked.complete(f"old{number}").result == "success"
    assert marks(marked) == [2, 2]


def test_a_failure_outside_a_transaction_says_that_part_may_have_committed(marked):
    marked.define("p", f"begin {ONE}; commit; perform 1 / 0; end")
    assert ("may have committed" in marked.complete("p").message, marks(marked)) == (True, [1])


def test_a_partitioned_table_can_be_reindexed(db):
    db.execute("create table parted (id int primary key) partition by range (id)")
    db.execute("create table part partition of parted default")
    db.define("p", "reindex table parted")
    assert db.complete("p").result == "success"


@pytest.mark.parametrize("items", [None, series(1)], ids=["job", "record"])
def test_a_leading_lock_comes_before_the_snapshot(marked, items):
    body = """set transaction isolation level repeatable read; set lock_timeout = '1 min'; lock marks;
        insert into marks select count(*) + 1 from marks"""
    marked.define("p", body, items=items)
    run_id = marked.submit("p")
    other = marked.session()
    other.execute(f"begin; lock marks; {ONE}")
    marked.start_runner("--workers", 1)
    marked.wait_until("select not granted from pg_locks where relation = 'marks'::regclass")
    other.execute("commit")
    assert (marked.wait_for_end(run_id).result, marks(marked)) == ("success", [1, 2])


@pytest.mark.parametrize("jobs", [1, 30])
@pytest.mark.parametrize("kind", ["sql", "python"])
def test_a_deferred_check_that_waits_for_a_lock_is_timed_out(db, kind, jobs):
    db.execute("""
        create table parents (id int primary key); insert into parents select generate_series(1, 30);
        create table children (parent int references parents initially deferred)
    """)
    insert = "insert into children values ({})"
    db.define(
        "p", "send" if kind == "python" else insert.format("param.n"), kind=kind, timeout="1 s"
    )
    runs = [db.submit("p", n=n, sql=[insert.format(n)]) for n in range(1, jobs + 1)]
    db.session().execute(f"begin; select from parents where id = {jobs // 2 + 1} for update")
    db.drain(*IMPORT)
    assert "timed out" in db.run(runs[jobs // 2]).message
    assert db.value("select count(*) from children") == jobs - 1


def test_a_run_cannot_cancel_itself(db):
    db.define("p", "select batchwork.cancel(batchwork.run_id())")
    assert db.complete("p").message == "run 1 cannot cancel itself"


def test_a_cached_plan_does_not_carry_one_jobs_time_zone_into_the_next(marked):
    marked.execute("""
        create function midnight() returns timestamptz language plpgsql as
            $$ begin return timestamptz '2027-01-01'; end $$
    """)
    marked.define("p", "insert into marks select extract(hour from midnight())")
    for zone in ("UTC", "Asia/Tokyo", "America/Lima"):
        marked.insert("scheduled_jobs", job_name="p", time_zone=zone)
    marked.drain("--workers", 1)
    assert marks(marked) == [0, 0, 0]


def test_the_next_job_sees_a_roles_new_settings(marked):
    marked.define("p", note("current_setting('work_mem')"))
    marked.start_runner("--workers", 1)
    for size in ("11MB", "12MB"):
        marked.execute(f"alter role current_user in database {marked.name} set work_mem = '{size}'")
        marked.wait_for_end(marked.submit("p"))
    assert notes(marked) == ["11MB", "12MB"]


def test_values_arrive_as_they_are_whatever_the_servers_styles(marked):
    for setting in (
        "datestyle = 'SQL, DMY'",
        "intervalstyle = iso_8601",
        "extra_float_digits = -3",
    ):
        marked.execute(f"alter database {marked.name} set {setting}")
    marked.define("p", "show", kind="python")
    for name, kind, value in [
        ("at", "timestamptz", "'2027-02-01 12:00Z'"),
        ("span", "interval", "'-1 day 2 hours'"),
        ("third", "float8", "1 / 3::float8"),
    ]:
        marked.insert("process_parameters", path="p", name=name, type=kind, default_sql=value)
    assert marked.complete("p", *IMPORT).result == "success"
    for shown in ("(2027, 2, 1, 12, 0,", "days=-1, seconds=7200", repr(1 / 3)):
        assert shown in notes(marked)[0]


def test_a_server_that_reads_backslashes_the_old_way_is_refused(db):
    db.execute(f"alter database {db.name} set standard_conforming_strings = off")
    result = db.cli("run", "--drain")
    assert (result.returncode, "standard_conforming_strings is off" in result.stderr) == (1, True)


@pytest.mark.parametrize("again", ["retry", "resume"])
@pytest.mark.parametrize(("items", "result"), [(None, None), (series(2), "success")])
def test_only_if_is_asked_again_unless_part_of_the_work_may_stand(marked, again, items, result):
    marked.execute("create sequence tries")
    marked.define(
        "p",
        f"{ONE}; select 1 / (nextval('tries') > 1)::int",
        only_if="select not is_called from tries",
        items=items,
        retries=int(again == "retry"),
        retry_wait="0",
    )
    run = marked.complete("p")
    if again == "resume":
        run_id = marked.value("select batchwork.resume(%s)", run.run_id)
        marked.drain()
        run = marked.run(run_id)
    assert (run.result, len(marks(marked))) == (result, 2 if items else 0)
