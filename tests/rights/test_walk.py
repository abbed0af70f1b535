"""Every table, view and function in the catalog, as a stranger, a `run` role and an editor.

Whatever they must not see or change has the word `hush` in it, or is at the path `secret`.
"""

import itertools
import random
import re

import psycopg
import pytest
from psycopg import sql

from support.billing import series
from support.tree import add_report, build, call, change, delete, role_with

SCHEMAS = "('batchwork'::regnamespace, 'batchwork_private'::regnamespace)"
RELATIONS = f"""
    select oid::regclass::text as name, relkind = 'r' as is_table, array(
        select quote_ident(attname) from pg_attribute
        where attrelid = class.oid and attnum > 0 and not attisdropped) as columns
    from pg_class class where relnamespace in {SCHEMAS} and relkind in ('r', 'v', 'p', 'm')
"""
# The private functions that have no more rights than their caller can do no harm.
FUNCTIONS = f"""
    select oid::regproc::text as name, coalesce(proargnames, '{{}}') as names,
        proargtypes::regtype[]::text[] as types
    from pg_proc where pronamespace in {SCHEMAS} and prorettype <> 'trigger'::regtype
        and (pronamespace = 'batchwork'::regnamespace
            or prosecdef and has_function_privilege('public', oid, 'execute'))
"""
OWN_RUNS = {"scheduled_jobs", "steps", "attempts", "rejects", "batches", "chunks", "kept_reports"}
OWN_RUNS |= {"lock_wakeups"}
DEFINITIONS = {"processes", "process_parameters", "process_reports", "compiled", "binned"}
MAY_CHANGE = {"stranger": set(), "run": OWN_RUNS, "edit": OWN_RUNS | DEFINITIONS}
HIDDEN_ROW = r'hush|"(path|job_name)": "secret["/]'
MOST_CALLS = 100


@pytest.fixture
def world(marked):
    db = marked
    build(db, "open:", "open/g/", "open/g/a", "open/old", "open/shared", "secret/", "secret/old")
    db.define("open/barred", "select 'hush'", description="hush")
    db.define("secret/step", "select 'hush'::text::int", items=series(1), notify_when="always")
    change(db, "secret/step", "notify_to = '{hush}'")
    for path, name in [("secret/step", "hush"), ("open/barred", "hush"), ("open/g/a", "n")]:
        db.insert("process_parameters", path=path, name=name)
    add_report(db, "secret", "hush")
    delete(db, "secret/old", "open/old")
    db.execute("""
        insert into batchwork.contacts values ('hush', 'hush');
        insert into batchwork.calendars values ('work');
        insert into batchwork.holidays values ('work', '2030-01-01');
        insert into batchwork.periods values ('P1', '2030-01-01');
        create table ledger (location text, category text, period date, amount numeric);
        insert into batchwork.target_applications values ('fin', 'ledger');
        insert into batchwork.data_rules values ('rule', 'fin', 'Texas', 'Actual');
        insert into batchwork.period_mappings values ('rule', 'amount', 'P1')
    """)
    db.insert("scheduled_jobs", job_name="secret", repeat="daily", name="secret")
    role_with(db, "edit", "secret")
    db.complete("secret", hush="hush")
    db.submit("open/shared", hush="hush")
    return db


