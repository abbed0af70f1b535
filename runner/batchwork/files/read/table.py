"""Finding the table in a file: its sheet or delimiter, its header, and where its rows start and end."""

import contextlib
import itertools
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from batchwork.files.read import words
from batchwork.files.read.grid import BadFileError, Format, Grid, Row, rows_of
from batchwork.files.read.numbers import is_figure
from batchwork.files.read.text import DELIMITERS, Delimited, FixedWidth

TITLE_ROWS = 50
SAMPLE_ROWS = 100
ZIP, OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# A gap and a figure, or what a comma has left of one.
ALIGNED = re.compile(r"\S {2,}[-(]?[\d.]+\)?$")
CUT_AT_THOUSANDS = re.compile(r"\S [-(]?\d{1,3},\d{3}\.\d\d\)?$")


def key(name: str) -> str:
    """A column's name without what people vary: letter case, spaces, `_` and `-`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass
class Table:
    grid: Grid
    header: Row | None
    sample: list[Row]  # the first rows of data
    titles: list[Row] = field(default_factory=list)  # the rows above the header
    last_line: int = sys.maxsize  # the footer comes after it
    other_sheets: list[str] = field(default_factory=list)  # those that are not empty

    def width(self, least: int) -> int:
        """How many cells a row has: `least`, or more where the rows end in empty ones."""
        rows = [self.header, *self.sample] if self.header else self.sample
        widths = Counter(len(row.cells) for row in rows if len(row.cells) >= least)
        return widths.most_common(1)[0][0] if widths else least

    def values(self, index: int) -> list[str]:
        """A column's first cells that are not empty, leaving out rows of one cell and totals."""
        rows = (row.cells for row in self.sample if _filled(row) > 1 or len(self.sample) == 1)
        return [
            cells[index]
            for cells in rows
            if any(cells[index : index + 1]) and not words.says_total(cells[index])
        ]

    def has_figures(self, index: int) -> bool:
        """Whether most of a column's first values are numbers."""
        values = self.values(index)
        return 2 * sum(map(is_figure, values)) > len(values)

    def has_decimals(self, index: int) -> bool:
        return any(map(_is_money, self.values(index)))

    def take_header(self) -> None:
        self.header = self.sample.pop(0)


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
            from batchwork.files.read.workbook import open_sheets

            grids = [*open_sheets(path, form.sheet, cleanup)]
        elif form.fixed_width:
            grids = [FixedWidth(path, form.encoding, form.fixed_width)]
        else:
            grids = [Delimited(path, form.encoding, mark) for mark in form.delimiter or DELIMITERS]
        headers = (header for header in form.columns.values() if isinstance(header, str))
        table = _choose(grids, {*map(key, names), *map(key, headers)}, form)
        if head != ZIP and not (form.fixed_width or form.delimiter or table.header):
            _refuse_aligned(table)
        yield table


def _choose(grids: list[Grid], keys: set[str], form: Format) -> Table:
    def score(row: Row | None) -> int:
        if row is None or form.header is False:
            return 0
        named = len(keys.intersection(map(key, row.cells)))
        if _filled(row) < 2 or any(map(is_figure, row.cells)):
            return named
        return named + sum(
            key(cell) not in keys and (words.names_amount(cell) or words.split_side(cell)[1] == "")
            for cell in filter(None, row.cells)
        )

    tables = []
    for grid in grids:
        if top := _top_rows(grid, form.header_line or 1):
            if form.header_line:
                header = next((row for row in top if row.line == form.header_line), None)
            else:
                header = max(top[:TITLE_ROWS], key=lambda row: (score(row), _filled(row)))
            tables.append(Table(grid, header if form.header_line or score(header) else None, top))
    if not tables:
        raise BadFileError("the file is empty")

    best = max(score(table.header) for table in tables)
    others = [table for table in tables if score(table.header) < best]
    tables = [table for table in tables if score(table.header) == best]
    if tables[0].grid.delimiter is None and (
        len(tables) > 1 or any(_may_continue(tables[0], other) for other in others)
    ):
        raise BadFileError("several sheets could hold the data: set sheet to the one to load")
    table = next((table for table in tables if _is_split(table)), tables[-1])
    table.other_sheets = [other.grid.name for other in others if other.grid.name]
    _divide(table, form)
    return table


def _may_continue(table: Table, other: Table) -> bool:
    """Whether another sheet is as wide, and has only rows of figures below its first."""
    rows = other.sample[len(other.sample) > 1 :]
    rows = [row for row in rows if not any(map(words.says_total, row.cells))]
    width = max(len(row.cells) for row in table.sample)
    return any(len(row.cells) == width for row in rows) and all(
        _filled(row) > 1 and any(map(is_figure, row.cells)) for row in rows
    )


def _top_rows(grid: Grid, first_needed: int) -> list[Row]:
    top: list[Row] = []
    with contextlib.closing(rows_of(grid, 1, 16)) as chunks:
        needed = 0
        for line, cells in itertools.chain.from_iterable(
            zip(*rows[:2], strict=True) for rows in chunks
        ):
            if any(cells) and (
                top or not cells[0].casefold().startswith("sep=")
            ):  # a note for Excel
                top.append(Row(line, cells))
                needed += line >= first_needed
            if needed == TITLE_ROWS + SAMPLE_ROWS:
                break
    return top


def _divide(table: Table, form: Format) -> None:
    """Sets the titles and the footer apart from the rows."""
    if table.header:
        position = table.sample.index(table.header)
        table.titles, table.sample = table.sample[:position], table.sample[position + 1 :]
        for row in [] if form.header_line else table.titles:
            if _filled(row) >= max(2, _filled(table.header)) and _is_data(row):
                raise BadFileError(
                    f"it looks like data, but the header is on line {table.header.line}."
                    " To pass it over, set header_line",
                    row.line,
                )
    elif form.header_line:
        raise BadFileError("it is empty, but header_line names it", form.header_line)
    elif form.header:
        table.take_header()
    if form.footer_lines:
        table.last_line = table.grid.last_line() - form.footer_lines
    table.sample = [row for row in table.sample[:SAMPLE_ROWS] if row.line <= table.last_line]
    if not table.sample and not table.header:
        raise BadFileError("the file has no rows before its footer_lines")


def _refuse_aligned(table: Table) -> None:
    """A delimiter would cut such lines at a thousands separator, if at all."""
    is_cut = table.grid.delimiter == "," and all(
        CUT_AT_THOUSANDS.search(",".join(row.cells)) for row in table.sample
    )
    for row in table.sample:
        if is_cut or ALIGNED.search(row.cells[0]):
            raise BadFileError(
                "its columns seem to be lined up with spaces: set fixed_width, or else delimiter",
                row.line,
            )


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_data(row: Row) -> bool:
    """Tells a row of figures from a label and its value, such as `Year:,2004`."""
    is_pair = _filled(row) == 2 and row.cells[0][:1].isalpha()
    return not row.cells[0].endswith(":") and any(
        map(_is_money if is_pair else is_figure, row.cells)
    )


def _is_money(cell: str) -> bool:
    return is_figure(cell) and bool(re.search(r"\d[.,]\d\d?(?!\d)", cell))


def _is_split(table: Table) -> bool:
    """Whether the delimiter really divides the rows."""
    rows = [table.header] if table.header else table.sample
    return 2 * sum(len(row.cells) > 1 for row in rows) > len(rows)
