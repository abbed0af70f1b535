"""Records share a transaction, and still leave nothing for each other."""

import pytest

from records import forms
from support.billing import marks, notes, series

PER_RECORD = ["sql", "handler", "test"]


def results(db, statement, total, only=forms.FORMS, **columns):
    for form in only:
        forms.define(db, form, statement, series(total), **columns)
    runs = [forms.start(db, form) for form in only]
    db.drain(*forms.IMPORT, "--workers", 1)
    return {(db.run(run).result, db.run(run).items_done) for run in runs}


@pytest.mark.parametrize("mode", ["continue", "rollback"])
@pytest.mark.parametrize(
    "change",
    [
        "set local app.who = 'override'",
        "perform set_config('app.who', 'override', false)",
        "set local timezone = 'Asia/Tokyo'",
        "reset all",
        "set local role {role}",
    ],
)
def test_a_setting_ends_with_its_record(marked, change, mode):
    other = marked.new_role("other")
    marked.superuser().execute(f"grant {other.role} to {marked.role}")
    marked.execute("set timezone = 'America/Lima'")
    statement = f"""
        assert coalesce(current_setting('app.who', true), '') = '' and current_user = session_user
            and current_setting('timezone') = 'America/Lima' and batchwork.run_id() > 0;
        if item.id = 10 then {change.format(role=other.role)}; end if"""
    assert results(marked, statement, 200, PER_RECORD, transaction_mode=mode) == {("success", 200)}


@pytest.mark.parametrize("mode", ["continue", "rollback"])
@pytest.mark.parametrize("first", [1, 40])
@pytest.mark.parametrize(
    "make",
    [
        "create temp table w (id int) on commit drop",
        "create temp table if not exists w (id int) on commit delete rows",
        "create temp table w (id int); execute 'declare c cursor for select'",
    ],
)
def test_a_temporary_table_ends_with_its_record(marked, make, first, mode):
    statement = f"""if item.id >= {first} then
        {make}; insert into w values (item.id); assert (select count(*) from w) = 1; end if"""
    assert results(marked, statement, 80, PER_RECORD, transaction_mode=mode) == {("success", 80)}
    assert marks(marked) == sorted([*range(1, 81)] * 2)


def test_records_that_take_many_locks_get_smaller_commits(marked):
    statement = "perform pg_advisory_xact_lock(item.id::int, n) from generate_series(1, 30) n"
    marked.execute("alter table marks add top xid8 default pg_current_xact_id()")
    assert results(marked, statement, 1500, forms.FORMS[:4]) == {("success", 1500)}
    assert max(marked.column("select count(*) from marks group by top")) <= 32


@pytest.mark.parametrize("rows", [7, 1000])
@pytest.mark.parametrize("form", ["sql", "handler"])
def test_workers_that_collide_make_way_before_they_deadlock(marked, form, rows):
    marked.execute(f"create table totals as select id, 0 as n from generate_series(0, {rows}) id")
    marked.execute("alter table totals add primary key (id)")
    statement = f"update totals set n = n + 1 where id = abs(hashint8(item.id)) % {rows}"
    forms.define(marked, form, statement, series(4000), transaction_type="async")
    marked.superuser().execute(f"alter database {marked.name} set deadlock_timeout = '10 min'")
    marked.start_runner(*forms.IMPORT, "--workers", 4)
    marked.wait_until("select count(*) = 4 from batchwork_private.workers")
    assert marked.wait_for_end(marked.submit(form)).result == "success"
    assert marked.value("select sum(n) from totals") == 4000


def test_no_backend_keeps_the_functions_of_many_batches(marked):
    marked.define("p", "insert into marks values (item.id)", items=series(1))
    for _ in range(60):
        marked.submit("p")
    marked.drain("--workers", 1)
    assert max(marked.column("select count(*) from marks group by pid")) <= 25


@pytest.mark.parametrize("style", ["sql_standard", "iso_8601"])
def test_a_handler_gets_values_as_they_are_whatever_the_servers_styles(marked, style):
    for setting in ("datestyle = 'SQL, DMY'", f"intervalstyle = {style}", "extra_float_digits = 0"):
        marked.execute(f"alter database {marked.name} set {setting}")
    items = """select 0.1::float8 + 0.2 as f, timestamptz '2027-02-01 12:00Z' as at,
        make_interval(days => -1, hours => -2) as span"""
    marked.define("p", "show", kind="python", items=items)
    assert marked.complete("p", "--import", "support.handlers").result == "success"
    for shown in (repr(0.1 + 0.2), "(2027, 2, 1, 12, 0,", "days=-2, seconds=79200"):
        assert shown in notes(marked)[0]


