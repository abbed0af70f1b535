"""xlsx, with numbers and dates as such and all else as text."""

import contextlib
import re
import tempfile
from datetime import datetime
from decimal import Decimal
from typing import IO, Any

import xlsxwriter

from batchwork.errors import BatchworkError
from batchwork.files.write.query import MOMENTS, NUMBERS, Column, Query

MOST_ROWS = 1_048_576
LONGEST_CELL = 32_767
WIDEST_COLUMN = 60
# A spreadsheet keeps 15 digits. Above this, the ones that it drops could be cents or part of an id.
EXACT_BELOW = 10**13
FIRST_DAY = datetime(1900, 3, 1)
# A later moment is rounded, when it is stored or shown, to a day that a spreadsheet does not have.
LAST_MOMENT = datetime(9999, 12, 31, 23, 59, 59)


def write_xlsx(query: Query, file: IO[bytes], title: str, *, header: bool = True) -> None:
    with tempfile.TemporaryDirectory() as folder, query.rows() as rows:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(file, options)
        sheet = book.add_worksheet(re.sub(r"[][:*?/\\']", " ", title)[:31].strip() or None)
        styles = [book.add_format({"num_format": _format_of(column)}) for column in query.columns]
        widths = [len(column.name) for column in query.columns]
        if header:
            heading = book.add_format({"bold": True, "bottom": 1, "bg_color": "#EEF1F5"})
            for place, column in enumerate(query.columns):
                _write_text(sheet, 0, place, column.name, heading)
        for number, row in enumerate(rows, int(header)):
            if number == MOST_ROWS:
                raise BatchworkError(f"a sheet holds at most {MOST_ROWS:,} rows: use csv")
            for place, (column, text) in enumerate(zip(query.columns, row, strict=True)):
                if text is None:
                    continue
                if len(text) > LONGEST_CELL:
                    raise BatchworkError(
                        f'column "{column.name}" of row {number + 1} is longer than the'
                        f" {LONGEST_CELL:,} characters that a cell holds: use csv"
                    )
                widths[place] = max(widths[place], len(text))
                if (value := _typed(column, text)) is None:
                    _write_text(sheet, number, place, text, None)
                else:
                    sheet.write(number, place, value, styles[place])
        for place, width in enumerate(widths):
            sheet.set_column(place, place, min(width * 1.2 + 4, WIDEST_COLUMN))
        if header:
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, query.count, len(widths) - 1)
        book.close()


def _format_of(column: Column) -> str:
    if column.type in MOMENTS:
        return "yyyy-mm-dd hh:mm:ss"
    if column.type == "date":
        return "yyyy-mm-dd"
    if column.places:
        return "#,##0." + "0" * column.places
    return "0" if column.type.startswith("int") else "General"


def _typed(column: Column, text: str) -> Decimal | datetime | bool | None:
    """None if only text keeps the value as it is."""
    if column.type in NUMBERS:
        number = Decimal(text)
        if number.is_finite() and (
            abs(number) < EXACT_BELOW or Decimal(f"{float(number):.15g}") == number
        ):
            return number
    elif column.type == "date" or column.type in MOMENTS:
        with contextlib.suppress(ValueError):  # infinity, or BC
            moment = datetime.fromisoformat(text).replace(tzinfo=None)
            if FIRST_DAY <= moment <= LAST_MOMENT:
                return moment
    elif column.type == "bool":
        return text == "t"
    return None


def _write_text(sheet: Any, row: int, place: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own XML
        sheet.write_rich_string(row, place, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, place, text, style)
