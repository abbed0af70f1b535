"""import_cron, against a real pg_cron."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from support.database import Database, Session
from support.server import DEBIAN_BIN, throwaway_server

pytestmark = pytest.mark.skipif(
    not (DEBIAN_BIN.parent / "lib/pg_cron.so").exists(),
    reason="needs pg_cron: apt-get install postgresql-15-cron",
)
RARELY = "0 3 29 2 *"
JOBS = "select to_jsonb(job) from batchwork.scheduled_jobs job order by id"
ORIGINALS = "select * from cron.job order by jobid"


class Cron(Session):
    """A superuser's session on a server with pg_cron and Batchwork."""

    set_clock = Database.set_clock

    def add(self, name, schedule=RARELY, command="select 1", user=None, active=True):
        query = "select cron.schedule_in_database(%s, %s, %s, 'postgres', %s, %s)"
        return self.value(query, name, schedule, command, user, active)

    def move(self, **arguments):
        named = ", ".join(f"{name} => %s" for name in arguments)
        rows = self.rows(f"select * from batchwork.import_cron({named})", *arguments.values())
        return {row.cron_name: row for row in rows}

    def still_on(self):
        return self.column("select jobname::text from cron.job where active order by jobid")

    def cli(self, *args, user="postgres"):
        url = make_conninfo(self.url, user=user)
        command = [sys.executable, "-m", "batchwork", *args, "--db", url]
        return subprocess.run(command, capture_output=True, text=True, timeout=50, check=True)


@pytest.fixture
def cron(request):
    settings = {"shared_preload_libraries": "pg_cron", "cron.use_background_workers": "on"}
    with throwaway_server(DEBIAN_BIN, **settings | getattr(request, "param", {})) as server:
        install(server.url)
        db = Cron(server.url)
        with db.connection:
            db.execute("create extension pg_cron; create role clerk login")
            yield db


def with_settings(**settings):
    named = {f"cron.{name}": value for name, value in settings.items()}
    return pytest.mark.parametrize("cron", [named], indirect=True, ids=[",".join(settings)])


def test_jobs_move_and_one_that_cannot_does_not_stop_the_others(cron):
    cron.add("at start", "@restart")
    cron.add("nightly/vacuum", command="vacuum")
    cron.add("six", "0 0 3 * * *")
    cron.add("backward", "0 0 * * fri-mon")
    cron.add("off", "@weekly", user="clerk", active=False)
    cron.add("no such day", "0 0 30 2 *")
    cron.execute(f"select cron.schedule('{RARELY}', 'select 2')")
    cron.execute(f"select cron.schedule_in_database('far', '{RARELY}', 'select', 'template1')")
    cron.execute(
        "create role gone login; insert into batchwork.processes (path, body) values ('taken_10', 'select 9')"
    )
    cron.add("no login", user="gone")
    cron.add("taken")
    cron.execute("alter role gone nologin")
    cron.set_clock("2026-01-05 12:00:30Z")

    result = cron.move()
    left = {name: row.note for name, row in result.items() if row.outcome == "left"}
    reasons = {
        "at start": "start of a server",
        "backward": "backward range",
        "no such day": "never fires",
    }
    reasons |= {"far": "template1", "no login": "LOGIN", "taken": "already a process"}
    assert list(left) == list(reasons) == cron.still_on()
    assert all(reasons[name] in note for name, note in left.items()), left
    assert "five fields" in result["six"].note
    assert result["nightly/vacuum"].note is None
    leap_day = datetime(2028, 2, 29, 3, tzinfo=UTC)
    assert cron.rows("""
        select path, body, owner, next_at, on_missed
        from batchwork.processes left join batchwork.scheduled_jobs on path = job_name order by path
    """) == [
        ("cron_7", "select 2", "postgres", leap_day, "skip"),
        ("nightly-vacuum_2", "vacuum", "postgres", leap_day, "skip"),
        ("off_5", "select 1", "clerk", None, "skip"),
        ("six_3", "select 1", "postgres", datetime(2026, 2, 3, tzinfo=UTC), "skip"),
        ("taken_10", "select 9", None, None, None),
    ]


