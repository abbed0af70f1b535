"""`batchwork demo`: a real bill run, in a schema and a queue of its own."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from batchwork import database, schema
from batchwork.cli import reading
from batchwork.cli.options import db_option
from batchwork.cli.render import cells, screens
from batchwork.cli.render.progress import follow, summary
from batchwork.cli.render.tables import styled, terminal, wrapped
from batchwork.database import Connection
from batchwork.errors import BatchworkError

PROCESS = "demo_bill_run"
MARK = "Made by batchwork demo"  # what lacks it belongs to the user

TABLES = f"""
create schema if not exists batchwork_demo;
comment on schema batchwork_demo is '{MARK}';
create table if not exists batchwork_demo.accounts (id integer primary key, balance numeric(12, 2));
create table if not exists batchwork_demo.bills (
    account_id integer primary key,
    amount numeric(12, 2) not null constraint amount_is_positive check (amount > 0)
);
truncate batchwork_demo.accounts, batchwork_demo.bills;
insert into batchwork_demo.accounts
select id, case id when 1207 then -80 when 23456 then null when 48001 then -15.5
    else 20 + id * 7919 % 500000 / 100.0 end
from generate_series(1, 50000) id;
"""

DEFINITION = f"""\
insert into batchwork.processes
  (path, transaction_type, pool, transaction_mode, items, body)
