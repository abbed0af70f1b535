"""Installs the schema in a scratch database and runs plpgsql_check on every function in it.

The server is BATCHWORK_TEST_DB, else a throwaway one made of Debian's PostgreSQL 15.
"""

import contextlib
import os
import secrets
import sys

import psycopg
from psycopg.conninfo import make_conninfo

from batchwork.install import install
from support.server import DEBIAN_BIN, throwaway_server

# A trigger function is checked against each table that it is attached to.
FINDINGS = """
select distinct p.oid::regprocedure::text, t.tgrelid::regclass::text, c.lineno, c.level, c.message
from pg_proc p
join pg_language l on l.oid = p.prolang and l.lanname = 'plpgsql'
left join pg_trigger t on t.tgfoid = p.oid
cross join lateral public.plpgsql_check_function_tb(
    p.oid::regprocedure, coalesce(t.tgrelid, 0), fatal_errors => false, extra_warnings => false,
    oldtable => t.tgoldtable, newtable => t.tgnewtable) c
where p.pronamespace in ('batchwork'::regnamespace, 'batchwork_private'::regnamespace)
order by 1, 2, 3
"""

# The temporary objects of a batch and of loading a dump.
SESSION_OBJECTS = """
create function pg_temp.batchwork_span(text[], bigint, timestamptz) returns integer return 1;
create type pg_temp.batchwork_item as ();
select batchwork.begin_load()
"""

# The installer leaves their bodies unchecked. This raises on the first that is wrong.
VALIDATE_SQL_FUNCTIONS = """
select fmgr_sql_validator(p.oid)
from pg_proc p join pg_language l on l.oid = p.prolang and l.lanname = 'sql'
where p.pronamespace in ('batchwork'::regnamespace, 'batchwork_private'::regnamespace)
"""


def findings(server):
    name = f"bw_lint_{secrets.token_hex(4)}"
    with psycopg.connect(server, autocommit=True) as superuser:
        superuser.execute(f"create database {name}")
        try:
            scratch = make_conninfo(server, dbname=name)
            install(scratch)
            with psycopg.connect(scratch) as db:
                db.execute("create extension plpgsql_check schema public")
                db.execute(SESSION_OBJECTS)
                db.execute(VALIDATE_SQL_FUNCTIONS)
                return db.execute(FINDINGS).fetchall()
        finally:
            superuser.execute(f"drop database {name} with (force)")


def main():
    with contextlib.ExitStack() as stack:
        server = os.environ.get("BATCHWORK_TEST_DB")
        found = findings(server or stack.enter_context(throwaway_server(DEBIAN_BIN)).url)
    for function, table, line, level, message in found:
        print(f"{function}{f' on {table}' if table else ''}, line {line}: {level}: {message}")
    print(f"plpgsql_check: {len(found)} findings")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