@pytest.mark.timeout(150)
@with_settings(max_running_jobs=2, timezone="Asia/Tokyo")
def test_the_jobs_that_pg_cron_fires_in_a_minute_are_due_in_that_minute_here(cron):
    # pg_cron 1.4 has no such setting, and goes by GMT whatever postgresql.conf says.
    zone = cron.value(
        "select coalesce(min(setting), 'GMT') from pg_settings where name = 'cron.timezone'"
    )
    due = cron.value("select date_trunc('minute', now() + '65 s')")
    at = cron.value("select %s::timestamptz at time zone %s", due, zone)
    time, day, weekday = f"{at.minute} {at.hour}", at.day, at.isoweekday()
    other_day, other_weekday = day % 28 + 1, weekday % 7 + 1
    schedules = [
        f"{time} {day} * * *",
        f"0 {time} * * *" if at.hour and at.minute < 24 else f"{time} * * * 1",
        f"{time} {other_day} * {weekday}",
        f"{time} {day} * {other_weekday}",
        f"{time} */1 * {other_weekday}",
        f"{time} {other_day} * */1",
        f"{time} 3-1 * {weekday}",
        f"{time} 3-1,*/1 * {other_weekday}",
        f"{time} * * {weekday}#5",
        f"{time} * * {other_weekday}#1,{weekday}",
        f"{time} * * 7-1",
        *[f"{at.minute} {hours} * * *" for hours in ("22-2", "18-9", "9-7", "*5")],
    ]
    for number, schedule in enumerate([*schedules, "* * * * *"]):
        cron.add(str(number), schedule)
    cron.execute("set timezone = 'UTC'")
    cron.wait_until("select now() > %s", due + timedelta(seconds=1), timeout=70)
    cron.wait_until("""
        select bool_and(status = 'succeeded') and max(end_time) < now() - interval '2 s' from cron.job_run_details
        where start_time >= %s or start_time is null
    """, due)  # fmt: skip
    fired = cron.column(
        "select jobid from cron.job_run_details where start_time >= %s order by 1", due
    )
    assert len(fired) >= 8

    cron.set_clock(due - timedelta(seconds=30))
    ids = {row.name: row.cron_id for row in cron.move().values()}
    names = cron.column(
        "select name from batchwork.scheduled_jobs where next_at = %s order by id", due
    )
    assert [ids[name] for name in names] == fired


def test_a_dry_run_says_the_same_and_changes_nothing(cron):
    cron.add("six", "0 0 3 * * *", user="clerk")
    cron.add("at start", "@reboot")
    before = cron.rows(ORIGINALS)
    shown = cron.cli("import-cron", "--dry-run").stdout
    assert all(text in shown for text in ("six_1", "0 0 3 * *", "five fields", "1 moved, 1 left"))
    planned = json.loads(cron.cli("import-cron", "--dry-run", "--json").stdout)
    assert cron.rows(ORIGINALS) == before
    assert not cron.rows(
        "select from batchwork.processes union all select from batchwork.permissions"
    )
    assert json.loads(cron.cli("import-cron", "--json").stdout) == planned
    assert "1 already moved, 1 left" in cron.cli("import-cron").stdout


def test_importing_again_keeps_later_edits_and_never_leaves_a_job_on_in_both(cron):
    for name in ("renamed", "described", "both", "went back", "differs"):
        cron.add(name)
    cron.move()
    cron.execute("""
        update batchwork.scheduled_jobs set name = 'new', repeat = 'daily' where name = 'renamed_1';
        update batchwork.processes set body = 'select 2' where path in ('renamed_1', 'differs_5');
        update batchwork.scheduled_jobs set description = 'mine' where name = 'described_2';
        update batchwork.scheduled_jobs set enabled = false where name = 'went back_4';
        update cron.job set active = true where jobid >= 3
    """)
    before = cron.rows(JOBS)
    assert [row.outcome for row in cron.move().values()] == ["already moved"] * 3 + ["left"] * 2
    assert cron.rows(JOBS) == before
    assert cron.still_on() == ["went back", "differs"]


def test_a_job_that_was_copied_by_hand_with_another_meaning_is_pointed_out(cron):
    cron.add("six", "0 0 3 * * *", active=False)
    cron.execute("select batchwork.schedule('six_1', '0 0 3 * * *', 'select 1')")
    row = cron.move()["six"]
    assert row.outcome == "already moved"
    assert 'pg_cron read it as "0 0 3 * *"' in row.note


def test_a_job_runs_as_its_user_and_importing_does_not_run_it(cron):
    cron.execute("create table seen (who text); grant insert on seen to clerk")
    cron.add(
        "mine", command="insert into seen select session_user from (select) param", user="clerk"
    )
    cron.move()
    assert not cron.rows("table seen")
    assert cron.rows("select role, path, privilege from batchwork.permissions") == [
        ("clerk", "mine_1", "run")
    ]
    cron.execute("update batchwork.scheduled_jobs set repeat = 'daily'")
    cron.execute("update batchwork.scheduled_jobs set repeat = null, fired_at = now()")
    cron.cli("run", "--drain")
    assert cron.column("table seen") == ["clerk"]


def test_an_administrator_moves_only_what_it_could_move_by_hand(cron):
    cron.execute("create role boss login; grant usage on schema cron to boss, clerk")
    cron.execute("grant pg_read_all_settings to boss; select batchwork.permit('boss', '', 'admin')")
    cron.add("own", user="boss")
    cron.add("other", user="clerk")
    with pytest.raises(psycopg.Error, match="only an administrator"):
        cron.execute("set role clerk; select batchwork.import_cron()")

    refused = cron.cli("import-cron", user="boss")
    assert "only its own jobs" in refused.stderr
    assert "permission denied for function alter_job" in refused.stdout
    assert not cron.rows(JOBS)

    cron.execute(
        "grant execute on function cron.alter_job to boss; alter role boss bypassrls; set role boss"
    )
    result = cron.move()
    assert result["own"].outcome == "moved"
    assert 'cannot act as "clerk"' in result["other"].note
    assert cron.still_on() == ["other"]


