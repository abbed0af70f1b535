"""Whether a row that looks like a total is the sum of rows before it.

Most files have none, so nothing is added up until one turns up. The file is then read a second time, as far
as that row.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, chain, islice, pairwise, permutations
from typing import Literal

from batchwork.files.read.grid import Reject
from batchwork.files.read.numbers import EXACT
from batchwork.files.read.sorting import Sorted, Sorter
from batchwork.files.read.values import Values

# A total may start at any of the last rows, or further back after a heading or another total.
NEAR_ROWS = 2000
MOST_SECTIONS = 10_000
TOTALS_TO_COMBINE = 8
ZERO = Decimal(0)

Figures = Sequence[Decimal | None]
Verdict = Literal["adds up", "does not add up", "cannot be checked"]


class Sums:
    """Running sums of some columns, as they stood at each place where a total may have started."""

    def __init__(self, width: int) -> None:
        self._start = (ZERO,) * width
        self._near = deque([self._start], NEAR_ROWS + 1)
        self._sections = deque([self._start], MOST_SECTIONS)
        self._totals: deque[Figures] = deque(maxlen=TOTALS_TO_COMBINE)

    def add(self, columns: Sequence[Sequence[Decimal | None]]) -> None:
        sums = [
            list(accumulate((figure or ZERO for figure in figures), EXACT.add, initial=so_far))[1:]
            for figures, so_far in zip(columns, self._near[-1], strict=True)
        ]
        self._near.extend(zip(*sums, strict=True))

    def begin_section(self, after_total: Figures | None = None) -> None:
        self._sections.append(self._near[-1])
        if after_total:
            self._totals.append(after_total)

    def explains(self, total: Figures, *, least_rows: int) -> bool:
        """Empty cells of the total do not count."""
        given = [(place, figure) for place, figure in enumerate(total) if figure is not None]
        if not given:
            return False
        now = self._near[-1]
        (place, before), *rest = [
            (place, EXACT.subtract(now[place], figure)) for place, figure in given
        ]
        starts: Iterator[Figures] = islice(reversed(self._near), least_rows, None)
        if least_rows == 1 or len(self._near) > NEAR_ROWS:
            starts = chain(starts, reversed(self._sections), [self._start])
        if any(start[place] == before and all(start[p] == b for p, b in rest) for start in starts):
            return True
        # Gross profit is one total less another, where costs are written as positive.
        return least_rows == 1 and any(
            all(figure == combine(one[p] or ZERO, other[p] or ZERO) for p, figure in given)
            for one, other in permutations([*self._totals, self._start], 2)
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
                line, is_total = chunk.lines[start], False
                if suspect := chunk.suspects.get(line):
                    totals = self._values.as_total(
                        [[column[start] for column in view] for view in views]
                    )
                    keys = {"", periods[start] if periods else ""}
                    is_total = start not in unreadable and any(
                        each.explains(total, least_rows=1 + suspect.is_data_otherwise)
                        for key in keys
                        for each, total in zip(sums[key], totals, strict=True)
                    )
                    if is_total:
                        yield line, "adds up"
                    else:
                        yield line, "cannot be checked" if first_bad <= line else "does not add up"
                    if is_total or not suspect.is_data_otherwise:
                        for key in keys:
                            for each, total in zip(sums[key], totals, strict=True):
                                each.begin_section(total)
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
