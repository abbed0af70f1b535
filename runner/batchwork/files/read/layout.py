"""Matching a file's columns with a table's."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from batchwork.files.read.columns import Column
from batchwork.files.read.grid import BadFileError, Format, Row
from batchwork.files.read.table import NUMERIC, Table, key


class TableColumn(NamedTuple):
    """A row of batchwork_private.fillable_columns."""

    column: Column
    is_required: bool
    is_own: bool = False


@dataclass
class Layout:
    """What to do with each cell of a row, by its index."""

    columns: dict[int, Column] = field(default_factory=dict)
    ignored: set[int] = field(default_factory=set)
    unknown: dict[int, str] = field(default_factory=dict)  # headers that name no column
    remarks: dict[int, str] = field(default_factory=dict)  # ignored unless they bear on amounts

    @classmethod
    def by_name(cls, header: Row, columns: Iterable[Column], form: Format) -> "Layout":
        columns = list(columns)
        exact = {column.label: column for column in columns}
        similar = {key(column.label): column for column in columns}
        passed_over = {key(str(name)) for name in form.ignore_columns}
        layout = cls()
        for index, name in enumerate(header.cells):
            column = exact.get(name) or similar.get(key(name))
            if key(name) in passed_over:
                layout.ignored.add(index)
            elif column in layout.columns.values():
                raise BadFileError(f'the header has "{name}" twice', header.line)
            elif column:
                layout.columns[index] = column
            elif name:
                layout.unknown[index] = name
        return layout

    def absent(self, columns: Iterable[Column]) -> list[str]:
        return [column.label for column in columns if column not in self.columns.values()]

    def misspelled(self, unfilled: list[str], line: int) -> BadFileError:
        return BadFileError(
            f"the table has no column {quoted(self.unknown.values())}, and the file has no"
            f" {quoted(unfilled)}: mend the header, or set ignore_columns",
            line,
        )

    def ignore_unknown(self) -> str | None:
        """Passes over the unknown columns, and returns a note that says so."""
        self.ignored |= set(self.unknown)
        return f"ignored column {quoted(self.unknown.values())}" if self.unknown else None


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def margin(table: Table) -> int:
    """How many empty columns a worksheet has on the left of its rows."""
    if table.grid.delimiter:
        return 0
    return min(next(i for i, cell in enumerate(row.cells) if cell) for row in table.sample)


def import_layout(table: Table, known: list[TableColumn], form: Format) -> Layout:
    if not table.header:
        return _in_table_order(table, known, form)
    layout = Layout.by_name(table.header, (each.column for each in known), form)
    if required := layout.absent(each.column for each in known if each.is_required):
        raise BadFileError(f"the header has no column {quoted(required)}", table.header.line)
    unfilled = layout.absent(each.column for each in known if not each.is_own)
    if not layout.columns or (layout.unknown and unfilled):
        raise layout.misspelled(unfilled, table.header.line)
    return layout


def _in_table_order(table: Table, known: list[TableColumn], form: Format) -> Layout:
    first, start = table.sample[0], margin(table)
    columns = [each.column for each in known]
    if len(first.cells) - start == sum(not each.is_own for each in known):
        columns = [each.column for each in known if not each.is_own]
    layout = Layout(dict(enumerate(columns, start)))
    # Only a figure where the table has one shows that the first row is not a header.
    is_data = any(
        NUMERIC.match(cell) if column.kind == "date" else NUMERIC.fullmatch(cell)
        for cell, column in zip(first.cells[start:], columns, strict=False)
        if column.kind != "text"
    )
    if form.header is None and not is_data:
        raise BadFileError(
            f"no header names any of the columns {quoted(column.label for column in columns)}."
            " If the file has no header, set header to false",
            first.line,
        )
    return layout
