"""What text files and worksheets have in common: numbered rows of cells."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from batchwork.errors import BatchworkError

BAD_FILE = "BW008"


class BadFileError(BatchworkError):
    """The file as a whole cannot be read."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {reason}" if line else reason)
        self.line = line


@dataclass(frozen=True)
class Format:
    """What a process or a data rule says about its files. None leaves it to the file."""

    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    header: bool | None = None
    decimal_mark: str | None = None
    date_order: str | None = None
    total_rows: str = "refuse"
    ignore_columns: Sequence[str] = ()

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> "Format":
        """The settings in `layers`, of which later ones win."""
        names = {field.name for field in fields(cls)}
        pairs = (pair for layer in layers for pair in layer.items())
        return cls(**{key: value for key, value in pairs if key in names and value is not None})


class Number(str):
    """A worksheet's number. Unlike typed text, it needs no decimal mark to be understood."""

    number_format = ""

    def as_code(self) -> str:
        """With the zeros that its format shows: account 0010, not 10, and 1.10, not 1.1."""
        if not (zeros := re.fullmatch(r"(0+)(?:\.(0+))?", self.number_format)):
            return self
        whole, _, decimals = self.partition(".")
        decimals = decimals.ljust(len(zeros[2] or ""), "0")
        return whole.zfill(len(zeros[1])) + (decimals and f".{decimals}")


class Fault(str):
    """A cell that holds no value. Its text says what it holds instead."""


class Row(NamedTuple):
    """A row that is not empty, with its cells trimmed."""

    line: int
    cells: list[str]
    problem: str | None = None


class Block(NamedTuple):
    """Rows that are ready for COPY, as CSV, and the line on which each starts in the file."""

    lines: Sequence[int]
    text: str
    # Where a row holds a line break, `text` cannot simply be split again.
    records: list[str] | None = None

    def split(self) -> list[str]:
        return self.records or [f"{record}\n" for record in self.text.split("\n")[:-1]]

    def parts(self, suspect: int | None) -> Iterator["Block"]:
        """Its halves, with the row at index `suspect` on its own."""
        records = self.split()
        cuts = {0, len(records) // 2, len(records)}
        if suspect is not None and 0 <= suspect < len(records):
            cuts |= {suspect, suspect + 1}
        for start, end in pairwise(sorted(cuts)):
            yield Block(self.lines[start:end], "".join(records[start:end]), records[start:end])


class Reject(NamedTuple):
    line: int | None
    item: dict[str, Any]
    sqlstate: str
    message: str


class Grid(Protocol):
    """One way to see a file as a table: a worksheet, or text split at one delimiter."""

    @property
    def delimiter(self) -> str | None:
        """None for a worksheet."""

    def rows(self, start: int = 1) -> Generator[Row]: ...

    def chunks(self, start: int, is_clean: Callable[[str], bool]) -> Generator[Block | list[Row]]:
        """The rows from line `start` on. Text that `is_clean` is handed over unparsed."""