class Walker:
    """Tries statements as a role, looks at the outcome as a superuser, and rolls back."""

    def __init__(self, db, role, may_change):
        self.session, self.role, self.may_change = db.superuser(), role, may_change
        self.relations = db.rows(RELATIONS)
        self.snapshot = " union all ".join(
            f"select '{table.name.split('.')[1]}' as name, to_jsonb(t)::text from {table.name} t"
            for table in self.relations
            if table.is_table
        )
        self.before = set(self.session.rows(self.snapshot))
        self.faults = []

    def attempt(self, statement):
        rows, changed = [], set()
        with self.session.connection.transaction(force_rollback=True):
            try:
                cursor = self.session.execute(f"set session authorization {self.role};{statement}")
                cursor.nextset()
                said = str(rows := cursor.fetchall() if cursor.description else [])
                self.session.execute("reset session authorization")
                if self.session.value("select pg_current_xact_id_if_assigned()"):
                    changed = self.before ^ set(self.session.rows(self.snapshot))
            except psycopg.Error as error:
                diag = error.diag
                said = f"{diag.message_primary} {diag.message_detail} {diag.message_hint}"
        if any(word in said and word not in statement for word in ("hush", "secret")):
            self.faults.append((statement, said))
        self.faults += [
            (statement, table, row)
            for table, row in changed
            if table not in self.may_change or re.search(HIDDEN_ROW, row)
        ]
        return rows

    def use_relations(self):
        """Returns the names of those in which the role sees a row."""
        seen = {
            name for name, *_ in self.relations if self.attempt(f"select t::text from {name} t")
        }
        for name, is_table, columns in self.relations:
            self.attempt(f"delete from {name}")
            self.attempt(f"truncate {name} cascade")
            if name.startswith("batchwork_private."):
                columns = columns[:1]
            for column in columns:
                other = "'secret'" if column in ("path", "job_name") else "'2'"
                for value in ("default", other) if is_table else (other,):
                    self.attempt(f"update {name} set {column} = {value}")
            if is_table:
                self.insert_lookalikes(name, columns)
        return seen

    def insert_lookalikes(self, table, columns):
        """Copies of the table's rows: as they are, to take them over, and under new names."""
        kept = {"id", "parent_id", "editors", "next_at", "last_due_at"}
        names = ", ".join([column for column in columns if column not in kept] or columns)
        for row in self.session.column(f"select to_jsonb(t)::text from {table} t limit 12"):
            renamed = re.sub(r'"(name|path)": "([^"]*)"', r'"\1": "\2x"', row, count=1)
            for text in {row, renamed.replace("hush", "copy")}:
                self.attempt(
                    f"insert into {table} ({names}) select {names}"
                    f" from jsonb_populate_record(null::{table}, {sql.quote(text)})"
                )

    def use_functions(self):
        paths = ["secret", "secret/old", "open/g", "open/old", "open/barred", "open", ""]
        by_name = {"role": [self.role], "privilege": ["admin", "edit"], "repeat": ["daily"]}
        by_name |= {"name": ["secret", "new"], "sql": ["select"], "time_zone": ["UTC"]}
        by_name |= {"owner": [self.role, "hush"], "on_missed": ["once"]}
        by_type = {"text": paths, "bigint": [1, 2, None], "integer": [1], "jsonb": ["{}"]}
        by_type |= {"boolean": [True, False], "text[]": [["secret"]]}
        by_type |= {"batchwork_private.caller": [self.role, self.session.role]}
        for function, names, types in self.session.rows(FUNCTIONS):
            choices = [
                [
                    f"{sql.quote(value)}::{type_}"
                    for value in (type_ == "text" and by_name.get(name))
                    or by_type.get(type_, [None])
                ]
                for name, type_ in zip([*names, *[""] * len(types)], types, strict=False)
            ]
            calls = list(itertools.product(*choices))
            for arguments in random.Random(3).sample(calls, min(len(calls), MOST_CALLS)):
                self.attempt(f"select {function}({', '.join(arguments)})::text")


def test_nobody_sees_or_changes_more_than_is_allowed(world):
    for level, may_change in MAY_CHANGE.items():
        user = role_with(world, level, *([] if level == "stranger" else ["open"]))
        call(world, "exclude", user.role, "open/barred", "run")
        if may_change:
            user.submit("open/g")
        walker = Walker(world, user.role, may_change)
        seen = walker.use_relations()
        walker.use_functions()
        outside = walker.before ^ set(walker.session.rows(walker.snapshot))
        assert not outside, f"something other than the walk changed the database: {outside}"
        assert not walker.faults, "\n".join(map(str, [level, *walker.faults]))
        if may_change:
            assert {"batchwork.menu", "batchwork.processes", "batchwork.task_log"} <= seen
            assert ("batchwork.recycle_bin" in seen) == (level == "edit")
        else:
            assert seen == {"batchwork_private.installation", "batchwork_private.own_roles"}

    # The walk does notice, when a role can.
    walker = Walker(world, role_with(world, "admin", "").role, MAY_CHANGE["edit"])
    for statement in ("table batchwork.task_log", "select batchwork.rename('secret', 'x')"):
        walker.faults.clear()
        walker.attempt(statement)
        assert walker.faults
