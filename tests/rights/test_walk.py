"""Every table, view and function in the catalog, as each kind of role that is no administrator.

Whatever they must not see or change has the word `hush` in it, or is at the path `secret`. Another
owner's data in what they watch has the word `peek`, which only an inspector may see.
"""

import itertools
import random
import re

import psycopg
import pytest
from psycopg import sql

from support.billing import series
from support.files import Site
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
OWN_RUNS |= {"lock_wakeups", "audit"}
DEFINITIONS = {"processes", "process_parameters", "process_reports", "compiled", "binned", "edits"}
ROLES = {  # its privileges on `open`, and the tables that it may change
    "stranger": ([], set()),
    "watcher": (["view"], set()),
    "inspector": (["inspect"], set()),
    "run": (["run"], OWN_RUNS),
    "edit": (["edit"], OWN_RUNS | DEFINITIONS),
    "excluded member": (["edit", "inspect"], OWN_RUNS | DEFINITIONS),
}
HIDDEN_ROW = r'hush|"(path|job_name)": "secret["/]'
MOST_CALLS = 100
OPEN_BATCH = {"target_application": "fin", "auto_create_rule": True}


@pytest.fixture
def world(marked):
    db, site = marked, Site(marked)
    build(db, "open:", "open/g/", "open/g/a", "open/old", "secret/", "secret/old", "open/both/")
    fails = {"body": "select param.n::int", "items": series(1), "notify_when": "always"}
    db.define("open/shared", **fails)
    db.define("open/barred", description="hush", **fails | {"body": "select 'hush'::text::int"})
    db.insert("process_parameters", path="open/barred", name="m", default_sql="select 'hush'")
    db.define("secret/step", **fails)
    db.define("secret/import", kind="open_batch", options=OPEN_BATCH, position=0)
    db.define("secret/use", "open/shared", kind="call", position=0)
    db.define("open/both/use", "open/barred", kind="call")
    change(db, "secret", "continue_on_error = true")
    db.execute("update batchwork.processes set notify_to = '{board}' where notify_when = 'always'")
    for path, name in [("secret/step", "n"), ("open/barred", "n"), ("open/g/a", "n")]:
        db.insert("process_parameters", path=path, name=name)
    for path, name in [("secret", "hush"), ("open/barred", "hush2"), ("open/shared", "totals")]:
        add_report(db, path, name)
    delete(db, "secret/old", "open/old")
    db.execute("""
        insert into batchwork.contacts values ('board', 'hush@example.com');
        insert into batchwork.calendars values ('work');
        insert into batchwork.holidays values ('work', '2030-01-01');
        insert into batchwork.periods values ('P1', '2030-01-01');
        insert into batchwork.data_rules values ('rule', 'fin', 'Ohio', 'Actual');
        insert into batchwork.member_mappings values ('fin', null, 'account', '*');
        insert into batchwork.period_mappings values ('rule', 'amount', 'P1')
    """)
    site.put("1_Texas_Actual_Jan-2004_Jan-2004_RR.csv", "hush\naccount,amount\nhush,1\n")
    for path, word in [("secret", "hush"), ("open/barred", "hush"), ("open/shared", "peek")]:
        db.insert("scheduled_jobs", job_name=path, repeat="yearly", params={"n": word})
        db.submit(path, n=word)
    db.submit("open/both", n="peek")
    db.drain("--files", site.root)
    db.submit("open/shared", n="peek")
    db.submit("open/barred", n="hush")
    db.define("open/draft", "select 1")
    change(role_with(db, "edit", "open/draft"), "open/draft", "body = 'select 2'")
    return db


class Walker:
    """Tries statements as a role, looks at the outcome as a superuser, and rolls back."""

    def __init__(self, db, login, role, may_change, hidden_words):
        self.session, self.role, self.may_change = db.superuser(), role, may_change
        self.become = f"set session authorization {login}; set role {role}"
        self.hidden_words = hidden_words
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
                cursor = self.session.execute(f"{self.become}; {statement}").set_result(-1)
                said = str(rows := cursor.fetchall() if cursor.description else [])
                self.session.execute("reset session authorization")
                if self.session.value("select pg_current_xact_id_if_assigned()"):
                    changed = self.before ^ set(self.session.rows(self.snapshot))
            except psycopg.Error as error:
                diag = error.diag
                said = f"{diag.message_primary} {diag.message_detail} {diag.message_hint}"
        if any(word in said and word not in statement for word in self.hidden_words):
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
            if name not in seen:  # it may have a privilege on some columns only
                for column in columns:
                    self.attempt(f"select {column}::text from {name}")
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
        by_name = {
            "role": [self.role],
            "privilege": ["admin", "edit", "inspect"],
            "repeat": ["daily"],
        }
        by_name |= {"name": ["secret", "new"], "sql": ["select"], "time_zone": ["UTC"]}
        by_name |= {"owner": [self.role, "hush"], "on_missed": ["once"]}
        by_type = {
            "text": paths,
            "bigint": [1, 2, 3, 4, 6, None],
            "integer": [0, 1],
            "jsonb": ["{}"],
        }
        by_type |= {"boolean": [True, False], "text[]": [["secret"]]}
        by_type |= {"date": ["2030-01-01"], "timestamp with time zone": ["2030-01-01"]}
        by_type |= {"interval": ["1 day"], "integer[]": [list(range(30))]}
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


@pytest.mark.parametrize("level", ROLES)
def test_nobody_sees_or_changes_more_than_is_allowed(world, level):
    privileges, may_change = ROLES[level]
    login = user = world.new_role("user")
    for privilege in privileges:
        call(world, "permit", user.role, "open", privilege)
    if may_change:
        user.submit("open/g")
    if level == "excluded member":
        login = world.new_role("member")
        world.superuser().execute(f"grant {user.role} to {login.role}")
    call(world, "exclude", login.role, "open/barred", "run" if level in ("run", "edit") else "view")
    hidden_words = ["hush", "secret"] + ["peek"] * ("inspect" not in privileges)
    walker = Walker(world, login.role, user.role, may_change, hidden_words)
    seen = walker.use_relations()
    walker.use_functions()
    outside = walker.before ^ set(walker.session.rows(walker.snapshot))
    assert not outside, f"something other than the walk changed the database: {outside}"
    assert not walker.faults, "\n".join(map(str, walker.faults))
    if privileges:
        assert {"batchwork.processes", "batchwork.task_log"} <= seen
        assert ("batchwork.recycle_bin" in seen) == ("edit" in privileges)
        assert ("batchwork.rejected_records" in seen) == ("inspect" in privileges)
    else:
        assert {name.split(".")[1] for name in seen} == {"health", "installation", "own_roles"}


def test_the_walk_notices_when_a_role_can_and_every_relation_has_something_to_show(world):
    admin = role_with(world, "admin", "").role
    world.execute(f"grant select on ledger to {admin}")
    walker = Walker(world, admin, admin, ROLES["edit"][1], ["hush"])
    for statement in ("table batchwork.task_log", "select batchwork.rename('secret', 'x')"):
        walker.faults.clear()
        walker.attempt(statement)
        assert walker.faults
    public = [name for name, *_ in walker.relations if name.startswith("batchwork.")]
    empty = [name for name in public if not walker.attempt(f"select t::text from {name} t")]
    assert empty == ["batchwork.runners"], "give the world a row in each"