values ('{PROCESS}', 'async', 50, 'continue',
  'select id, balance from batchwork_demo.accounts order by id',
  'insert into batchwork_demo.bills select id, balance * param.rate
   from batchwork_demo.accounts where id = item.id')"""

JOB = f"""\
insert into batchwork.scheduled_jobs (job_name, fired_at, params)
values ('{PROCESS}', now(), '{{"rate": 0.015}}')"""

IN_THE_WAY = """
    select 'schema batchwork_demo' from pg_namespace
    where nspname = 'batchwork_demo' and obj_description(oid, 'pg_namespace') is distinct from %(mark)s
    union all
    select 'process ' || path from batchwork.processes where path = %(path)s and description <> %(mark)s
"""


@click.command()
@db_option
def demo(db: str | None) -> None:
    """Watch a bill run over 50,000 accounts."""
    console = terminal()
    console.print("Preparing the database (the first time takes a few seconds)…", style="dim")
    conninfo = database.locate(db, create=True)
    with database.connect(conninfo) as connection:
        _install(connection, conninfo, is_embedded=database.named(db) is None)
        run = perform(console, connection, conninfo)
    if run.result != "warning":
        raise BatchworkError(f"the demo did not end as it should. {summary(run)}")
    suggest(console, run.run_id, db)


def _install(db: Connection, conninfo: str, *, is_embedded: bool) -> None:
    """Never upgrades a database that the user named, because that stops its runners."""
    from batchwork.install import install  # Alembic is slow to import

    ((is_new,),) = db.execute("select to_regnamespace('batchwork_private') is null")
    if is_new or is_embedded:
        install(conninfo)
    schema.require_current(db)


def perform(console: Console, db: Connection, conninfo: str) -> Any:
    """Returns the run's row of task_log."""
    _refuse_conflicts(db)
    _set_up(db)
    _heading(console, "1. Define the work: a bill for each of 50,000 accounts")
    _show_sql(console, DEFINITION)
    _heading(console, "2. Schedule it with a plain INSERT")
    _show_sql(console, JOB)
    ((job_id,),) = db.execute(f"{JOB} returning id")
    _heading(console, "3. A runner picks it up")
    try:
        with _runner(conninfo) as check:
            run = follow(db, _run_of(db, job_id, check), check)
    finally:
        db.execute("update batchwork.processes set queue = default where path = %s", [PROCESS])
    _report(console, db, run)
    return run


def _refuse_conflicts(db: Connection) -> None:
    db.execute("select batchwork_private.require_admin(current_user, 'run the demo')")
    ((is_paused, is_alone),) = db.execute(
        "select paused, pg_try_advisory_lock(hashtext('batchwork demo')) from batchwork.settings"
    )
    if is_paused:
        raise BatchworkError("Batchwork is paused (settings.paused), so the demo cannot run")
    if not is_alone:
        raise BatchworkError("another demo is running on this database")
    for (name,) in db.execute(IN_THE_WAY, {"mark": MARK, "path": PROCESS}):
        raise BatchworkError(f"{name} is not the demo's own: rename it, or use another database")


def _set_up(db: Connection) -> None:
    # What an interrupted demo left must not bill the new accounts.
    db.execute(
        "delete from batchwork.scheduled_jobs"
        " where job_name = %s and repeat is null and next_at <= now()",
        [PROCESS],
    )
    db.execute(
        "select batchwork.cancel(run_id) from batchwork.task_log"
        " where path = %s and finished_at is null",
        [PROCESS],
    )
    with db.transaction():
        db.execute(TABLES)
        db.execute(f"""{DEFINITION} on conflict (path) do update
            set (transaction_type, pool, transaction_mode, items, body, enabled) = (
                excluded.transaction_type, excluded.pool, excluded.transaction_mode,
                excluded.items, excluded.body, true)""")
        # In a queue of its own for now, so that the demo's runner takes none of the user's work.
        db.execute(
            "update batchwork.processes set description = %s, queue = path where path = %s",
            [MARK, PROCESS],
        )


@contextlib.contextmanager
def _runner(conninfo: str) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the runner has died."""
    command = [sys.executable, "-m", "batchwork", "run", "--queue", PROCESS, "--grace", "1"]
    environment = os.environ | {"BATCHWORK_DB": conninfo}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as runner,
    ):

        def check() -> None:
            if runner.poll() is not None:
                log.seek(0)
                raise BatchworkError(f"the demo's runner stopped: {log.read()[-500:]}")

        try:
            yield check
        finally:
            runner.terminate()


def _run_of(db: Connection, job_id: int, check: Callable[[], None]) -> int:
    query = "select 1 from batchwork.upcoming where job_id = %s"
    while db.execute(query, [job_id]).fetchone():
        check()
        time.sleep(0.02)
    query = "select run_id from batchwork.task_log where job_id = %s order by run_id desc limit 1"
    for (run_id,) in db.execute(query, [job_id]):
        return int(run_id)
    raise BatchworkError("the demo's job was deleted before it ran")


def _report(console: Console, db: Connection, run: Any) -> None:
    ((bills, total),) = db.execute(
        "select count(*), coalesce(sum(amount), 0) from batchwork_demo.bills"
    )
    took = cells.took(run, run.finished_at)
    console.print(f"{bills:,} bills for {total:,} in all, written in {took}.")
    _heading(console, "4. The task log: select * from batchwork.task_log")
    console.print(screens.task_log(console, [run], run.finished_at))
    if rejects := reading.fetch(db, f"{screens.REJECTS} limit 10", {"run": run.run_id}):
        _heading(console, "5. Set aside: select * from batchwork.rejected_records")
        console.print(screens.rejects(console, rejects))


def suggest(console: Console, run_id: int, db: str | None) -> None:
    _heading(console, "Try next" + (" (with the same --db)" if db else ""))
    if not shutil.which("batchwork"):  # `make demo` does not activate its environment
        folder = os.path.relpath(os.path.dirname(sys.executable))  # noqa: PTH120
        console.print(styled(f"source {folder}/activate", "cyan"))
    mend = (
        "update batchwork_demo.accounts set balance = 100\n  where balance is null or balance < 0"
    )
    for purpose, commands in [
        ("Look around", ["batchwork log", f"batchwork show {run_id}"]),
        (
            "Mend the three accounts, and bill only those",
            [f"batchwork psql -c '{mend}'", f"batchwork resume {run_id}", "batchwork run --drain"],
        ),
    ]:
        console.print(styled(f"# {purpose}", "dim"))
        console.print(Text("\n".join(commands), "cyan"))
    if database.named(db) is None:
        console.print(styled("# Stop the embedded database", "dim"))
        console.print(styled("batchwork stop", "cyan"))


def _heading(console: Console, title: str) -> None:
    console.print(Text("\n").join([Text(), *wrapped(console, Text(title, "bold"))]))


def _show_sql(console: Console, statement: str) -> None:
    text = Text(statement + ";")
    text.highlight_regex(r"(?m)^(insert into|values)", "magenta")
    text.highlight_regex(r"'[^']*'", "green")
    console.print(text)
