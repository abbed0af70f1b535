"""What a file's columns are to become."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


class BadCellError(ValueError):
    """Its text completes a sentence that starts with the cell."""


@dataclass(frozen=True)
class Column:
    label: str  # what messages call it
    name: str  # where COPY puts it
    kind: Literal["text", "number", "float", "date"] = "text"
    scale: int | None = None  # the most decimals that it can keep
    convert: Callable[[str], str] | None = None
    is_required: bool = False
    is_own: bool = False  # the table makes up its values, as with an id
    is_amount: bool = False  # a row of totals would have a figure here


@dataclass
class Source:
    """The cells that fill a column, by their indexes in a row."""

    column: Column
    index: int
    credit: int | None = None  # is subtracted
    sign: int | None = None  # says debit or credit
    balance: int | None = None  # must equal the result

    @property
    def figures(self) -> list[int]:
        return [index for index in (self.index, self.credit, self.balance) if index is not None]
