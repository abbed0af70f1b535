"""Turning a table's rows into blocks for COPY, and into rejects."""

import contextlib
import itertools
import re
from collections.abc import Generator, Iterator

from batchwork.database import Connection
from batchwork.files.read.columns import BadCellError, Column, plain_rows, plain_value
from batchwork.files.read.grid import (
    BAD_FILE,
    BadFileError,
    Block,
    Fault,
    Format,
    Number,
    Reject,
    Row,
)
from batchwork.files.read.layout import Layout
from batchwork.files.read.spelling import CURRENCY, Readings, Spelling, is_ambiguous
from batchwork.files.read.table import NUMERIC, Table

TOTAL = r"(?:grand ?|sub[ -]?)?totals?:?"
TOTAL_CELL = re.compile(TOTAL, re.I)
TOTAL_LINE = re.compile(rf'\n[\t;|,"]*+{TOTAL}[\t;|,"]', re.I)
SUBTOTAL = re.compile(rf"^{TOTAL}(?!\w)|(?<!\w){TOTAL}$", re.I)  # Total assets, East total
SHORT_ISO_DATE = re.compile(r"[0-9]{2}-(0[1-9]|1[0-2])-([012][0-9]|3[01])(?![0-9])")
NOT_FINITE = re.compile(r"nan|[-+]?inf(inity)?", re.I)
SIGN = re.compile(r"[-+dc]|dr|cr|debit|credit", re.I)
RULING = "-=_\u2013\u2014\u2212"
SURVEY_ROWS = 1000


