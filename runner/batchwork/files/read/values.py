"""From the cells of sorted rows to the values that COPY takes, a column at a time."""

import functools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain

from batchwork.database import Connection
from batchwork.files.read import words
from batchwork.files.read.columns import BadCellError, Column, Source
from batchwork.files.read.dates import Dates
from batchwork.files.read.grid import BadFileError, Fault, Format, Merged, Number
from batchwork.files.read.layout import Layout
from batchwork.files.read.numbers import EXACT, Numbers, has_lost_digits, is_figure
from batchwork.files.read.sorting import Sorted, Sorter

Problems = dict[int, str]  # by the index of a row: why it is bad
View = list[list[Decimal | None]]  # columns of figures
ZERO = Decimal(0)

SIDE = re.compile(r"(?<![a-z])([cd])r$", re.I)

side_of = functools.lru_cache(100)(words.side_of)


def _as_credit(side: re.Match[str]) -> str:
    """Among credits, it is Dr that makes a figure negative."""
    return "" if side[1] in "cC" else "-"


class Values:
    def __init__(self, db: Connection, layout: Layout, sorter: Sorter, form: Format) -> None:
        self._layout = layout
        self._sorter = sorter
        self._rounds = form.round
        self.numbers = Numbers(
            form,
            lambda: self._first_cells("number", "float"),
            is_ledger=layout.is_ledger,
            is_from_program=not layout.is_ledger and layout.table.grid.delimiter == ",",
        )
        self._dates = Dates(db, form, lambda: self._first_cells("date"))
        amounts = [s for s in layout.sources if s.column.is_amount and s.index not in sorter.labels]
        # Whole numbers beside amounts are more often codes and ids than counts.
        self._summed = [source for source in amounts if source.column.scale != 0] or amounts
        self._has_sides = any(s.credit is not None or s.sign is not None for s in self._summed)
        self._credits = {source.credit for source in layout.sources}
        # For each column of debits or credits: its first negative figure, and whether any is positive.
        self._first_negative: dict[int, int] = {}
        self._has_positive: set[int] = set()

    def of(self, source: Source, chunk: Sorted, problems: Problems) -> Sequence[str]:
        values = self._read(source.column, source.index, chunk, problems)
        if source.credit is None and source.sign is None:
            return values
        return [
            "" if net is None else f"{net:f}" for net in self._net(source, values, chunk, problems)
        ]

    def check_unknown(self, chunk: Sorted) -> None:
        """Refuses to pass over a column that bears on the amounts."""
        layout = self._layout
        for index, name in layout.unknown.items() if self._summed else ():
            cells = set(chunk.columns[index]) - {""}
            sides = set(map(side_of, cells - {"-"}))
            # Debits alone change no figure, and Dr is also a title.
            is_sign = None not in sides and ("credit" in sides or (bool(sides) and "-" in cells))
            found = cells if is_sign else set()
            if layout.may_lose_figures and not found:
                found = set(filter(is_figure, cells))
            if found:
                cell, line = next(
                    pair
                    for pair in zip(chunk.columns[index], chunk.lines, strict=True)
                    if pair[0] in found
                )
                raise BadFileError(
                    f'"{name}" holds an amount or its sign ("{cell}"), and would be passed over.'
                    " Name it in columns, or in ignore_columns",
                    line,
                )

    def finish(self) -> None:
        """The checks that need the whole file."""
        self._dates.finish()
        for index, line in self._first_negative.items():
            if index not in self._has_positive and index not in self._layout.stated:
                raise BadFileError(
                    f"the debits or credits in column {index + 1} are all negative, so they may carry their"
                    " side already. To take debit less credit as written, name both in columns",
                    line,
                )

    # A total may add up as the figures are written or, with debits and credits, as they are signed.

    @property
    def figure_counts(self) -> list[int]:
        written = sum(len(source.figures) for source in self._summed)
        return [written, len(self._summed)] if self._has_sides else [written]

    def figures(self, chunk: Sorted) -> tuple[list[View], Problems]:
        problems: Problems = {}
        written: View = []
        signed: View = []
        for source in self._summed:
            columns = [
                self._read(source.column, index, chunk, problems) for index in source.figures
            ]
            written += [
                [Decimal(value) if value else None for value in column] for column in columns
            ]
            if self._has_sides:
                signed.append(self._net(source, columns[0], chunk, {}))
        return [written, signed] if self._has_sides else [written], problems

    def as_total(self, views: list[list[Decimal | None]]) -> list[list[Decimal | None]]:
        """A total with both a debit and a credit must match both, and not only their difference."""
        if self._has_sides:
            written = iter(views[0])
            for place, source in enumerate(self._summed):
                sides = [next(written) for _ in source.figures][:2]
                if len(sides) == 2 and all(sides):
                    views[1][place] = None
        return views

    def periods(self, chunk: Sorted) -> Sequence[str]:
        """Empty unless each row names its own."""
        sources = (
            s for s in self._layout.sources if s.column.convert and s.column.name == "period"
        )
        return next((chunk.columns[source.index] for source in sources), [])

    def _first_cells(self, *kinds: str) -> Iterator[Iterator[str]]:
        sources = (source for source in self._layout.sources if source.column.kind in kinds)
        indexes = [index for source in sources for index in source.figures]
        for chunk in self._sorter.from_the_top():
            yield chain.from_iterable(chunk.columns[index] for index in indexes)

    def _read(self, column: Column, index: int, chunk: Sorted, problems: Problems) -> Sequence[str]:
        cells = chunk.columns[index]
        types = set(map(type, cells))
        if Fault in types:
            for row, cell in enumerate(cells):
                if type(cell) is Fault:
                    problems.setdefault(row, f"column {column.label} holds {cell}")
            cells = ["" if type(cell) is Fault else cell for cell in cells]
        if column.kind == "text":
            values, reasons = self._read_text(column, index, chunk, cells, types)
        else:
            if column.is_amount and Number in types:
                cells = self._as_shown(column, index, chunk.lines, cells, problems)
            if index in self._credits and "R" in "".join(cells).upper():
                cells = [SIDE.sub(_as_credit, c) if type(c) is str else c for c in cells]
            spelling = self._dates if column.kind == "date" else self.numbers
            values, reasons = spelling.read(column, chunk.lines, cells)
        for row, reason in reasons.items():
            problems.setdefault(row, f'"{cells[row]}" in column {column.label} {reason}')
        return values

    def _as_shown(
        self,
        column: Column,
        index: int,
        lines: Sequence[int],
        cells: Sequence[str],
        problems: Problems,
    ) -> Sequence[str]:
        """A number format may be all that says Cr, or which currency it is."""
        if not (formats := self._layout.table.grid.amount_formats(index)):
            return cells
        shown = list(cells)
        for row, (line, cell) in enumerate(zip(lines, cells, strict=True)):
            if type(cell) is not Number or line not in formats:
                continue
            text, *others = formats[line].split(";")
            number = Decimal(cell)
            if number < 0 and others:
                text, number = others[0], -number  # this part shows no minus of its own
            if side := words.split_side(re.sub(r"[\d#]", " ", text))[0]:
                is_other_side = (side == "credit") != (index in self._credits)
                shown[row] = Number(f"{EXACT.minus(number) if is_other_side else number:f}")
            try:
                if currency := words.currency_in(text):
                    self.numbers.check_currency(column, currency)
            except BadCellError as error:
                problems.setdefault(row, f"{cell} {currency} in column {column.label} {error}")
        return shown

    def _read_text(
        self, column: Column, index: int, chunk: Sorted, cells: Sequence[str], types: set[type]
    ) -> tuple[Sequence[str], Problems]:
        reasons = {}
        if not self._rounds and (Number in types or "E+" in "".join(cells)):
            reason = "has lost digits in a spreadsheet: store it as text, or set round"
            reasons = {row: reason for row, cell in enumerate(cells) if has_lost_digits(cell)}
        if types & {Number, Merged}:
            cells = self._layout.table.grid.as_codes(index, chunk.lines, cells)
        if not column.convert:
            return cells, reasons
        converted, refused = {}, {}
        for cell in set(cells):
            try:
                converted[cell] = column.convert(cell)
            except BadCellError as error:
                converted[cell], refused[cell] = "", str(error)
        if refused:
            reasons |= {row: refused[cell] for row, cell in enumerate(cells) if cell in refused}
        return list(map(converted.__getitem__, cells)), reasons

    def _net(
        self, source: Source, values: Sequence[str], chunk: Sorted, problems: Problems
    ) -> list[Decimal | None]:
        if source.sign is not None:
            return self._with_signs(source, values, chunk.columns[source.sign], problems)
        if source.credit is None:
            return [Decimal(value) if value else None for value in values]
        credits = self._read(source.column, source.credit, chunk, problems)
        self._note_signs(source.index, values, chunk)
        self._note_signs(source.credit, credits, chunk)
        nets = [
            EXACT.subtract(Decimal(debit or 0), Decimal(credit or 0)) if debit or credit else None
            for debit, credit in zip(values, credits, strict=True)
        ]
        if source.balance is not None:
            for row, balance in enumerate(
                self._read(source.column, source.balance, chunk, problems)
            ):
                if balance and Decimal(balance) != (nets[row] or ZERO):
                    problems.setdefault(
                        row,
                        f"{balance} in column {source.balance + 1} is not debit less credit:"
                        " name the column that is not to load in ignore_columns",
                    )
        return nets

    def _note_signs(self, index: int, values: Sequence[str], chunk: Sorted) -> None:
        if index not in self._has_positive:
            for line, value in zip(chunk.lines, values, strict=True):
                if value and Decimal(value) < 0:
                    self._first_negative.setdefault(index, line)
                elif value and Decimal(value):
                    self._has_positive.add(index)
                    return

    def _with_signs(
        self, source: Source, values: Sequence[str], signs: Sequence[str], problems: Problems
    ) -> list[Decimal | None]:
        is_stated = source.sign in self._layout.stated
        nets = [Decimal(value) if value else None for value in values]
        for row, (net, sign) in enumerate(zip(nets, signs, strict=True)):
            if not net or (not sign and is_stated):
                continue
            if (side := side_of(sign)) is None:
                remedy = ". To take such amounts as written, name the sign in columns" * (not sign)
                problems.setdefault(row, f'"{sign}" says neither debit nor credit{remedy}')
            elif side == "credit" and net < 0 and not is_stated:
                problems.setdefault(
                    row,
                    f'{net} with "{sign}" may be a credit or its reversal.'
                    " For a reversal, name the sign in columns; else in ignore_columns",
                )
            elif side == "credit":
                nets[row] = EXACT.minus(net)
        return nets
