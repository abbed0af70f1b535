"""What text files and worksheets have in common: numbered rows of cells."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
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
    fixed_width: Sequence[int] = ()
    sheet: str | None = None
    header: bool | None = None
    header_line: int | None = None
    footer_lines: int = 0
    skip_rows: Sequence[str] = ()
    columns: Mapping[str, str | int] = field(default_factory=dict)
    ignore_columns: Sequence[str] = ()
    decimal_mark: str | None = None
    date_order: str | None = None
    total_rows: str | None = None
    round: bool = False
    must_balance: bool = False

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> "Format":
        """The settings in `layers`, of which later ones win."""
        names = {field.name for field in fields(cls)}
        pairs = (pair for layer in layers for pair in layer.items())
        return cls(**{key: value for key, value in pairs if key in names and value is not None})


class Number(str):
    """A worksheet's number. Unlike typed text, it needs no decimal mark to be understood."""

    __slots__ = ()


class Fault(str):
    """A cell that holds no value. Its text says what it holds instead."""

    __slots__ = ()


class Merged(str):
    """The value of the cell above, which this one is merged with."""

    __slots__ = ()


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Rows(NamedTuple):
    """Neighbouring rows, with their cells trimmed. Some may be empty."""

    lines: Sequence[int]
    cells: list[list[str]]
    problems: dict[int, str]  # by line: why it could not be split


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


class Skip(NamedTuple):
    """A row that is passed over, for skipped_rows."""

    line: int
    reason: str
    text: str
    warns: bool = False


IsClean = Callable[[Block], bool]


class Grid(Protocol):
    """One way to see a file as a table: a worksheet, or text that is split in one way."""

    name: str  # a worksheet's, else empty

    @property
    def delimiter(self) -> str | None:
        """None where a row may simply end early: in a worksheet, or with fixed widths."""

    def chunks(self, start: int, size: int, is_clean: IsClean | None) -> Generator[Block | Rows]:
        """The rows from line `start` on, about `size` at a time. Text that `is_clean` stays unparsed."""

    def last_line(self) -> int:
        """The last that is not empty."""

    def as_codes(self, index: int, lines: Sequence[int], cells: Sequence[str]) -> Sequence[str]:
        """A column's cells, with numbers as their formats show them: account 0010, not 10."""

    def amount_formats(self, index: int) -> Mapping[int, str]:
        """By line, a column's number formats that add a side or a currency."""


def rows_of(grid: Grid, start: int, size: int) -> Generator[Rows]:
    return (rows for rows in grid.chunks(start, size, None) if isinstance(rows, Rows))


def text_of(grid: Grid, cells: Sequence[str]) -> str:
    return (grid.delimiter or ",").join(cells)