class Reader:
    """Reads `table`. Cells that `layout` neither places nor ignores must be empty.

    `db` reads oddly spelled values while COPY is running, so it is not the connection that the
    rows go to. In a ledger, a dash is zero, and a row is a total if its figures have no label, or
    one such as `Total assets`.
    """

    def __init__(
        self,
        db: Connection,
        table: Table,
        layout: Layout,
        form: Format,
        *,
        is_ledger: bool = False,
    ) -> None:
        self._db = db
        self._table = table
        self._layout = dict(sorted(layout.columns.items()))
        self._known = layout.ignored | set(layout.columns)
        self._remarks = layout.remarks
        self._total_rows = form.total_rows
        self._least = max(self._known) + 1
        self._width = table.width(self._least)
        self._numbers = Spelling.of_numbers(form.decimal_mark, dash_is_zero=is_ledger)
        self._currency: str | None = None
        self._dates = Spelling.of_dates(form.date_order)
        self._spellings = {
            index: self._dates if column.kind == "date" else self._numbers
            for index, column in self._layout.items()
            if column.kind != "text"
        }
        self._labels = [
            index
            for index, column in self._layout.items()
            if not column.convert and not column.is_amount
        ]
        self._is_ledger = is_ledger
        self._has_date_order = bool(form.date_order)
        self._needs_label = is_ledger and bool(self._labels)
        self.skipped = 0
        self.columns = list(self._layout.values())
        self.delimiter = table.grid.delimiter or ","
        self._compile()

    def pieces(self) -> Generator[Block | Reject]:
        """Every row, in the file's order."""
        if not self._table.sample:
            return
        for chunk in self._table.grid.chunks(self._table.sample[0].line, self._is_clean):
            if isinstance(chunk, Block):
                yield chunk
            else:
                yield from self._mend(chunk)

    def _compile(self) -> None:
        mark = self._numbers.chosen
        self._plain = {
            index: re.compile(plain_value(self._layout[index], mark)).fullmatch
            for index in self._spellings
        }
        direct = len(self.columns) == self._width and not any(c.convert for c in self.columns)
        self._plain_rows = plain_rows(self.columns, self.delimiter, mark) if direct else None

    def _is_clean(self, text: str) -> bool:
        if not self._plain_rows or not self._plain_rows.fullmatch(text):
            return False
        if self._needs_label:
            first, mark = min(self._labels), re.escape(self.delimiter)
            if re.search(rf'\n(?:[^{mark}\n]*+{mark}){{{first}}}(?:"")?[{mark}\n]', f"\n{text}"):
                return False
        if self._total_rows == "load" or not ("otal" in text or "OTAL" in text):
            return True
        return not (self._is_ledger or TOTAL_LINE.search(f"\n{text}"))

    def _mend(self, rows: list[Row]) -> Iterator[Block | Reject]:
        """The slow way: cell by cell."""
        if self._needs_label:  # dashes with no label are a ruled line, not zeros
            rows = [row for row in rows if any(cell.strip(RULING) for cell in row.cells)]
        if self._total_rows == "skip":
            kept = [row for row in rows if not self._is_total(row)]
            self.skipped += len(rows) - len(kept)
            rows = kept
        rows = [self._check_shape(row) for row in rows]
        sound = [row for row in rows if not row.problem]
        self._check_remarks(sound)
        readings = {s.noun: self._read_odd_cells(sound, s) for s in (self._numbers, self._dates)}
        lines: list[int] = []
        records: list[str] = []
        for row in rows:
            result = self._reject(row, row.problem) if row.problem else self._record(row, readings)
            if isinstance(result, str):
                lines.append(row.line)
                records.append(result)
                continue
            if lines:
                yield Block(lines, "".join(records), records)
                lines, records = [], []
            yield result
        if lines:
            yield Block(lines, "".join(records), records)

    def _check_shape(self, row: Row) -> Row:
        if row.problem:
            return row
        cells, problem = row.cells, None
        if self._table.grid.delimiter is None:
            cells += [""] * (self._width - len(cells))
        elif not self._least <= len(cells) <= self._width:
            # Even an empty cell too many: an unquoted 1,234 moves all that follow it.
            problem = f"the row has {len(cells)} columns, not {self._width}"
        if not problem and len(cells) > len(self._known):
            stray = [i for i, cell in enumerate(cells) if cell and i not in self._known]
            if stray:
                problem = f'"{cells[stray[0]]}" is in column {stray[0] + 1}, where none is expected'
        if not problem and self._total_rows == "refuse" and self._is_total(row):
            problem = "the row looks like a total: remove it, or set total_rows to skip or load"
        return row._replace(problem=problem) if problem else row

    def _check_remarks(self, rows: list[Row]) -> None:
        for row, (index, name) in itertools.product(rows, self._remarks.items()):
            if NUMERIC.fullmatch(row.cells[index]) or SIGN.fullmatch(row.cells[index]):
                raise BadFileError(
                    f'"{name}" holds an amount or its sign ("{row.cells[index]}"), but is no period'
                    " and no column of the target. Remove it, or set ignore_columns",
                    row.line,
                )

    def _is_total(self, row: Row) -> bool:
        """Whether the row has figures under the word Total, or under no label at all."""
        labels = (row.cells[index] for index in self._labels if index < len(row.cells))
        if self._is_ledger and any(map(SUBTOTAL.search, labels)):
            return any(
                column.is_amount and any(row.cells[index : index + 1])
                for index, column in self._layout.items()
            )
        first = next(index for index, cell in enumerate(row.cells) if cell)
        if not TOTAL_CELL.fullmatch(row.cells[first]):
            if not self._needs_label:
                return False
            first = -1
        filled = [i for i in self._layout if i != first and i < len(row.cells) and row.cells[i]]
        has_figures = any(
            self._layout[i].is_amount and re.search(r"\d", row.cells[i]) for i in filled
        )
        return has_figures and not any(index in self._labels for index in filled)

    def _typed_cells(self, rows: list[Row], spelling: Spelling) -> Iterator[tuple[Row, int, str]]:
        for index in (i for i, used in self._spellings.items() if used is spelling):
            for row in rows:
                if (cell := row.cells[index]) and not isinstance(cell, Number | Fault):
                    yield row, index, cell

    def _read_odd_cells(self, rows: list[Row], spelling: Spelling) -> dict[str, Readings]:
        odd: dict[str, int] = {}
        for row, index, cell in self._typed_cells(rows, spelling):
            if not self._plain[index](cell):
                odd.setdefault(cell, row.line)
        readings = spelling.read(self._db, odd)
        if spelling.chosen or all(first == second for first, second in readings.values()):
            return readings
        shown = self._survey(spelling)
        doubts = [cell for cell in odd if is_ambiguous(readings[cell])]
        if not shown and spelling is self._numbers and self._has_three_decimals(rows, doubts):
            shown = ["."]
        if doubts and len(shown) != 1:
            cell = min(doubts, key=odd.__getitem__)
            first, second = readings[cell]
            raise BadFileError(
                f'"{cell}" is ambiguous: it may mean {first} or {second}, and the file does not'
                f' settle which. Set {spelling.setting} to "{spelling.conventions[0]}"'
                f' or "{spelling.conventions[1]}"',
                odd[cell],
            )
        spelling.chosen = shown[0]
        self._compile()
        return self._read_odd_cells(rows, spelling)

    def _has_three_decimals(self, rows: list[Row], doubts: list[str]) -> bool:
        """Whether 1.234 is as a program writes rates and weights to plain CSV: between commas, for
        a column that keeps three decimals, and beside no whole number. Money is not written so.
        """
        if self._is_ledger or self._table.grid.delimiter != "," or any("," in c for c in doubts):
            return False
        for index, column in self._layout.items():
            cells = {row.cells[index] for row in rows}
            if column.is_amount and cells.intersection(doubts):
                is_rounded = column.rounds_to is not None and column.rounds_to < 3
                if is_rounded or any(cell.lstrip("-0").isdigit() for cell in cells):
                    return False
        return True

    def _survey(self, spelling: Spelling) -> list[str]:
        """The conventions of the first cells that show any, commonest first."""
        with contextlib.closing(self._table.grid.rows(self._table.sample[0].line)) as source:
            while rows := list(itertools.islice(source, SURVEY_ROWS)):
                sound = [row for row in map(self._check_shape, rows) if not row.problem]
                cells = (cell for _, _, cell in self._typed_cells(sound, spelling))
                if shown := spelling.shown_by(spelling.read(self._db, cells).values()):
                    return shown
        return []

    def _record(self, row: Row, readings: dict[str, dict[str, Readings]]) -> str | Reject:
        values = []
        for index, column in self._layout.items():
            cell = row.cells[index]
            if isinstance(cell, Fault):
                return self._reject(row, f"column {column.label} holds {cell}")
            if isinstance(cell, Number) and column.kind == "text":
                cell = cell.as_code()
            try:
                if column.convert:
                    cell = column.convert(cell)
                elif cell and column.kind != "text" and not self._plain[index](cell):
                    cell = self._respell(cell, column, self._spellings[index], readings)
            except BadCellError as error:
                return self._reject(row, f'"{cell}" in column {column.label} {error}', "22P02")
            values.append(cell.replace('"', '""'))
        return '"' + f'"{self.delimiter}"'.join(values) + '"\n'

    def _respell(
        self,
        cell: str,
        column: Column,
        spelling: Spelling,
        readings: dict[str, dict[str, Readings]],
    ) -> str:
        value: str | None
        if isinstance(cell, Number):
            value = cell if spelling is self._numbers or len(cell) == len("20040131") else None
        elif column.kind == "float" and NOT_FINITE.fullmatch(cell):
            return cell
        elif column.kind == "date" and not self._has_date_order and SHORT_ISO_DATE.match(cell):
            raise BadCellError("may start with its year: write it in full, or set date_order")
        else:
            value = spelling.pick(readings[spelling.noun][cell])
        if value is None:
            given = (
                f' in a file whose {spelling.setting} is "{spelling.chosen}"'
                if spelling.chosen
                else ""
            )
            raise BadCellError(f"is not a {spelling.noun}{given}")
        if sign := CURRENCY.search(cell):
            self._currency = self._currency or sign[0]
            if sign[0] != self._currency:
                raise BadCellError(f"is not in {self._currency}, as earlier amounts are")
        if column.scale is None:
            return value
        whole, _, decimals = value.partition(".")
        if decimals[column.scale :].strip("0"):
            raise BadCellError(f"has more than the {column.scale} decimals that the table keeps")
        return f"{whole}.{decimals[: column.scale]}".removesuffix(".")

    def _reject(self, row: Row, message: str, sqlstate: str = BAD_FILE) -> Reject:
        item = {
            self._layout[index].label if index in self._layout else f"column {index + 1}": cell
            for index, cell in enumerate(row.cells)
            if cell or index in self._layout
        }
        return Reject(row.line, item, sqlstate, message)
