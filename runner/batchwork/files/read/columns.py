"""What a file's columns are to become, and which cells COPY can take as they stand."""

import re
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
    rounds_to: int | None = None  # the decimals to which the table rounds what it is given
    convert: Callable[[str], str] | None = None
    is_amount: bool = False  # whether a row of totals would have a figure here


def plain_value(column: Column, decimal_mark: str | None) -> str:
    """A pattern for the numbers or dates that PostgreSQL reads just as their writer meant."""
    if column.kind == "date":
        return r"[0-9]{4}-[0-9][0-9]-[0-9][0-9](?:[ T][0-9][0-9:.+Z-]*+)?+"
    if decimal_mark == "," or column.scale == 0:
        return "-?[0-9]++"
    decimals = "[0-9]++" if column.scale is None else f"[0-9]{{1,{column.scale}}}+"
    if decimal_mark is None and (column.scale is None or column.scale >= 3):
        # 1.234 may be a thousand and more; 0.234 and 1234.567 may not.
        doubt = r"(?![0-9]{3}(?![0-9]))|(?<=[0-9]{4}\.)|(?<=(?<![0-9])0\.)"
        decimals = f"(?:{doubt}){decimals}"
    return rf"-?[0-9]++(?:\.{decimals})?+"


def plain_rows(columns: list[Column], delimiter: str, decimal_mark: str | None) -> re.Pattern[str]:
    """A pattern for lines that need no work: one record each, no padding, only plain values."""
    mark = re.escape(delimiter)
    cells = []
    for column in columns:
        if column.kind == "text":
            bare = rf'[^{mark}"\s\0][^{mark}"\n\0]*+(?<!\s)'
            quoted = r'(?!\s)(?:[^"\n\0]++|"")*+(?<!\s)'
        else:
            bare = plain_value(column, decimal_mark)
            quoted = f"(?:{bare})?+"
        cells.append(f'(?>{bare}|"{quoted}"|)')
    # Neither an empty row nor COPY's own end mark, \.
    return re.compile(rf'(?:(?![{mark}"\\.]*+\n){mark.join(cells)}\n)*+')
