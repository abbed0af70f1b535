"""Lists what users may rely on. To accept a change, rewrite the snapshot beside this file:

PYTHONPATH=runner:tests python -m install.public_names
"""

import secrets
import tempfile
from pathlib import Path

import psycopg

from batchwork.install import install
from support.database import Database
from support.server import postgres_server

SNAPSHOT = Path(__file__).with_suffix(".txt")
NAMES = """
    select format('%s %s.%s %s', case relkind when 'r' then 'table' else 'view' end, relname, attname,
        format_type(atttypid, atttypmod))
    from (
        select relkind, relname, attname, atttypid, atttypmod, attnum
        from pg_class join pg_attribute on attrelid = pg_class.oid
        where relnamespace = 'batchwork'::regnamespace and relkind in ('r', 'v')
            and attnum > 0 and not attisdropped
        order by relname, attnum
    ) columns
    union all (
        select format('function %s(%s) returns %s',
            proname, pg_get_function_arguments(oid), pg_get_function_result(oid)) collate "C"
        from pg_proc where pronamespace = 'batchwork'::regnamespace order by 1
    )
"""


def public_names(db):
    return db.column(NAMES)


def main():
    installer = f"bw_{secrets.token_hex(4)}"
    with (
        postgres_server() as server,
        psycopg.connect(server, autocommit=True) as superuser,
        tempfile.TemporaryDirectory() as folder,
    ):
        superuser.execute(f"create role {installer} login password '{installer}'")
        try:
            with Database(server, installer, "template1", Path(folder)) as db:
                install(db.url)
                SNAPSHOT.write_text("".join(f"{line}\n" for line in public_names(db)))
        finally:
            superuser.execute(f"drop role {installer}")


if __name__ == "__main__":
    main()
