"""Numbers and dates that are not written plainly. The database reads them in both conventions."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from batchwork.database import Connection

LONGEST = 100
CURRENCY = re.compile(r"(?<![\d.,])[$€£¥₹]|[$€£¥₹](?![\s.,]*\d)")
TYPOGRAPHY = str.maketrans(
    "\u2212\u2013\u2019\u202f\u2009" + "".join(map(chr, range(0xFF08, 0xFF1A))),
    "--'  " + "".join(map(chr, range(0x28, 0x3A))),
)

# A cell's value in each of the two conventions, or None where it makes no sense.
Readings = tuple[str | None, str | None]


@dataclass
class Spelling:
    noun: str
    function: str
    setting: str
    conventions: tuple[str, str]
    chosen: str | None
    dash_is_zero: bool = False

    @classmethod
    def of_numbers(cls, decimal_mark: str | None, *, dash_is_zero: bool) -> "Spelling":
        return cls("number", "read_amount", "decimal_mark", (".", ","), decimal_mark, dash_is_zero)

    @classmethod
    def of_dates(cls, date_order: str | None) -> "Spelling":
        return cls("date", "read_date", "date_order", ("dmy", "mdy"), date_order)

    def read(self, db: Connection, cells: Iterable[str]) -> dict[str, Readings]:
        readings: dict[str, Readings] = dict.fromkeys(cells, (None, None))
        plain = {cell: self._plain(cell) for cell in readings if len(cell) <= LONGEST}
        plain = {cell: text for cell, text in plain.items() if text.isascii()}
        if plain:
            first, second = (None if self.chosen not in (None, c) else c for c in self.conventions)
            query = f"""
                select batchwork_private.{self.function}(cell, %s)::text,
                       batchwork_private.{self.function}(cell, %s)::text
                from unnest(%b::text[]) cell"""
            rows = db.execute(query, [first, second, list(plain.values())]).fetchall()
            readings.update(zip(plain, rows, strict=True))
        return readings

    def _plain(self, cell: str) -> str:
        if self.noun == "number":
            cell = CURRENCY.sub("", cell, count=1).strip()
        cell = cell.translate(TYPOGRAPHY)
        return "0" if self.dash_is_zero and cell == "-" else cell

    def shown_by(self, readings: Iterable[Readings]) -> list[str]:
        """The conventions that some cell needs in order to make sense, commonest first."""
        needs = (self.conventions[a is None] for a, b in readings if (a is None) != (b is None))
        return [convention for convention, _ in Counter(needs).most_common()]

    def pick(self, readings: Readings) -> str | None:
        if self.chosen:
            return readings[self.conventions.index(self.chosen)]
        return readings[0] or readings[1]


def is_ambiguous(readings: Readings) -> bool:
    return None not in readings and readings[0] != readings[1]
