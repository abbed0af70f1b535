"""Matching a file's columns with a table's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from batchwork.errors import BatchworkError
from batchwork.files.read import words
from batchwork.files.read.columns import Column, Source
from batchwork.files.read.grid import BadFileError, Format
from batchwork.files.read.numbers import is_figure
from batchwork.files.read.table import Table, key


@dataclass
class Layout:
    """What to do with each cell of a row, by its index. Any other cell must be empty."""

    table: Table
    sources: list[Source] = field(default_factory=list)
    ignored: set[int] = field(default_factory=set)  # on request
    unknown: dict[int, str] = field(default_factory=dict)  # headers that name no column
    stated: set[int] = field(default_factory=set)  # named in the setting `columns`
    is_ledger: bool = False

    @classmethod
    def by_name(cls, table: Table, columns: Sequence[Column], form: Format) -> "Layout":
        """By the header, in which the setting `columns` takes the place of the names that it gives."""
        layout = cls(table)
        width = table.width(1)
        headers = (
            list(table.header.cells) if table.header else [f"column {n + 1}" for n in range(width)]
        )
        names = dict(enumerate(headers))
        for name, place in form.columns.items():
            names[index := layout._place_of(place, headers)] = name
            layout.stated.add(index)
        exact = {column.label: column for column in columns}
        similar = {key(column.label): column for column in columns}
        passed_over = {key(str(name)) for name in form.ignore_columns}
        taken = set(map(key, form.columns))
        for index, name in sorted(names.items()):
            column = exact.get(name) or similar.get(key(name))
            if index not in layout.stated and key(name) in passed_over:
                layout.ignored.add(index)
            elif index not in layout.stated and key(name) in taken:
                layout.unknown[index] = f"{name} (column {index + 1})"
            elif column and not layout.absent([column]):
                raise layout.refusal(
                    f'the header has "{name}" twice: set columns to the place of the one to load'
                )
            elif column:
                layout.sources.append(Source(column, index))
            elif name:
                layout.unknown[index] = name
        return layout

    @property
    def line(self) -> int:
        return (self.table.header or self.table.sample[0]).line

    @property
    def placed(self) -> set[int]:
        signs = {source.sign for source in self.sources if source.sign is not None}
        return signs.union(*(source.figures for source in self.sources))

    @property
    def may_lose_figures(self) -> bool:
        """In a ledger, a column of figures is passed over only once the user has said which to load."""
        amounts = {source.index for source in self.sources if source.column.is_amount}
        return self.is_ledger and not amounts & self.stated

    def refusal(self, reason: str) -> BadFileError:
        return BadFileError(reason, self.line)

    def absent(self, columns: Iterable[Column]) -> list[Column]:
        return [column for column in columns if all(column != each.column for each in self.sources)]

    def fill_blank_header(self, columns: Iterable[Column]) -> None:
        """One column of values without a header is the one column that is left."""
        named = self.placed | self.ignored | self.unknown.keys()
        blank = [i for i in range(self.table.width(1)) if i not in named and self.table.values(i)]
        if len(left := self.absent(columns)) == len(blank) == 1:
            self.sources.append(Source(left[0], blank[0]))

    def require(self, columns: Iterable[Column]) -> None:
        if missing := self.absent(column for column in columns if column.is_required):
            raise self.refusal(
                f"the header has no column {labels(missing)}: mend it, or set columns"
            )

    def refuse_misspelling(self, columns: Iterable[Column]) -> None:
        """With `columns` set, the user has already looked at which is which."""
        unfilled = self.absent(columns)
        if not self.sources or (self.unknown and unfilled and not self.stated):
            raise self.refusal(
                f"the table has no column {quoted(self.unknown.values())}, and the file has no"
                f" {labels(unfilled)}: mend the header, or set columns or ignore_columns"
            )

    def take_sides(self, column: Column, among: Iterable[int]) -> Source | None:
        """Debit less credit, if two of these unknown columns are those."""
        sides: dict[str | None, list[int]] = {}
        for index in among:
            sides.setdefault(words.split_side(self.unknown[index])[0], []).append(index)
        debits, credits = (
            [index for index in sides.get(side, []) if index in self.stated] or sides.get(side, [])
            for side in ("debit", "credit")
        )
        if not debits and not credits:
            return None
        if not len(debits) == len(credits) == 1:
            found = quoted(self.unknown[index] for index in sorted(debits + credits))
            raise self.refusal(
                f"an amount needs one debit and one credit column, but the file has {found}:"
                " set columns or ignore_columns"
            )
        pair = [self.unknown[debits[0]], self.unknown[credits[0]]]
        if len(set(map(words.currency_in, pair)) - {None}) > 1:
            raise self.refusal(f"{quoted(pair)} are in different currencies: set columns")
        del self.unknown[debits[0]], self.unknown[credits[0]]
        return Source(column, debits[0], credit=credits[0])

    def take_sign(self, amounts: Iterable[Source]) -> None:
        signs = [index for index, name in self.unknown.items() if words.names_sign(name)]
        signs = [index for index in signs if index in self.stated] or [
            index
            for index in signs
            if all(map(words.side_of, self.table.values(index)))
            # After another amount, such as an opening balance, it is that one's.
            and not (index - 1 in self.unknown and self.table.has_decimals(index - 1))
        ]
        unsigned = [source for source in amounts if source.credit is None]
        if (
            len(signs) == 1
            and unsigned
            and (signs[0] in self.stated or self.table.values(signs[0]))
        ):
            del self.unknown[signs[0]]
            for source in unsigned:
                source.sign = signs[0]

    def refuse_unused(self) -> None:
        """A fault of the setting and not of the file, which therefore stays waiting."""
        if unused := [name for index, name in self.unknown.items() if index in self.stated]:
            raise BatchworkError(
                f"the setting columns names {quoted(unused)}, which there is no place for"
            )

    @property
    def note(self) -> str | None:
        ignored = {"column": [*self.unknown.values()], "sheet": self.table.other_sheets}
        notes = (f"ignored {what} {quoted(names)}" for what, names in ignored.items() if names)
        return "; ".join(notes) or None

    def _place_of(self, place: str | int, headers: list[str]) -> int:
        if not isinstance(place, str):
            if place > max([len(headers), *(len(row.cells) for row in self.table.sample)]):
                raise self.refusal(f"there is no column {place}, which the setting columns names")
            return int(place) - 1
        found = [index for index, header in enumerate(headers) if key(header) == key(place)]
        if len(found) != 1:
            how = "twice: give its place in" if found else "nowhere, unlike"
            raise self.refusal(f'the header has "{place}" {how} the setting columns')
        return found[0]


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def labels(columns: Iterable[Column]) -> str:
    return quoted(column.label for column in columns)


def margin(table: Table) -> int:
    """How many empty columns a worksheet has on the left of its rows."""
    if table.grid.delimiter:
        return 0
    return min(next(i for i, cell in enumerate(row.cells) if cell) for row in table.sample)


def take_wordy_header(table: Table, form: Format) -> None:
    """With columns given by place, a first row without a digit, above figures, is their header."""
    if form.columns and form.header is None and not table.header and len(table.sample) > 1:
        first, second = table.sample[:2]
        if not any(map(str.isdigit, "".join(first.cells))) and any(map(is_figure, second.cells)):
            table.take_header()


def import_layout(table: Table, columns: list[Column], form: Format) -> Layout:
    take_wordy_header(table, form)
    if not table.header and not form.columns:
        return _in_table_order(table, columns, form)
    layout = Layout.by_name(table, columns, form)
    amounts = [column for column in columns if column.is_amount and column.scale != 0]
    amounts = [column for column in columns if words.names_amount(column.label)] or amounts
    amounts = [column for column in amounts if key(column.label) == "amount"] or amounts
    if len(amounts) == 1 and amounts[0].is_amount:
        _place_amount(layout, amounts[0])
    fillable = [column for column in columns if not column.is_own]
    layout.fill_blank_header(fillable)
    layout.refuse_unused()
    layout.require(columns)
    layout.refuse_misspelling(fillable)
    return layout


def _place_amount(layout: Layout, amount: Column) -> None:
    named = next((source for source in layout.sources if source.column == amount), None)
    sides = [index for index, name in layout.unknown.items() if not words.split_side(name)[1]]
    if named and named.index in layout.stated:
        sides = [index for index in sides if index in layout.stated]
    if net := layout.take_sides(amount, sides):
        if named:
            layout.sources.remove(named)
            net.balance = named.index
        layout.sources.append(net)
        return
    synonyms = [index for index, name in layout.unknown.items() if words.names_amount(name)]
    # Beside other figures, a balance may be a running one.
    synonyms = [i for i in synonyms if not words.names_balance(layout.unknown[i])] or synonyms
    if any(words.names_balance(layout.unknown[index]) for index in synonyms):
        others = (layout.table.values(index) for index in layout.unknown.keys() - synonyms)
        synonyms *= not any(map(is_figure, chain.from_iterable(others)))
    if not named and len(synonyms) == 1 and key(amount.label) == "amount":
        del layout.unknown[synonyms[0]]
        layout.sources.append(named := Source(amount, synonyms[0]))
    figures = [
        name
        for index, name in layout.unknown.items()
        if words.names_amount(name) or layout.table.has_decimals(index)
    ]
    if figures and not named and layout.stated:
        raise layout.refusal(
            f'"{amount.label}" would stay empty, and {quoted(figures)} be passed over:'
            " set columns or ignore_columns"
        )
    layout.take_sign([named] if named else [])


def _in_table_order(table: Table, columns: list[Column], form: Format) -> Layout:
    first, start = table.sample[0], margin(table)
    if len(first.cells) - start == sum(not column.is_own for column in columns):
        columns = [column for column in columns if not column.is_own]
    # Only a figure where the table has one shows that the first row is not a header.
    is_data = any(
        cell[:1].isdigit() if column.kind == "date" else is_figure(cell)
        for cell, column in zip(first.cells[start:], columns, strict=False)
        if column.kind != "text"
    )
    if form.header is None and not is_data:
        raise BadFileError(
            f"no header names any of the columns {labels(columns)}."
            " Set columns or, if the file has no header, set header to false",
            first.line,
        )
    return Layout(table, [Source(column, index) for index, column in enumerate(columns, start)])
