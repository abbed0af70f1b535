"""A scratch database with its roles, sessions and runner processes."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import psutil
import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import namedtuple_row

TESTS = Path(__file__).parents[1]


def wait_for(condition, timeout=30):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


class Session:
    """An autocommit connection, with shorthands for what most tests do."""

    def __init__(self, conninfo):
        self.url = conninfo
        self.connection = psycopg.connect(conninfo, autocommit=True, row_factory=namedtuple_row)
        self.role = self.connection.info.user

    def execute(self, query, *args):
        return self.connection.execute(query, args or None)

    def rows(self, query, *args):
        return self.execute(query, *args).fetchall()

    def row(self, query, *args):
        (row,) = self.rows(query, *args)
        return row

    def value(self, query, *args):
        return self.row(query, *args)[0]

    def column(self, query, *args):
        return [row[0] for row in self.rows(query, *args)]

    def insert(self, table, **columns):
        """Inserts into a table of schema batchwork, and returns the row."""
        query = sql.SQL("insert into batchwork.{} ({}) values ({}) returning *").format(
            sql.Identifier(table),
            sql.SQL(", ").join(map(sql.Identifier, columns)),
            sql.SQL(", ").join(sql.Placeholder() * len(columns)),
        )
        values = [json.dumps(v) if isinstance(v, dict) else v for v in columns.values()]
        return self.row(query, *values)

    def define(self, path, body=None, **columns):
        return self.insert("processes", path=path, body=body, **columns)

    def submit(self, path, **params):
        return self.value("select batchwork.submit(%s, %s)", path, json.dumps(params))

    def run(self, run_id):
        return self.row("select * from batchwork.task_log where run_id = %s", run_id)

    def steps(self, run_id):
        query = "select * from batchwork.step_log where run_id = %s order by step_no"
        return {step.path: step for step in self.rows(query, run_id)}

    def wait_until(self, query, *args, timeout=30):
        return wait_for(lambda: any(self.column(query, *args)), timeout)

    def wait_for_end(self, run_id, timeout=30):
        wait_for(lambda: self.run(run_id).finished_at, timeout)
        return self.run(run_id)


class Runner(subprocess.Popen):
    """A `batchwork run` process. Its output goes to `log`."""

    def __init__(self, command, env, log):
        self.log = log
        with log.open("w") as output:
            super().__init__(command, env=env, stdout=output, stderr=output)

    def family(self):
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)]

    def signal_family(self, number):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in self.family():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)


class Database(Session):
    """The installer's session on a new database. Leaving it removes all that it made."""

    def __init__(self, server, installer, template, folder, drop=True):
        self.name = f"{installer}_{secrets.token_hex(4)}"
        self.folder = folder
        self._server = server
        self._cleanup = contextlib.ExitStack()
        self._passfile = folder / f"{self.name}.pgpass"
        self._passfile.touch(0o600)
        self._role_oids = []
        outside = self._cleanup.enter_context(psycopg.connect(server, autocommit=True))
        outside.execute(f"create database {self.name} owner {installer} template {template}")
        if drop:
            self._cleanup.callback(self._drop, outside)
        super().__init__(self._url_of(installer, installer))
        self._cleanup.callback(lambda: self.connection.close())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _drop(self, outside):
        outside.execute(f"drop database {self.name} with (force)")
        query = "select oid::regrole::text from pg_roles where oid = any(%s)"
        for (role,) in outside.execute(query, [self._role_oids]).fetchall():
            outside.execute(f"drop role {role}")

    def _url_of(self, role, password):
        return make_conninfo(self._server, dbname=self.name, user=role, password=password)

    def session(self, url=None):
        session = Session(url or self.url)
        self._cleanup.callback(session.connection.close)
        return session

    def superuser(self):
        return self.session(make_conninfo(self._server, dbname=self.name))

    def new_role(self, label):
        """A session of a new role that runners can log in as. Its name is `.role`."""
        role = f"{label}_{secrets.token_hex(4)}"
        with psycopg.connect(self._server, autocommit=True) as outside:
            outside.execute(f"create role {role} login password '{role}'")
            self._role_oids += outside.execute("select %s::regrole::oid", [role]).fetchone()
        with self._passfile.open("a") as passfile:
            passfile.write(f"*:*:*:{role}:{role}\n")
        return self.session(self._url_of(role, role))

    def set_clock(self, moment):
        """Stops Batchwork's clock at `moment`."""
        self.execute(
            sql.SQL(
                "create or replace function batchwork_private.clock() returns timestamptz"
                " language sql volatile return {}::timestamptz;"
                "alter table batchwork.scheduled_jobs alter fired_at set default batchwork_private.clock()"
            ).format(str(moment))
        )

    def environment(self, **extra):
        return os.environ | {
            "BATCHWORK_DB": self.url,
            "PGPASSFILE": str(self._passfile),
            "PYTHONPATH": os.pathsep.join(map(str, [TESTS.parent / "runner", TESTS, self.folder])),
            **extra,
        }

    def cli(self, *args, env=None, **options):
        """Runs the `batchwork` command to its end."""
        return subprocess.run(
            [sys.executable, "-m", "batchwork", *map(str, args)],
            env=self.environment(**env or {}),
            capture_output=True,
            text=True,
            **{"timeout": 90} | options,
        )

    def start_runner(self, *args, env=None):
        runner = Runner(
            [sys.executable, "-m", "batchwork", "run", *map(str, args)],
            self.environment(**env or {}),
            self.folder / f"runner_{secrets.token_hex(4)}.log",
        )
        self._cleanup.callback(self._stop, runner)
        return runner

    @staticmethod
    def _stop(runner):
        if runner.poll() is None:
            runner.signal_family(9)
        runner.wait()
        print(runner.log.read_text())  # pytest shows it when the test fails

    def drain(self, *args, env=None):
        """Runs a runner until nothing is left. Two workers race as four do, and start sooner."""
        result = self.cli("run", "--drain", "--workers", 2, *args, env=env)
        print(result.stderr)
        assert result.returncode == 0, result.stderr
        assert "Traceback" not in result.stderr

    def complete(self, path, *runner_args, **params):
        """Submits `path`, drains, and returns the run."""
        run_id = self.submit(path, **params)
        self.drain(*runner_args)
        return self.run(run_id)