@pytest.mark.parametrize("form", ["sql", "handler"])
def test_a_body_that_catches_errors_loses_nothing_to_a_collision(marked, form):
    marked.execute("create table total as select 0 as n")
    statement = """begin update total set n = n + 1; perform pg_sleep(0.001);
        exception when others or query_canceled then null; end"""
    forms.define(marked, form, statement, series(1000), transaction_type="async")
    marked.start_runner(*forms.IMPORT, "--workers", 4)
    marked.wait_until("select count(*) = 4 from batchwork_private.workers")
    assert marked.wait_for_end(marked.submit(form)).result == "success"
    assert marked.value("select n from total") == 1000


@pytest.mark.parametrize("mode", ["continue", "rollback"])
def test_a_records_set_constraints_ends_with_it(marked, mode):
    marked.execute("""
        create table parents (id int primary key);
        create table children (id int references parents initially deferred)
    """)
    statement = """insert into children values (item.id + batchwork.run_id() * 100);
        insert into parents values (item.id + batchwork.run_id() * 100); set constraints all immediate"""
    assert results(marked, statement, 20, PER_RECORD, transaction_mode=mode) == {("success", 20)}


def test_a_deferred_trigger_sees_its_own_records_settings(marked):
    marked.execute("""
        create function check_who() returns trigger language plpgsql as
            $$ begin assert current_setting('app.who') = new.id::text; return null; end $$;
        create constraint trigger check_who after insert on marks initially deferred
            for each row execute function check_who()
    """)
    statement = "perform set_config('app.who', item.id::text, true)"
    assert results(marked, statement, 20, PER_RECORD) == {("success", 20)}


def test_a_body_that_commits_is_not_repeated_when_completing_its_record_fails(marked):
    marked.execute("""
        create sequence conflicts;
        create function conflict() returns trigger language plpgsql as $$ begin
            if nextval('public.conflicts') = 2 then raise serialization_failure; end if; return old; end $$;
        create trigger conflict before delete on batchwork_private.chunks for each row execute function conflict()
    """)
    marked.define("p", "insert into marks values (item.id); commit", items=series(3))
    run = marked.complete("p")
    assert (run.result, "may have committed" in run.message, marks(marked)) == (
        "error",
        True,
        [1, 2],
    )


def make_totals(db, rows):
    db.execute(f"create table totals as select id, 0 as n from generate_series(0, {rows}) id")
    db.execute("alter table totals add primary key (id)")
    return f"update totals set n = n + 1 where id = abs(hashint8(item.id)) % {rows}"


@pytest.mark.parametrize("spread", ["sync", "async"])
@pytest.mark.parametrize("form", ["sql", "handler"])
def test_two_batches_on_the_same_rows_wait_for_no_deadlock_check(marked, form, spread):
    statement = f"begin {make_totals(marked, 50)}; exception when others then null; end"
    items = series(1500) + " order by random()"
    forms.define(marked, form, statement, items, transaction_type=spread)
    marked.superuser().execute(f"alter database {marked.name} set deadlock_timeout = '10 min'")
    marked.start_runner(*forms.IMPORT, "--workers", 4)
    marked.wait_until("select count(*) = 4 from batchwork_private.workers")
    runs = [marked.submit(form), marked.submit(form)]
    assert {marked.wait_for_end(run_id).result for run_id in runs} == {"success"}
    assert marked.value("select sum(n) from totals") == 3000


def test_nowait_does_not_fail_a_batch_on_its_own_locks(marked):
    update = make_totals(marked, 20)
    lock = "select from totals where id = abs(hashint8(item.id)) % 20 for update nowait"
    marked.define("p", f"{lock}; {update}", items=series(8000), transaction_type="async")
    marked.start_runner("--workers", 4)
    marked.wait_until("select count(*) = 4 from batchwork_private.workers")
    assert marked.wait_for_end(marked.submit("p")).result == "success"
    assert marked.value("select sum(n) from totals") == 8000