@with_settings(enable_superuser_jobs="off", use_background_workers="off")
def test_a_job_that_pg_cron_would_not_run_here_is_left(cron):
    for name in ("superuser", "host", "port", "plain"):
        cron.add(name, user="clerk", active=False)
    cron.execute("""
        update cron.job set username = 'postgres' where jobid = 1;
        update cron.job set nodename = 'other.invalid' where jobid = 2;
        update cron.job set nodeport = 1 where jobid = 3;
        update cron.job set active = true where jobid = 4
    """)
    result = cron.move()
    assert [row.outcome for row in result.values()] == ["left", "left", "left", "moved"]
    assert "enable_superuser_jobs" in result["superuser"].note

    cron.execute("create role boss; grant usage on schema cron to boss; alter role boss bypassrls")
    cron.execute("select batchwork.permit('boss', '', 'admin'); set role boss")
    with pytest.raises(psycopg.Error, match="may not read cron"):
        cron.execute("select batchwork_private.pg_cron_setting('enable_superuser_jobs')")


def test_another_users_job_is_not_taken_for_the_moved_one(cron):
    cron.add("mine", user="clerk")
    cron.execute("select batchwork.schedule('mine_1', 'yearly', 'select 1')")
    assert (cron.move()["mine"].outcome, cron.still_on()) == ("left", ["mine"])


def test_a_running_job_is_left_to_finish(cron):
    cron.add("busy")
    # The row that pg_cron writes as it starts a run, which would take a minute to wait for.
    cron.execute("insert into cron.job_run_details (jobid, runid, status) values (1, 1, 'running')")
    assert "is running" in cron.move()["busy"].note
    assert (cron.still_on(), cron.rows(JOBS)) == (["busy"], [])
    cron.execute("update cron.job_run_details set status = 'succeeded'")
    assert cron.move()["busy"].outcome == "moved"


def test_a_job_that_is_edited_during_the_import_is_left(cron):
    cron.add("edited")
    editor = Session(cron.url)
    with ThreadPoolExecutor() as pool, editor.connection:
        with editor.connection.transaction():
            editor.execute("select cron.alter_job(1, command => 'select 2')")
            moving = pool.submit(cron.move)
            editor.wait_until("select exists (select from pg_locks where not granted)")
        assert "changed during the import" in moving.result()["edited"].note
    assert (cron.still_on(), cron.rows(JOBS)) == (["edited"], [])


def test_the_turn_of_a_minute_belongs_to_one_scheduler(cron):
    cron.add("slow", "0 3 1 1 *")
    cron.set_clock("2026-01-01 02:59:59Z")
    cron.execute("""
        create function pass_time() returns trigger language plpgsql as $$ begin
            create or replace function batchwork_private.clock() returns timestamptz
            language sql volatile return timestamptz '2026-01-01 03:00:05Z';
            return null;
        end $$;
        create trigger pass_time after update on cron.job execute function pass_time()
    """)
    observer = Session(cron.url)
    with ThreadPoolExecutor() as pool, observer.connection:
        moving = pool.submit(cron.move)
        observer.wait_until(
            "select bool_or(wait_event = 'PgSleep') from pg_stat_activity", timeout=10
        )
        assert moving.result()["slow"].outcome == "moved"
    assert cron.value("select next_at from batchwork.scheduled_jobs").year == 2027


def test_what_a_time_zone_changes_is_listed(cron):
    cron.execute("alter role clerk set timezone = 'Europe/Paris'")
    cron.add("gap", "30 2 29 2 *", user="clerk")
    cron.add("noon", "30 12 29 2 *", user="clerk")
    cron.add("session", "30 12 29 2 *")
    result = cron.move(time_zone="Europe/Paris")
    assert "clocks change" in result["gap"].note
    assert result["noon"].note is None
    assert "is now Europe/Paris and no longer UTC" in result["session"].note


@with_settings(launch_active_jobs="off", timezone="Asia/Tokyo")
def test_the_settings_and_intervals_of_a_recent_pg_cron(cron):
    if not cron.rows("select from pg_settings where name = 'cron.launch_active_jobs'"):
        pytest.skip("needs pg_cron 1.6")
    cron.add("often", "30 seconds")
    cron.set_clock("2026-01-05 12:00:10Z")
    assert "launch_active_jobs" in cron.move()["often"].note
    assert cron.row(
        "select enabled, time_zone, repeat, fired_at from batchwork.scheduled_jobs"
    ) == (
        False,
        "Asia/Tokyo",
        "30 seconds",
        datetime(2026, 1, 5, 12, 0, 40, tzinfo=UTC),
    )
    assert not cron.still_on()


def test_without_pg_cron_the_command_says_so(db):
    result = db.cli("import-cron")
    assert result.returncode == 1
    assert "pg_cron is not installed" in result.stderr
