"""Which columns of a ledger file are dimensions, and which period each amount belongs to."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from batchwork.files.read.columns import BadCellError, Column
from batchwork.files.read.grid import BadFileError, Format, Row
from batchwork.files.read.layout import Layout, TableColumn, margin, quoted
from batchwork.files.read.table import NUMERIC, Table, key

ROW_TOTAL = re.compile(r"(grand)?totals?|sum|ytd")
NUMBERED = re.compile(r"(?:amount|period|month|[pmq])[ _-]?([0-9]{1,3})", re.I)


@dataclass
class Target:
    table: str
    dimensions: list[TableColumn]
    amount: Column
    period_place: int  # how many dimensions come before `period` in the table

    @property
    def header_names(self) -> list[str]:
        return ["period", "amount", *(each.column.label for each in self.dimensions)]


class Ledger:
    """One file's layout. `plan` comes from batchwork_private.plan_file; periods are ISO dates."""

    def __init__(
        self,
        table: Table,
        target: Target,
        plan: dict[str, Any],
        form: Format,
        read_period: Callable[[str], str | None],
    ) -> None:
        self._table = table
        self._target = target
        self._plan = plan
        self._read_period = read_period
        self._periods: list[str] = plan["periods"]
        self._mappings = {key(name): day for name, day in (plan["mappings"] or {}).items()}
        self._dimensions = [each.column for each in target.dimensions]
        self._period = Column("period", "period", convert=self._period_of_row)
        # Each amount column's period, or None where every row gives its own.
        self.amount_periods: list[str | None] = []
        if not self._periods:
            raise BadFileError(f"none of the rule's period mappings is within {self._range}")
        if not table.header and form.header is None and self._is_header(table.sample[0]):
            table.header = table.sample.pop(0)
        if table.header:
            self._by_header(table.header, form)
        else:
            self._by_position(table.sample[0])
            if form.header is None:
                self._refuse_title(table.sample[0])

    @property
    def _range(self) -> str:
        return f"the name's range, {self._plan['first_period']} to {self._plan['last_period']}"

    def _is_header(self, row: Row) -> bool:
        """For a header that has periods, but no name of a dimension."""
        last = next(cell for cell in reversed(row.cells) if cell)
        periods = [cell for cell in row.cells if self._read_period(cell)]
        return last in periods and not any(map(NUMERIC.fullmatch, row.cells))

    def _refuse_title(self, first: Row) -> None:
        """With no header below it, `Trial balance,2004` has the shape of an account's row."""
        *words, last = filter(None, first.cells)
        years = {period[:4] for period in self._periods}
        if last in years and words and not any(map(NUMERIC.fullmatch, words)):
            raise BadFileError(
                f'"{words[0]}" may be a title with its year: add a header, or set header to false',
                first.line,
            )

    def _by_header(self, header: Row, form: Format) -> None:
        fixed = [self._as_in_name("location"), self._as_in_name("category"), self._period]
        self.layout = layout = Layout.by_name(header, [*self._dimensions, *fixed], form)
        needed = (each.column for each in self._target.dimensions if each.is_required)
        if missing := layout.absent(needed):
            raise BadFileError(f"the header has no column {quoted(missing)}", header.line)
        for index, name in list(layout.unknown.items()):
            if ROW_TOTAL.fullmatch(key(name)) and len(layout.unknown) > 1:
                layout.ignored.add(index)
                del layout.unknown[index]

        if self._period in layout.columns.values():
            amounts = [i for i, name in layout.unknown.items() if key(name) == "amount"]
            if len(amounts) != 1:
                raise BadFileError('beside "period" there must be one "amount"', header.line)
            self._add_amount(amounts[0], None)
        else:
            self._amounts_by_header(header)
        if layout.unknown and (unfilled := layout.absent(self._dimensions)):
            raise layout.misspelled(unfilled, header.line)
        layout.remarks = dict(layout.unknown)

    def _amounts_by_header(self, header: Row) -> None:
        unknown = self.layout.unknown
        named = {}
        for index, name in unknown.items():
            mapped = None if name.isdigit() and len(name) < 4 else self._mappings.get(key(name))
            if period := mapped or self._read_period(name):
                named[index] = period
        for index, period in named.items():
            if problem := self._period_problem(period):
                raise BadFileError(f'column "{unknown[index]}" {problem}', header.line)
        if not named:
            amounts = [i for i, name in unknown.items() if key(name) == "amount"]
            periods = self._periods_by_place(len(amounts or unknown), header.line)
            named = dict(zip(amounts or unknown, periods, strict=True))
            if not self._mappings:
                self._check_places(named, header)
        elif missing := [period for period in self._periods if period not in named.values()]:
            raise BadFileError(
                f"wrong number of amount columns: there is none for period {missing[0]}",
                header.line,
            )
        elif len(named) > len(self._periods) and not self._mappings:
            raise BadFileError("wrong number of amount columns: a period has two", header.line)
        for index, period in named.items():
            self._add_amount(index, period)

    def _check_places(self, periods: dict[int, str], header: Row) -> None:
        """Headers such as Feb or P2 name no period, but they must not contradict their places."""
        previous = -1
        for place, (index, period) in enumerate(periods.items(), 1):
            name = header.cells[index]
            if name.isalpha() and (month := self._read_period(f"{name} {period[:4]}")):
                fits = month[:7] == period[:7]
            elif name.isdecimal() and len(name) < 4:
                fits = int(name) in (place, int(period[5:7]))
            elif numbered := NUMBERED.fullmatch(name):
                fits, previous = int(numbered[1]) > previous, int(numbered[1])
            else:
                fits = key(name) == "amount" or (len(periods) == 1 and not re.search(r"\d", name))
            if not fits:
                raise BadFileError(f'column "{name}" is where period {period} is due', header.line)

    def _by_position(self, first: Row) -> None:
        start, count = margin(self._table), len(self._dimensions)
        columns = list(self._dimensions)
        cells = first.cells[start:]
        places = [
            place
            for place in {count, self._target.period_place}
            if place < len(cells)
            and not any(cells[count + 2 :])
            and (period := self._read_period(cells[place]))
            and (period in self._periods or not NUMERIC.fullmatch(cells[place]))
        ]
        if places and len(cells) >= count + 2:
            if len(places) > 1 or NUMERIC.fullmatch(cells[places[0]]):
                raise BadFileError("it is unclear which column is what: add a header", first.line)
            columns.insert(places[0], self._period)
            self.layout = Layout(dict(enumerate(columns, start)))
            self._add_amount(start + count + 1, None)
            return
        self.layout = Layout(dict(enumerate(columns, start)))
        given = max(len(row.cells) for row in self._table.sample) - start - count
        # Where some rows have the right number, the others are the bad ones.
        end = start + count + len(self._periods)
        if any(len(row.cells) >= end and not any(row.cells[end:]) for row in self._table.sample):
            given = len(self._periods)
        for index, period in enumerate(self._periods_by_place(given, first.line), start + count):
            self._add_amount(index, period)

    def _periods_by_place(self, count: int, line: int) -> list[str]:
        if count != len(self._periods):
            raise BadFileError(
                f"wrong number of amount columns: {max(count, 0)} for {len(self._periods)} periods",
                line,
            )
        if not self._mappings:
            return self._periods
        periods = []
        for place in range(1, count + 1):
            period = self._mappings.get(str(place)) or self._mappings.get(f"amount{place}")
            problem = self._period_problem(period) if period else "has no period mapping"
            if problem or not period:
                raise BadFileError(f"amount column {place} {problem}", line)
            periods.append(period)
        return periods

    def _add_amount(self, index: int, period: str | None) -> None:
        self.amount_periods.append(period)
        label = self.layout.unknown.pop(index, period or "amount")
        name = f"a{len(self.amount_periods)}"
        self.layout.columns[index] = replace(self._target.amount, label=label, name=name)

    def _period_problem(self, period: str) -> str | None:
        if period in self._periods:
            return None
        if not self._plan["first_period"] <= period <= self._plan["last_period"]:
            return f"is a period outside {self._range}"
        return "is not among the rule's periods"

    def _period_of_row(self, cell: str) -> str:
        period = self._read_period(cell)
        if period is None:
            raise BadCellError("is not a period")
        if problem := self._period_problem(period):
            raise BadCellError(problem)
        return period

    def _as_in_name(self, name: str) -> Column:
        def check(cell: str) -> str:
            if cell.casefold() != self._plan[name].casefold():
                raise BadCellError(f'is not the {name} of the name, "{self._plan[name]}"')
            return ""

        return Column(name, name, convert=check)
