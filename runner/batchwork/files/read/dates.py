"""Dates as people write them. The database reads them, as it does periods."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date

from batchwork.database import Connection
from batchwork.files.read.columns import Column
from batchwork.files.read.grid import BadFileError, Format, Number
from batchwork.files.read.numbers import LONGEST, TYPOGRAPHY
from batchwork.files.read.spelling import Readings, Spelling

PLAIN_DATE = r"(?!0000)[0-9]{4}-[0-9][0-9]-[0-9][0-9](?:[ T][0-9][0-9:.+Z-]*+)?+"
IS_PLAIN = re.compile(PLAIN_DATE).fullmatch
NO_DATE = re.compile(r"0[0./ :-]{5,}")
SHORT_DATE = re.compile(r"([0-9]{2})[-/. ]([0-9]{1,2})[-/. ]([0-9]{2})(?![0-9])")
SHORT_ISO_DATE = re.compile(r"[0-9]{2}-(0[1-9]|1[0-2])-([012][0-9]|3[01])(?![0-9])")
MOST_REMEMBERED = 50_000


class Dates(Spelling):
    """`db` is used while COPY is running, so it is not the connection that the rows go to."""

    noun, setting, conventions = "date", "date_order", ("dmy", "mdy")

    def __init__(
        self, db: Connection, form: Format, first_cells: Callable[[], Iterable[Iterable[str]]]
    ) -> None:
        super().__init__(form.date_order, first_cells)
        self._db = db
        self._is_stated = bool(form.date_order)
        self._values: dict[str, str] = {}
        # Of the dates with two-digit years: the earliest and the latest, as read and with the year first.
        self._as_read: list[date] = []
        self._year_first: list[date] | None = None if self._is_stated else []
        self._first_short: tuple[str, int] | None = None

    def readings(self, cells: Iterable[str]) -> dict[str, Readings]:
        readings: dict[str, Readings] = dict.fromkeys(cells, (None, None))
        texts = {cell: cell.translate(TYPOGRAPHY) for cell in readings if len(cell) <= LONGEST}
        if texts:
            query = """select batchwork_private.read_date(cell, %s), batchwork_private.read_date(cell, %s)
                from unnest(%b::text[]) cell"""
            orders = [self.chosen, None] if self.chosen else self.conventions
            rows = self._db.execute(query, [*orders, list(texts.values())]).fetchall()
            readings.update(zip(texts, rows, strict=True))
        return readings

    def read(
        self, column: Column, lines: Sequence[int], cells: Sequence[str]
    ) -> tuple[Sequence[str], dict[int, str]]:
        """The values, and by index why some cells have none."""
        if len(self._values) > MOST_REMEMBERED:
            self._values.clear()
        values = self._values
        problems: dict[str, str] = {}
        new = dict(zip(reversed(cells), reversed(lines), strict=True))
        odd = {}
        for cell in new.keys() - values.keys():
            if not cell or IS_PLAIN(cell) or NO_DATE.fullmatch(cell):
                values[cell] = cell if IS_PLAIN(cell) else ""
            elif type(cell) is Number and len(cell) != len("20040131"):
                problems[cell] = str(self.unreadable())
            elif not self._is_stated and SHORT_ISO_DATE.match(cell):
                problems[cell] = "may start with its year: write it in full, or set date_order"
            else:
                odd[cell] = new[cell]
        if not self.chosen:
            self.choose(odd)
        for cell, (value, _) in self.readings(sorted(odd, key=odd.__getitem__)).items():
            if value is None:
                problems[cell] = str(self.unreadable())
            else:
                values[cell] = value
                self._note_span(cell, value, odd[cell])
        if not problems:
            return list(map(values.__getitem__, cells)), {}
        by_index = {index: problems[cell] for index, cell in enumerate(cells) if cell in problems}
        return [values.get(cell, "") for cell in cells], by_index

    def finish(self) -> None:
        """27/01/15 and 27/01/31 are more likely sixteen days apart than sixteen years."""
        if self._year_first and self._first_short:
            as_read, year_first = (days[1] - days[0] for days in (self._as_read, self._year_first))
            if as_read.days >= 365 and as_read > 10 * year_first:
                cell, line = self._first_short
                raise BadFileError(
                    f'"{cell}" may start with its year: the dates then span {year_first.days} days,'
                    f' and otherwise {as_read.days}. Set date_order to "ymd" or "{self.chosen or "dmy"}"',
                    line,
                )

    def _note_span(self, cell: str, value: str, line: int) -> None:
        if self._year_first is None or not (short := SHORT_DATE.match(cell)):
            return
        self._first_short = self._first_short or (cell, line)
        known, self._year_first = self._year_first, None  # unless it is a date that way too
        with contextlib.suppress(ValueError):
            year, month, day = map(int, short.groups())
            self._as_read = _span([*self._as_read, date.fromisoformat(value[:10])])
            self._year_first = _span([*known, date(2000 + year, month, day)])


def _span(days: list[date]) -> list[date]:
    return [min(days), max(days)]
