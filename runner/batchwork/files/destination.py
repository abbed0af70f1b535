"""The table that an import or an extract loads."""

from typing import Any

from psycopg import sql

from batchwork.database import Connection
from batchwork.errors import BatchworkError


class Destination:
    def __init__(self, db: Connection, name: str) -> None:
        self._db = db
        query = """
            select batchwork_private.qualified_name(oid),
                   relkind in ('r', 'p', 'f') and not row_security_active(oid)
            from pg_class where oid = %s::regclass"""
        self.name, self.takes_copy = db.execute(query, [name]).fetchall()[0]

    def empty(self) -> None:
        # Two loads at once would each miss the other's rows, and leave both sets.
        lock = "select pg_advisory_xact_lock(hashtextextended(%s, 0))"
        self._db.execute(lock, [f"batchwork replace {self.name}"])
        self._db.execute(sql.SQL("delete from {}").format(sql.SQL(self.name)))

    def on_conflict(self, names: list[str], key: list[Any] | None) -> sql.Composed:
        """The clause that makes an insert of these columns an upsert."""
        query = "select batchwork_private.key_among(%s, %s)"
        key = key or self._db.execute(query, [self.name, names]).fetchall()[0][0]
        if not key or not set(map(str, key)) <= set(names):
            raise BatchworkError(
                f"upsert needs a primary key or one unique key of {self.name} among the loaded"
                " columns. To choose between several, set key"
            )
        changes = [
            sql.SQL("{0} = excluded.{0}").format(sql.Identifier(name))
            for name in names
            if name not in key
        ]
        action = sql.SQL("update set ") + sql.SQL(", ").join(changes)
        return sql.SQL("on conflict ({}) do {}").format(
            sql.SQL(", ").join(map(sql.Identifier, key)), action if changes else sql.SQL("nothing")
        )
