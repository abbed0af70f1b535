"""Finding the table in a file: its sheet or delimiter, its header, and where its rows start."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from batchwork.files.read.grid import BadFileError, Format, Grid, Row
from batchwork.files.read.text import DELIMITERS, Text

TITLE_ROWS = 50
SAMPLE_ROWS = 20
ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
NUMERIC = re.compile(r"[-+(<]?\s*[\d.,' ]*\d[\d.,' ]*(?:e[-+]?\d+)?\s*(?:[-)>]|cr|dr)?", re.I)


def key(name: str) -> str:
    """A column's name without what people vary: letter case, spaces, `_` and `-`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass
class Table:
    grid: Grid
    header: Row | None
    sample: list[Row]  # the first rows of data

    def width(self, least: int) -> int:
        """How many cells a row has: `least`, or more where the rows end in empty ones."""
        rows = [self.header, *self.sample] if self.header else self.sample
        widths = Counter(len(row.cells) for row in rows if len(row.cells) >= least)
        return widths.most_common(1)[0][0] if widths else least


@contextlib.contextmanager
def open_table(path: Path, names: Collection[str], form: Format) -> Iterator[Table]:
    """The table whose header has most of `names`, or else the file's only table."""
    with contextlib.ExitStack() as cleanup:
        with path.open("rb") as stream:
            head = stream.read(4)
        if head == OLD_EXCEL:
            raise BadFileError("the file is an xls workbook, or has a password: save it as xlsx")
        grids: list[Grid]
        if head == ZIP:
            from batchwork.files.read.workbook import Workbook

            grids = [*Workbook(path, cleanup).sheets(form.sheet)]
        else:
            grids = [Text(path, head, form.encoding, d) for d in form.delimiter or DELIMITERS]
        yield _choose(grids, set() if form.header is False else set(map(key, names)), form)


def _choose(grids: list[Grid], keys: set[str], form: Format) -> Table:
    def score(row: Row | None) -> int:
        return len(keys.intersection(map(key, row.cells))) if row else 0

    tables = []
    for grid in grids:
        with contextlib.closing(grid.rows()) as rows:
            top = list(itertools.islice(rows, TITLE_ROWS + SAMPLE_ROWS))
        if top and top[0].cells[0].casefold().startswith("sep="):  # a note for Excel
            del top[0]
        if top:
            header = max(top[:TITLE_ROWS], key=lambda row: (score(row), _filled(row)))
            tables.append(Table(grid, header if score(header) else None, top))
    if not tables:
        raise BadFileError("the file is empty")

    best = max(score(table.header) for table in tables)
    tables = [table for table in tables if score(table.header) == best]
    if tables[0].grid.delimiter is None and len(tables) > 1:
        raise BadFileError("several sheets could hold the data: set sheet to the one to load")
    table = next((table for table in tables if _is_split(table)), tables[-1])

    if table.header:
        position = table.sample.index(table.header)
        for row in table.sample[:position]:
            if _filled(row) >= max(2, _filled(table.header)) and _is_data(row):
                raise BadFileError(
                    f"it looks like data, but the header is on line {table.header.line}", row.line
                )
        del table.sample[: position + 1]
    elif form.header:
        table.header = table.sample.pop(0)
    del table.sample[SAMPLE_ROWS:]
    return table


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_data(row: Row) -> bool:
    """Tells a row of figures from a label and its value, such as `Year:,2004`."""
    labelled = row.cells[0].endswith(":") or (_filled(row) == 2 and row.cells[0][:1].isalpha())
    return not labelled and any(map(NUMERIC.fullmatch, row.cells))


def _is_split(table: Table) -> bool:
    """Whether the delimiter really divides the rows."""
    rows = [table.header] if table.header else table.sample
    return 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)
