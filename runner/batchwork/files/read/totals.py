"""Whether a row that looks like a total is the sum of rows before it.

Most files have none, so nothing is added up until one turns up. The file is then read a second time, as far
as that row.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, chain, islice, pairwise, permutations
from typing import Literal

from batchwork.files.read import words
from batchwork.files.read.grid import Reject
from batchwork.files.read.numbers import EXACT
from batchwork.files.read.sorting import ANY_ROWS, Sorted, Sorter, Suspect
from batchwork.files.read.values import Values

# A total may start at any of the last rows, or further back after a heading or another total.
NEAR_ROWS = 2000
MOST_SECTIONS = 10_000
TOTALS_TO_COMBINE = 8
ZERO = Decimal(0)

Figures = Sequence[Decimal | None]
Verdict = Literal["adds up", "may be data", "does not add up", "cannot be checked"]
SUMS: tuple[Verdict, ...] = ("adds up", "may be data")


class Sums:
    """Running sums of some columns, as they stood at each place where a total may have started."""

    def __init__(self, width: int) -> None:
        self._start = (ZERO,) * width
        self._near = deque([self._start], NEAR_ROWS + 1)
        self._sections = deque([self._start], MOST_SECTIONS)
        self._totals: deque[Figures] = deque(maxlen=TOTALS_TO_COMBINE)
        self._at_last_total = self._start
        self._is_balance_sheet = False

    def add(self, columns: Sequence[Sequence[Decimal | None]]) -> None:
        sums = [
            list(accumulate((figure or ZERO for figure in figures), EXACT.add, initial=so_far))[1:]
            for figures, so_far in zip(columns, self._near[-1], strict=True)
        ]
        self._near.extend(zip(*sums, strict=True))

    def begin_section(self) -> None:
        self._sections.append(self._near[-1])

    def add_total(self, total: Figures, label: str) -> None:
        self.begin_section()
        self._totals.append(total)
        self._at_last_total = self._near[-1]
        self._is_balance_sheet |= words.says_balance_sheet(label)

    def judge(self, total: Figures, suspect: Suspect) -> Verdict | None:
        """None if it is no sum. Empty cells of the total do not count."""
        given = [(place, figure) for place, figure in enumerate(total) if figure is not None]
        if not given or (suspect.is_data_otherwise and not any(total)):
            return None
        near = self._near
        (place, before), *rest = [
            (place, EXACT.subtract(near[-1][place], figure)) for place, figure in given
        ]

        def begins_at(starts: Iterable[Figures]) -> bool:
            return any(at[place] == before and all(at[p] == b for p, b in rest) for at in starts)

        def rows_back(least: int, most: int = NEAR_ROWS) -> Iterator[Figures]:
            return islice(reversed(near), least, most + 1)

        if suspect.rows:
            counts = (1,) if suspect.rows == ANY_ROWS else (suspect.rows, suspect.rows)
            return "may be data" if begins_at(rows_back(*counts)) else None
        sections = chain(reversed(self._sections), [self._start])
        if suspect.has_own_text and begins_at(rows_back(1, 1)):
            is_alone = not suspect.label and begins_at([self._sections[-1]])
            return "may be data" if is_alone or not suspect.is_data_otherwise else None
        if suspect.is_data_otherwise and suspect.label:
            # Among many payments, some run of rows is bound to have the same sum.
            return "adds up" if begins_at(sections) and not begins_at(rows_back(1, 1)) else None
        if begins_at(chain(rows_back(1), sections)):
            return "adds up"
        if suspect.is_data_otherwise or not self._is_result(given):
            return None
        # A balance sheet's net income is an account, although it may equal assets less liabilities.
        is_account = self._is_balance_sheet and not (
            words.says_balance_sheet(suspect.label) or words.has_total_word(suspect.label)
        )
        return "may be data" if is_account else "adds up"

    def _is_result(self, given: list[tuple[int, Decimal]]) -> bool:
        """Where costs are written as positive, a profit is a total less another, or less the rows since."""
        since = list(map(EXACT.subtract, self._near[-1], self._at_last_total))
        pairs = chain(
            permutations([*self._totals, self._start], 2),
            [(self._totals[-1], since)] if self._totals else [],
        )
        return any(
            all(figure == combine(one[p] or ZERO, other[p] or ZERO) for p, figure in given)
            for one, other in pairs
            for combine in (EXACT.subtract, EXACT.add)
        )


class Totals:
    def __init__(self, sorter: Sorter, values: Values) -> None:
        self._sorter = sorter
        self._values = values
        self._verdicts = self._judge_all()

    def judge(self, line: int) -> Verdict:
        """For suspects, in the file's order."""
        return next(verdict for judged, verdict in self._verdicts if judged == line)

    def _judge_all(self) -> Iterator[tuple[int, Verdict]]:
        # Over all rows, and where each row names its period, over those of one period.
        sums: dict[str, list[Sums]] = defaultdict(
            lambda: list(map(Sums, self._values.figure_counts))
        )
        first_bad = sys.maxsize
        for chunk in self._sorter.from_the_top():
            views, unreadable = self._values.figures(chunk)
            periods = self._values.periods(chunk)
            bad = [chunk.lines[index] for index in unreadable]
            bad += [other.line or 0 for other in chunk.others if isinstance(other, Reject)]
            first_bad = min([first_bad, *bad])
            for start, end, is_after_gap in _stretches(chunk):
                if is_after_gap:
                    for each in sums[""]:
                        each.begin_section()
                line = chunk.lines[start]
                if suspect := chunk.suspects.get(line):
                    totals = self._values.as_total(
                        [[column[start] for column in view] for view in views]
                    )
                    keys = {"", periods[start] if periods else ""}
                    verdicts = {
                        each.judge(total, suspect)
                        for key in (() if start in unreadable else keys)
                        for each, total in zip(sums[key], totals, strict=True)
                    }
                    otherwise: Verdict = (
                        "cannot be checked" if first_bad <= line else "does not add up"
                    )
                    verdict = next((good for good in SUMS if good in verdicts), otherwise)
                    yield line, verdict
                    if verdict in SUMS or not suspect.is_data_otherwise:
                        for key in keys:
                            for each, total in zip(sums[key], totals, strict=True):
                                each.add_total(total, suspect.label)
                        continue
                for key in {"", *periods[start:end]}:
                    rows = [i for i in range(start, end) if not key or periods[i] == key]
                    for each, view in zip(sums[key], views, strict=True):
                        each.add([[column[i] for i in rows] for column in view])


def _stretches(chunk: Sorted) -> Iterator[tuple[int, int, bool]]:
    """Each suspect alone, and the rows between, cut also where a line is left out."""
    lines, cuts, gaps = chunk.lines, {0, len(chunk.lines)}, set()
    for index, line in enumerate(lines):
        if line in chunk.suspects:
            cuts |= {index, index + 1}
        if index and line != lines[index - 1] + 1:
            gaps.add(index)
    return ((start, end, start in gaps) for start, end in pairwise(sorted(cuts | gaps)))
