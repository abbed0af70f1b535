"""The table that an import or an extract loads."""

from typing import Any

from psycopg import sql
from psycopg.types.json import Jsonb

from batchwork.database import Connection

WAITING_ROWS = sql.Identifier("pg_temp", "batchwork_rows")


class Destination:
    def __init__(self, db: Connection, name: str) -> None:
        self._db = db
        query = """
            select batchwork_private.qualified_name(oid),
                   relkind in ('r', 'p', 'f') and not row_security_active(oid)
            from pg_class where oid = %s::regclass"""
        self.name, self._takes_copy = db.execute(query, [name]).fetchall()[0]

    def empty(self) -> None:
        # Two loads at once would each miss the other's rows, and leave both sets.
        lock = "select pg_advisory_xact_lock(hashtextextended(%s, 0))"
        self._db.execute(lock, [f"batchwork replace {self.name}"])
        self._db.execute(sql.SQL("delete from {}").format(sql.SQL(self.name)))

    def prepare_insert(
        self, names: list[str], options: dict[str, Any], *, last_wins: bool = False
    ) -> str | None:
        """None if rows can be copied straight in. Else what inserts them from WAITING_ROWS."""
        if self._takes_copy and options["mode"] != "upsert":
            return None
        query = "select batchwork_private.prepare_insert(%s, %s, %s, %s)"
        arguments = [self.name, names, Jsonb(options), last_wins]
        return str(self._db.execute(query, arguments).fetchall()[0][0])
