"""Which columns of a ledger file are dimensions, and which period each amount belongs to."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Any

from batchwork.files.read import words
from batchwork.files.read.columns import BadCellError, Column, Source
from batchwork.files.read.grid import BadFileError, Format, Row
from batchwork.files.read.layout import Layout, margin, take_wordy_header
from batchwork.files.read.numbers import is_figure
from batchwork.files.read.table import Table, key

NUMBERED = re.compile(r"(?:amount|period|month|[pmq])[ _-]?([0-9]{1,3})", re.I)


@dataclass
class Target:
    table: str
    dimensions: list[Column]
    amount: Column
    period_place: int  # how many dimensions come before `period` in the table

    @property
    def header_names(self) -> list[str]:
        return ["period", "amount", *(column.label for column in self.dimensions)]

    def with_codes(self, mapped: list[str]) -> "Target":
        """A dimension that is mapped is read as text, whatever its type, and into a column of its own."""
        dimensions = [
            replace(column, name=f"source_{column.name}", kind="text")
            if column.label in mapped
            else column
            for column in self.dimensions
        ]
        return replace(self, dimensions=dimensions)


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
        self._period = Column("period", "period", convert=self._period_of_row)
        # Each amount column's period, or None where every row gives its own.
        self.amount_periods: list[str | None] = []
        if not self._periods:
            raise BadFileError(f"none of the rule's period mappings is within {self._range}")
        if not table.header and form.header is None:
            self._find_header()
        take_wordy_header(table, form)
        if table.header or form.columns:
            self._by_header(form)
        else:
            self._by_position(table.sample[0])
        if not table.header and form.header is None:
            self._refuse_title(table.sample[0])
        self._refuse_grouping()
        self.layout.is_ledger = True

    @property
    def _range(self) -> str:
        return f"the name's range, {self._plan['first_period']} to {self._plan['last_period']}"

    def _find_header(self) -> None:
        """For a header that has periods or a total, but no name of a dimension."""
        table = self._table
        titles = list(takewhile(lambda row: not any(row.cells[1:]), table.sample[:-1]))
        cells = table.sample[len(titles)].cells
        last = next(cell for cell in reversed(cells) if cell)
        is_named = words.says_only_total(last) or self._read_period(words.split_side(last)[1])
        if is_named and not any(map(is_figure, cells)):
            table.titles, table.sample = titles, table.sample[len(titles) :]
            table.take_header()

    def _refuse_grouping(self) -> None:
        """Some reports write a label once, for all the rows below it."""
        layout, dimensions = self.layout, self._target.dimensions
        indexes = sorted(s.index for s in layout.sources if s.column in dimensions)
        width = max(indexes, default=0) + 1
        rows = [
            Row(row.line, [*row.cells, *[""] * width])
            for row in self._table.sample
            if not any(map(words.says_total, row.cells))
        ]
        for index, inner in pairwise(indexes):
            own = [row for row in rows if row.cells[index] or row.cells[inner]]
            labels = [row.cells[index] for row in own]
            written = list(filter(None, labels))
            if index in layout.stated or "" not in labels or not labels[0]:
                continue
            above, row = own[labels.index("") - 1 :][:2]
            is_under_heading = not any(above.cells[inner:])
            is_once = len(set(written)) == len(written) and row.cells[inner] != above.cells[inner]
            if is_under_heading or is_once:
                raise BadFileError(
                    f"column {index + 1} is empty, which may mean the label above. Fill it in or,"
                    " if it means none, name that column in columns",
                    row.line,
                )

    def _refuse_title(self, first: Row) -> None:
        """With no header below it, `Trial balance,2004` has the shape of an account's row."""
        *texts, last = filter(None, first.cells)
        years = {period[:4] for period in self._periods}
        if last in years and texts and not any(map(is_figure, texts)):
            raise BadFileError(
                f'"{texts[0]}" may be a title with its year: add a header, or set header to false',
                first.line,
            )

    def _by_header(self, form: Format) -> None:
        dimensions = self._target.dimensions
        fixed = [self._as_in_name("location"), self._as_in_name("category"), self._period]
        self.layout = layout = Layout.by_name(self._table, [*dimensions, *fixed], form)
        layout.fill_blank_header(dimensions)
        layout.require(dimensions)
        for index, name in list(layout.unknown.items()):
            is_row_total = words.says_only_total(name) or key(name) == "ytd"
            if is_row_total and any(i != index and self._may_be_amount(i) for i in layout.unknown):
                layout.ignored.add(index)
                del layout.unknown[index]

        if not layout.absent([self._period]):
            self._take_only_amount(None)
        elif named := self._named_periods():
            self._add_amounts(named)
        elif len(self._periods) == 1 and not self._mappings:
            self._take_only_amount(self._periods[0])
        else:
            self._add_amounts(self._periods_by_place())
        layout.take_sign(source for source in layout.sources if source.column.is_amount)
        layout.refuse_unused()
        layout.refuse_misspelling(dimensions)

    def _may_be_amount(self, index: int) -> bool:
        name, values = self.layout.unknown[index], self._table.values(index)
        if index in self.layout.stated:
            return key(name) != "sign"
        is_named = words.names_amount(name) or NUMBERED.fullmatch(name)
        return bool(
            is_named
            or self._is_month(index)
            or self._table.has_figures(index)
            or values[:1] == ["-"]
        )

    def _is_month(self, index: int) -> bool:
        name = self.layout.unknown[index]
        return name.isalpha() and bool(self._read_period(f"{name} 2000"))

    def _named_periods(self) -> dict[int, str]:
        """The columns whose headers say their periods."""
        layout = self.layout
        named: dict[int, str] = {}
        for index, name in layout.unknown.items():
            mapped = None if name.isdigit() and len(name) < 4 else self._mappings.get(key(name))
            if period := mapped or self._read_period(words.split_side(name)[1]):
                if problem := self._period_problem(period):
                    raise layout.refusal(
                        f'column "{name}" {problem}: mend it, or set ignore_columns'
                    )
                if key(name) in (key(layout.unknown[other]) for other in named):
                    raise layout.refusal(f'wrong number of amount columns: "{name}" comes twice')
                named[index] = period
        if named and (
            missing := [period for period in self._periods if period not in named.values()]
        ):
            raise layout.refusal(
                f"wrong number of amount columns: there is none for period {missing[0]}"
            )
        return named

    def _take_only_amount(self, period: str | None) -> None:
        layout = self.layout
        stated = [
            i for i, name in layout.unknown.items() if i in layout.stated and key(name) == "amount"
        ]
        named = stated or [i for i, name in layout.unknown.items() if words.names_amount(name)]
        sides = [
            i
            for i, name in layout.unknown.items()
            if (not stated or i in layout.stated)
            and (not words.split_side(name)[1] or self._table.has_figures(i))
        ]
        if net := layout.take_sides(self._amount("amount"), sides):
            if len(named) == 1 and (stated or net.index not in layout.stated):
                net.balance = named[0]
                del layout.unknown[named[0]]
            self._add(net, period)
            return
        exact = [i for i in named if key(layout.unknown[i]) == "amount"]
        amounts = (
            exact or named or list(filter(self._may_be_amount, layout.unknown)) or [*layout.unknown]
        )
        if len(amounts) != 1:
            raise layout.refusal(
                f"wrong number of amount columns: {len(amounts)} for one period."
                ' Set columns, as in {"amount": 3}'
            )
        if period and not named:
            self._check_places({amounts[0]: period})
        self._add_amounts({amounts[0]: period})

    def _periods_by_place(self) -> dict[int, str]:
        unknown = self.layout.unknown
        amounts = [index for index, name in unknown.items() if key(name) == "amount"]
        if not amounts:
            are_all = len(unknown) in (len(self._periods), len(self._mappings))
            amounts = [*unknown] if are_all else list(filter(self._may_be_amount, unknown))
        periods = dict(zip(amounts, self._in_turn(len(amounts)), strict=True))
        # A rule's mappings may put numbered columns anywhere, but not June's in March.
        self._check_places(
            {i: day for i, day in periods.items() if not self._mappings or self._is_month(i)}
        )
        return periods

    def _check_places(self, periods: dict[int, str]) -> None:
        """Headers such as Feb or P2 name no period, but they must not contradict their places."""
        previous = -1
        for place, (index, period) in enumerate(periods.items(), 1):
            name = self.layout.unknown[index]
            if name.isalpha() and (month := self._read_period(f"{name} {period[:4]}")):
                fits = month[:7] == period[:7]
            elif name.isdecimal() and len(name) < 4:
                fits = int(name) in (place, int(period[5:7]))
            elif numbered := NUMBERED.fullmatch(name):
                fits, previous = int(numbered[1]) > previous, int(numbered[1])
            else:
                fits = key(name) == "amount" or (len(periods) == 1 and not re.search(r"\d", name))
            if not fits:
                raise self.layout.refusal(
                    f'column "{name}" is where period {period} is due: set columns, or period_mappings'
                )

    def _by_position(self, first: Row) -> None:
        table, columns = self._table, list(self._target.dimensions)
        start, count = margin(table), len(columns)
        cells = first.cells[start:]
        places = [
            place
            for place in {count, self._target.period_place}
            if place < len(cells)
            and not any(cells[count + 2 :])
            and (period := self._read_period(cells[place]))
            and (period in self._periods or not is_figure(cells[place]))
        ]
        is_long = bool(places) and len(cells) >= count + 2
        if is_long and (len(places) > 1 or is_figure(cells[places[0]])):
            raise BadFileError(
                "it is unclear which column is what: add a header, or set columns", first.line
            )
        if is_long:
            columns.insert(places[0], self._period)
        self.layout = Layout(
            table, [Source(column, index) for index, column in enumerate(columns, start)]
        )
        start += len(columns)
        if is_long:
            self._add_amounts({start: None})
            return
        if self._has_description(start):
            self.layout.unknown[start] = f"column {start + 1}"
            start += 1
        given = max(len(row.cells) for row in table.sample) - start
        # Where some rows have the right number, the others are the bad ones.
        end = start + len(self._periods)
        if any(len(row.cells) >= end and not any(row.cells[end:]) for row in table.sample):
            given = len(self._periods)
        self._add_amounts(dict(enumerate(self._in_turn(given), start)))

    def _has_description(self, index: int) -> bool:
        """Whether words follow codes, before the amounts."""
        texts, codes = self._table.values(index), self._table.values(index - 1)
        return (
            bool(texts and codes and self._table.values(index + len(self._periods)))
            and all(re.search(r"[^\W\d]{3}", text) and not is_figure(text) for text in texts)
            and all(re.search(r"\d", code) for code in codes)
        )

    def _in_turn(self, count: int) -> list[str]:
        """The periods of so many amount columns."""
        places = [
            self._mappings.get(str(place)) or self._mappings.get(f"amount{place}")
            for place in range(1, count + 1)
        ]
        if count != len(self._periods) and not (all(places) and set(places) == set(self._periods)):
            raise self.layout.refusal(
                f"wrong number of amount columns: {max(count, 0)} for {len(self._periods)} periods."
                " Set columns, or period_mappings"
            )
        for place, period in enumerate(places if self._mappings else [], 1):
            if problem := self._period_problem(period) if period else "has no period mapping":
                raise self.layout.refusal(f"amount column {place} {problem}")
        return list(filter(None, places)) or self._periods

    def _add_amounts(self, periods: Mapping[int, str | None]) -> None:
        layout = self.layout
        for period in dict.fromkeys(periods.values()):
            indexes = [index for index in periods if periods[index] == period]
            has_headers = all(index in layout.unknown for index in indexes)
            label = period or "amount"
            if has_headers and (net := layout.take_sides(self._amount(label), indexes)):
                self._add(net, period)
                indexes = [index for index in indexes if index in layout.unknown]
            if len(indexes) + (period in self.amount_periods) > 1 and not self._mappings:
                raise layout.refusal("wrong number of amount columns: a period has two")
            for index in indexes:
                self._add(Source(self._amount(layout.unknown.pop(index, label)), index), period)

    def _amount(self, label: str) -> Column:
        return replace(self._target.amount, label=label, name=f"a{len(self.amount_periods) + 1}")

    def _add(self, source: Source, period: str | None) -> None:
        self.amount_periods.append(period)
        self.layout.sources.append(source)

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
