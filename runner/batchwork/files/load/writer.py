"""The statements that put a reader's rows into a table."""

import selectors
from collections.abc import Iterable

from psycopg import sql
from psycopg.types.json import Jsonb

from batchwork.database import Connection
from batchwork.files.load.destination import WAITING_ROWS
from batchwork.files.read.grid import Block
from batchwork.files.read.reader import Reader


class Writer:
    """Copies into `table`. With `insert`, that statement then takes the rows on from there."""

    def __init__(
        self,
        db: Connection,
        reader: Reader,
        *,
        table: sql.Composable = WAITING_ROWS,
        insert: str | None = None,
    ) -> None:
        self._db = db
        self._table = table
        self._insert = insert
        names = sql.SQL(", ").join(sql.Identifier(column.name) for column in reader.columns)
        self._into = sql.SQL("{} ({})").format(table, names)
        self._copy = sql.SQL(
            "copy {} from stdin (format csv, delimiter {}, force_null ({}), encoding 'utf8')"
        ).format(self._into, reader.delimiter, names)

    def write(self, blocks: Iterable[Block]) -> None:
        self._clear()
        with self._db.cursor().copy(self._copy) as copy, selectors.DefaultSelector() as socket:
            socket.register(self._db.fileno(), selectors.EVENT_READ | selectors.EVENT_WRITE)
            for block in blocks:
                copy.write(block.text.encode())
                while self._db.pgconn.flush():  # or libpq would queue all that the server lags
                    socket.select()
        if self._insert:
            self._db.execute(self._insert)

    def leading_refusals(self, rows: list[list[str]]) -> list[tuple[str, str]]:
        """The SQLSTATE and message of each row before the first that would pass. Writes nothing."""
        self._clear()
        query = "select * from batchwork_private.leading_refusals(%s, %s, %s)"
        arguments = [self._into.as_string(self._db), Jsonb(rows), self._insert]
        return self._db.execute(query, arguments).fetchall()

    def _clear(self) -> None:
        if self._insert:
            self._db.execute(sql.SQL("truncate {}").format(self._table))
