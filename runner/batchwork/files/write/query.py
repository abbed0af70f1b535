"""A user's query, as a stream."""

import contextlib
import itertools
import json
import select
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from psycopg import errors, postgres, pq

from batchwork.task import Task

ROWS_PER_BLOCK = 1000
ROWS_PER_PROGRESS = 100_000
MOST_PADDED_PLACES = 6

Row = Sequence[str | None]
Write = Callable[[bytes], object]

TYPE_NAMES = {known.oid: known.name for known in postgres.types}
NUMBERS = ("int2", "int4", "int8", "numeric", "float4", "float8", "money")
MOMENTS = ("timestamp", "timestamptz")


@dataclass
class Column:
    name: str
    type: str  # PostgreSQL's short name, or empty for an array or a type of the user's
    alias: str
    places: int = 0  # how many decimals its numbers are shown with


class Query:
    def __init__(self, task: Task, text: str) -> None:
        self._task = task
        self.count = 0
        self.text: str = task.db.execute(
            "select batchwork_private.bound_query(%s, batchwork_private.describe_step() -> 'params',"
            " %s), pg_catalog.set_config('DateStyle', 'ISO', true)",
            [text, json.dumps(task.param_types)],
        ).fetchall()[0][0]
        fields = task.db.execute(f"select * from ({self.text}) rows limit 0".encode()).description
        self.columns = [
            Column(field.name, TYPE_NAMES.get(field.type_code, ""), f"c{place}")
            for place, field in enumerate(fields or [])
        ]

    def select(self, cell: Callable[[Column], str]) -> str:
        """The query with an expression around each column, which `offset` keeps evaluated once."""
        cells = ", ".join(map(cell, self.columns))
        aliases = ", ".join(column.alias for column in self.columns)
        return f"select {cells} from (select * from ({self.text}) rows offset 0) rows ({aliases})"

    def copy(self, select_rows: str, options: str, write: Write) -> None:
        """Passes on COPY's own bytes. psycopg's reader would cost more per row than the server."""
        db = self._task.db
        pgconn, poller = db.pgconn, select.poll()
        poller.register(pgconn.socket, select.POLLIN)
        next_line = pgconn.get_copy_data
        with db.cursor().copy(f"copy ({select_rows}) to stdout ({options})".encode()):
            size = 0
            while size >= 0:
                lines = []
                while (line := next_line(1))[0] > 0:
                    lines.append(line[1])
                write(b"".join(lines))
                self._advance(len(lines))
                if (size := line[0]) == 0:
                    poller.poll()
                    pgconn.consume_input()
        results = list(iter(pgconn.get_result, None))
        if results[0].status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(results[0])

    @contextlib.contextmanager
    def rows(self) -> Iterator[Iterator[Row]]:
        """The rows as text. The first of them settle each column's `places`."""
        chosen = self.select(lambda c: f"{c.alias}::numeric" if c.type == "money" else c.alias)
        with self._task.db.cursor().copy(f"copy ({chosen}) to stdout".encode()) as copy:
            rows = self._counted(copy.rows())
            sample = list(itertools.islice(rows, ROWS_PER_BLOCK))
            for place, column in enumerate(self.columns):
                if column.type in NUMBERS:
                    column.places = max((_places(row[place] or "") for row in sample), default=0)
            yield itertools.chain(sample, rows)

    def _counted(self, rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            self._advance(1)
            yield row

    def _advance(self, rows: int) -> None:
        self.count += rows
        if self.count % ROWS_PER_PROGRESS < rows:
            self._task.progress(done=self.count)


def _places(number: str) -> int:
    """Cents are kept even when they are zero. Further zeros come from arithmetic."""
    decimals = number.partition(".")[2]
    return min(len(decimals[:2] + decimals[2:].rstrip("0")), MOST_PADDED_PLACES)
