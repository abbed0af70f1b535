"""Generated statements must succeed or fail, and leave the same rows, in psql and in a job."""

import os
import random
import subprocess

SEED = int(os.environ.get("BATCHWORK_TEST_SEED", 1))
BODIES = 240

# PL/pgSQL's keywords and variables, and the words that the compiler looks for.
NAMES = """found loop into merge strict sqlstate sqlerrm param item return exit continue perform raise
    begin commit call execute declare insert update delete values recursive reverse while foreach if
    open close fetch move query alias diagnostics row_count exception atomic temp returning concurrently
    do end e a$b batchwork_row batchwork_row_count "found" "into" "Loop" plain""".split()  # noqa: SIM905
RESERVED = {"into", "fetch", "returning", "concurrently", "do", "end"}
VALUES = [
    "1",
    "2.",
    "length('into; loop')",
    "length(e'\\'; found')",
    "length($x$ $$ param.x; $x$)",
    "case when true then 3 end",
    "(array[4, 5])[2]",
    "6 /* ; /* into */ ' */",
    "7 -- ; loop\n",
]


def generate(rng):
    """The SQL that sets a schema up, and a body that works in it."""
    table, column, cte, alias = (
        f'"{name}"' if name in RESERVED else name for name in rng.sample(NAMES, 4)
    )

    def one(*choices):
        return rng.choice(choices)

    def label():
        return rng.choice(NAMES)

    def value():
        return rng.choice(VALUES) if rng.random() < 0.97 else one("1 / 0", "nope", "1 1")

    def query():
        return one(
            f"select {column} from {table}",
            f"select {value()} as {label()}",
            f"select {alias}.{column} + {value()} from {table} {one('', 'as')} {alias}",
            f"select {table}.{column} from {table} where not {column} > {value()}",
            f"select max({column}) from {table} join (select 1 as k) {alias} on {alias}.k > 0",
            f"select nextval('counter') as {label()} from {table} order by {column}",
            f"values ({value()}), (nextval('counter'))",
        )

    def rows():
        return one(
            query(),
            f"({query()}) {one('union', 'union all', 'except')} ({query()})",
            f"(({query()}))",
        )

    def change():
        return one(
            f"insert into {table} ({column}) {rows()}",
            f"insert into {table} as {alias} values ({value()}) on conflict do nothing",
            f"update {table} set {column} = {column} + {value()}",
            f"update {table} as {alias} set {column} = 0 where {alias}.{column} > 1",
            f"delete from {table} where {column} = {value()}",
        ) + one("", "", f" returning {column}", f" returning 1 as {label()}", " returning *")

    def merge():
        return (
            f"merge into {table} using (select 2 as k) {alias} on {column} = {alias}.k"
            f" when matched then update set {column} = {value()} when not matched then insert values (9)"
        )

    def prefix():
        return one(
            "",
            "",
            f"with {cte} as ({rows()}) ",
            f"with {cte} (k) as not materialized ({query()}), other as (table {cte}) ",
            f"with {cte} as ({change()}) ",
            f"with recursive {cte} (k) as (select 1 union select k from {cte}) cycle k set seen using trail ",
        )

    def statement(number):
        made = f"made{number}"
        return one(
            prefix() + rows(),
            prefix() + change(),
            prefix() + change(),
            prefix() + merge(),
            f"{prefix()}select {column}, 1 as {label()} into {one('', 'table', 'unlogged')} {made} from {table}",
            f"(select {column} into {made} from {table}) union select {value()}",
            f"create table {made} as {prefix()}{rows()}",
            f"create view {made} as select {column} from {table}",
            f"explain {one('analyze', '(analyze, costs off)', '')} {change()}",
            f"call put({value()}{one('', ', null', ', 0')})",
            f"prepare {made} as {change()}; execute {made}; deallocate {made}",
            f"declare {made} cursor with hold for {query()}; fetch all from {made}; close {made}",
            f"create rule {made} as on delete to {table} do also (select 1 as {label()}; notify x)",
            "do $do$ begin perform nextval('counter'); return; end $do$",
        )

    setup = f"""create table {table} ({column} int); insert into {table} values (1), (2), (3);
        create sequence counter;
        create procedure put(n numeric, inout m int default 0) language sql
        as $$ insert into {table} values (n); select 1 $$"""
    return setup, "; ".join(statement(number) for number in range(one(1, 1, 2)))


def contents(db, schema):
    tables = db.column(
        "select relname from pg_class where relnamespace = %s::regnamespace and relkind in ('r', 'v')",
        schema,
    )
    return db.value(f"select nextval('{schema}.counter')"), {
        table: db.column(f'select to_jsonb(t.*)::text from {schema}."{table}" t order by 1')
        for table in tables
    }


def test_what_psql_runs_runs(db, postgres_bin):
    rng = random.Random(SEED)
    bodies, runs, script = [], [], []
    for number in range(BODIES):
        setup, body = generate(rng)
        for schema in (f"psql{number}", f"job{number}"):
            db.execute(f"create schema {schema}; set local search_path = {schema}; {setup}")
        bodies.append(body)
        runs.append(
            db.submit(db.define(f"p{number}", f"set search_path = job{number}; {body}").path)
        )
        script.append(f"""discard all; set search_path = psql{number}; begin;
            {body}
            ;
            \\echo :ERROR
            commit;""")
    psql = subprocess.run(
        [postgres_bin / "psql", "-Xq", "-o", os.devnull, db.url],
        input="\n".join(script),
        capture_output=True,
        text=True,
        check=True,
    )
    db.drain()

    failures = psql.stdout.split()
    differences = []
    for number, (body, run_id, failed) in enumerate(zip(bodies, runs, failures, strict=True)):
        run = db.run(run_id)
        if (run.result == "error") != (failed == "true"):
            differences.append((body, run.message))
        elif failed == "false" and contents(db, f"psql{number}") != contents(db, f"job{number}"):
            differences.append((body, "other rows"))
    assert not differences, "\n".join(map(str, differences))
    assert BODIES / 2 < failures.count("false") < BODIES
