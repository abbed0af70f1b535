"""Telling a table's rows of data from its headings, footers, totals and broken rows.

Whole columns are searched first, and only the rows that this finds are looked at one by one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import not_
from typing import NamedTuple

from batchwork.files.read import words
from batchwork.files.read.grid import BAD_FILE, Format, Merged, Reject, Rows, Skip, rows_of, text_of
from batchwork.files.read.layout import Layout
from batchwork.files.read.numbers import is_figure

CHUNK_ROWS = 1000
ANY_ROWS = -1  # they may have begun in the chunk before
RULING = "-=_\u2013\u2014\u2212"


class Suspect(NamedTuple):
    """A row that is a total if its figures add up."""

    label: str  # what says so. Empty if it has no label at all
    is_data_otherwise: bool
    has_own_text: bool = False  # so one equal amount above it does not make it a total
    rows: int = 0  # where its labels say how many it would be the sum of


@dataclass
class Sorted:
    lines: Sequence[int]
    rows: list[list[str]]  # of data and of suspects, all of one width
    columns: list[Sequence[str]]  # the same cells, the other way round
    suspects: dict[int, Suspect]  # by line
    others: list[Skip | Reject]

    def only(self, keep: list[bool]) -> "Sorted":
        if all(keep):
            return self
        lines, rows = list(compress(self.lines, keep)), list(compress(self.rows, keep))
        columns: list[Sequence[str]] = [list(compress(column, keep)) for column in self.columns]
        return Sorted(lines, rows, columns, self.suspects, self.others)


class Sorter:
    def __init__(self, layout: Layout, form: Format) -> None:
        self._layout = layout
        self._table = layout.table
        self._form = form
        self._known = layout.placed | layout.ignored | layout.unknown.keys()
        self._least = max(self._known) + 1
        self.width = self._table.width(self._least)
        sources = sorted(layout.sources, key=lambda source: source.index)
        self._names = {
            index: source.column.label for source in sources for index in source.figures[:1]
        }
        self._amounts = [i for source in sources if source.column.is_amount for i in source.figures]
        self._dates = [source.index for source in sources if source.column.kind == "date"]
        labels = [s.index for s in sources if not s.column.is_amount and not s.column.convert]
        # In an import the first column names the row even if it is a whole number, as an id is.
        first, *rest = (source.column for source in sources)
        is_id = first.scale == 0 and any(column.scale != 0 for column in rest)
        if not layout.is_ledger and (is_id or (labels and not first.is_amount)):
            labels = sorted({sources[0].index, *labels})
        self.labels = labels
        self._amounts = [index for index in self._amounts if index not in labels]
        self._finds_totals = bool(self._amounts) and form.total_rows != "load"
        patterns = (
            re.escape(p.strip()).replace(r"\*", ".*").replace(r"\?", ".") for p in form.skip_rows
        )
        self._is_skipped = re.compile("|".join(patterns), re.I | re.S).fullmatch

    def from_the_top(self) -> Iterator[Sorted]:
        if self._table.sample:
            yield from map(
                self.sort, rows_of(self._table.grid, self._table.sample[0].line, CHUNK_ROWS)
            )

    @property
    def first_label(self) -> int | None:
        """A row that leaves this cell empty may be a total."""
        return min(self.labels, default=None) if self._finds_totals else None

    def has_only_data(self, text: str, last_line: int) -> bool:
        """For whole rows that each have their first label. If false, that is not known."""
        if self._form.skip_rows or last_line > self._table.last_line:
            return False
        return not (self._finds_totals and words.may_say_total(text))

    def sort(self, chunk: Rows) -> Sorted:
        lines, rows, width = chunk.lines, chunk.cells, self.width
        odd = set()
        if lengths := set(map(len, rows)) - {width}:
            odd = {index for index, cells in enumerate(rows) if len(cells) in lengths}
        if chunk.problems or lines[-1] > self._table.last_line:
            odd |= {
                i
                for i, line in enumerate(lines)
                if line in chunk.problems or line > self._table.last_line
            }
        even = rows.copy()
        for index in odd:
            even[index] = (rows[index] + [""] * width)[:width]
        columns: list[Sequence[str]] = list(zip(*even, strict=True))
        result = Sorted(lines, even, columns, {}, [])
        keep = [True] * len(rows)
        if self._layout.is_ledger and self._finds_totals and len(self.labels) > 1:
            result.suspects.update(self._subtotals(result))
        for index in sorted(odd | self._find_unusual(columns)):
            line = lines[index]
            verdict = self._judge(line, rows[index], even[index], chunk.problems.get(line))
            if isinstance(verdict, Suspect):
                result.suspects[line] = verdict
            elif verdict is not True:
                keep[index] = False
                result.suspects.pop(line, None)
                result.others += [verdict] if verdict else []
        return result.only(keep)

    def reject(
        self, line: int, cells: Sequence[str], message: str, sqlstate: str = BAD_FILE
    ) -> Reject:
        item = {
            self._names.get(index, f"column {index + 1}"): cell
            for index, cell in enumerate(cells)
            if cell or index in self._names
        }
        return Reject(line, item, sqlstate, message)

    def _subtotals(self, chunk: Sorted) -> Iterator[tuple[int, Suspect]]:
        """Rows with only some of their labels, below rows that have the same ones and more."""
        columns = [chunk.columns[index] for index in self.labels]
        if all(map(all, columns)):
            return
        labels = list(zip(*columns, strict=True))
        for row, own in enumerate(labels):
            if any(own) and not all(own):
                start = row
                while start and _refines(labels[start - 1], own):
                    start -= 1
                if not start and chunk.lines[0] > self._table.sample[0].line:
                    yield chunk.lines[row], Suspect("", True, rows=ANY_ROWS)
                elif start < row:
                    yield chunk.lines[row], Suspect("", True, rows=row - start)

    def _find_unusual(self, columns: list[Sequence[str]]) -> set[int]:
        def where(test: Callable[[str], object], cells: Sequence[str]) -> Iterator[int]:
            return compress(range(len(cells)), map(test, cells))

        first = columns[min(self.labels or self._known)]
        found = set(where(not_, first))
        if Merged in set(map(type, first)):
            found.update(where(lambda cell: type(cell) is Merged, first))
        for index, cells in enumerate(columns):
            if index not in self._known:
                found.update(where(bool, cells))
            if self._form.skip_rows:
                found.update(where(self._is_skipped, cells))
            if self._finds_totals and words.may_say_total("\n".join(cells)):
                found.update(where(words.says_total, cells))
        if self._layout.is_ledger:
            amounts = list(
                map("".join, zip(*(columns[index] for index in self._amounts), strict=True))
            )
            found.update(where(not_, amounts), where(lambda cell: cell[:1] in RULING, first))
        return found

    def _judge(
        self, line: int, cells: list[str], even: list[str], problem: str | None
    ) -> Skip | Reject | Suspect | bool:
        """True for data, and False for an empty row."""
        filled = [cell for cell in cells if cell]
        if not filled and not problem:
            return False
        if reason := self._reason_to_skip(line, cells, filled):
            return Skip(line, reason, text_of(self._table.grid, cells))
        if problem := problem or self._problem_of_shape(cells):
            return self.reject(line, cells, problem)
        if self._layout.is_ledger and not any(even[index] for index in self._amounts):
            others = (even[index] for index in self._layout.unknown)
            if self._layout.may_lose_figures and any(map(is_figure, others)):
                return True  # to be refused with its column
            return Skip(line, "it has no amount", text_of(self._table.grid, cells))
        return self._suspect(even) or True

    def _reason_to_skip(self, line: int, cells: list[str], filled: list[str]) -> str | None:
        if line > self._table.last_line:
            return "footer_lines"
        if self._form.skip_rows and any(
            cell
            and self._is_skipped(cell)
            and (index not in self._amounts or not re.search(r"\d", cell))
            for index, cell in enumerate(cells)
        ):
            return "skip_rows"
        if self._amounts and self.labels and not any(cell.strip(RULING) for cell in filled):
            return (
                "a ruled line"
                if self._layout.is_ledger or len("".join(filled)) > 2 * len(filled)
                else None
            )
        if self._layout.is_ledger and len(filled) == 1 and not re.search(r"\d", filled[0]):
            return None if cells.index(filled[0]) in self._amounts else "a heading"
        return None

    def _problem_of_shape(self, cells: list[str]) -> str | None:
        # Even an empty cell too many: an unquoted 1,234 moves all that follow it.
        if self._table.grid.delimiter and not self._least <= len(cells) <= self.width:
            remedy = ". If it is no data, set footer_lines or skip_rows" * (
                len(cells) < self._least
            )
            return f"the row has {len(cells)} columns, not {self.width}{remedy}"
        for index, cell in enumerate(cells):
            if cell and index not in self._known:
                return f'"{cell}" is in column {index + 1}, where none is expected'
        return None

    def _suspect(self, cells: list[str]) -> Suspect | None:
        if not self._finds_totals or not any(re.search(r"\d", cells[i]) for i in self._amounts):
            return None
        is_import = not self._layout.is_ledger
        if label := next(filter(words.says_total, cells), None):
            # A payment to Total Gas has a date, and a total seldom has.
            is_dated = any(cells[index] and cells[index] != label for index in self._dates)
            is_name = is_import and not words.says_only_total(label)
            others = (cells[index] for index in self.labels if cells[index] != label)
            has_id = any(map(str.isdigit, "".join(others)))
            return Suspect(label, is_name and is_dated, has_own_text=is_name and has_id)
        labels = [cells[index] for index in self.labels]
        if all(labels) or any(cell for cell in labels if type(cell) is not Merged):
            return None
        has_text = any(cells[index] for index in self._layout.unknown)
        return Suspect("", is_import, has_own_text=has_text or is_import)


def _refines(labels: Sequence[str], some: Sequence[str]) -> bool:
    return all(label and other in ("", label) for label, other in zip(labels, some, strict=True))
