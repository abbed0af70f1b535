"""The worksheets of an xlsx file."""

import contextlib
import datetime
import functools
import itertools
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from batchwork.files.read.grid import (
    BadFileError,
    Block,
    Fault,
    IsClean,
    Merged,
    Number,
    Rows,
    rows_of,
)
from batchwork.files.read.lines import tidy
from batchwork.files.read.sheet_xml import Parts

# The shared text, and each sheet that is looked at, is held in memory.
LARGEST_PART = 256 * 1024 * 1024
MOST_CELLS = 20_000_000
UNCALCULATED = Fault("a formula with no saved result (open the workbook and save it again)")


def open_sheets(path: Path, wanted: str | None, cleanup: contextlib.ExitStack) -> list["Sheet"]:
    with _as_bad_file():
        archive = cleanup.enter_context(zipfile.ZipFile(path))
        for part in archive.infolist():
            if part.file_size > LARGEST_PART * (8 if "worksheets/" in part.filename else 1):
                raise BadFileError("the workbook holds too much text: save it as CSV")
        parts = Parts(archive)
        # From a stream, so that the file's extension does not matter.
        stream = cleanup.enter_context(path.open("rb"))
        book = CalamineWorkbook.from_filelike(stream)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [Sheet(book, parts, s.name) for s in sheets if s.visible == SheetVisibleEnum.Visible]
    for sheet in sheets:
        if sheet.name.strip().casefold() == wanted.strip().casefold():
            return [Sheet(book, parts, sheet.name)]
    raise BadFileError(f'the workbook has no sheet "{wanted}"')


class Sheet:
    delimiter = None

    def __init__(self, book: CalamineWorkbook, parts: Parts, name: str) -> None:
        self.name = name
        self._uncalculated = defaultdict(list)
        with _as_bad_file():
            if parts.count_cells(name) > MOST_CELLS:
                raise BadFileError(
                    f'sheet "{name}" spans over {MOST_CELLS:,} cells: save it as CSV'
                )
            self._sheet: CalamineSheet = book.get_sheet_by_name(name, load_merged_cells=True)
            for line, index in parts.uncalculated(name):
                self._uncalculated[line].append(index)
        self._formats = functools.cache(functools.partial(parts.code_formats, name))
        self._amount_formats = functools.cache(functools.partial(parts.amount_formats, name))
        # By its first line: the column and the last line of each range that is merged downwards.
        self._merges = defaultdict(list)
        for (top, index), (bottom, _) in self._sheet.merged_cell_ranges:
            self._merges[top + 1].append((index, bottom + 1))

    def chunks(self, start: int, size: int, is_clean: IsClean | None) -> Generator[Block | Rows]:
        rows = itertools.islice(self._rows(), start - 1, None)
        while cells := list(itertools.islice(rows, size)):
            yield Rows(range(start, start + len(cells)), cells, {})
            start += len(cells)

    def last_line(self) -> int:
        numbered = (zip(rows.lines, rows.cells, strict=True) for rows in rows_of(self, 1, 1000))
        return max((line for rows in numbered for line, cells in rows if cells), default=0)

    def as_codes(self, index: int, lines: Sequence[int], cells: Sequence[str]) -> Sequence[str]:
        with _as_bad_file():
            formats = self._formats(index)
        return [
            _as_code(cell, formats.get(self._origin(line, index) if type(cell) is Merged else line))
            if type(cell) is Number or (type(cell) is Merged and cell[0].isdigit())
            else cell
            for line, cell in zip(lines, cells, strict=True)
        ]

    def amount_formats(self, index: int) -> Mapping[int, str]:
        with _as_bad_file():
            return self._amount_formats(index)

    def _origin(self, line: int, index: int) -> int:
        while not any(index == merged for merged, _ in self._merges.get(line, ())):
            line -= 1
        return line

    def _rows(self) -> Iterator[list[str]]:
        margin = [""] * (self._sheet.start or (0, 0))[1]
        # A formula without a result may lie beyond the last value.
        beyond: list[list[Any]] = [[]] * (
            max(self._uncalculated, default=0) - 1 - (self._sheet.end or (-1,))[0]
        )
        values: Iterator[list[Any]] = itertools.chain(
            self._sheet.iter_rows(preserve_errors=True), beyond
        )
        merged: list[tuple[int, int, str]] = []
        for line, row in enumerate(values, 1):
            cells = margin + [_text(value) for value in row]
            for index in self._uncalculated.get(line, ()):
                cells += [""] * (index + 1 - len(cells))
                cells[index] = UNCALCULATED
            if merged and any(cells):
                merged = [entry for entry in merged if entry[1] >= line]
                for index, _, value in merged:
                    cells[index] = value
            for index, last in self._merges.get(line, ()):
                if any(cells[index : index + 1]):
                    top = cells[index]
                    merged.append((index, last, top if type(top) is Fault else Merged(top)))
            while cells and not cells[-1]:
                cells.pop()
            yield cells


def _text(value: Any) -> str:
    if type(value) is str:
        return tidy(value).strip()
    if type(value) is float:
        text = repr(value)
        return Number(f"{Decimal(text):f}" if "e" in text else text.removesuffix(".0"))
    if isinstance(value, CellError):
        return Fault(f"the error {value.value}")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return Number(value) if isinstance(value, int) else str(value)


def _as_code(cell: str, number_format: str | None) -> str:
    if type(cell) is Number and len(cell) > 15 and "." in cell:
        cell = f"{Decimal(f'{float(cell):.15g}'):f}"  # a spreadsheet shows 15 digits
    if not number_format:
        return cell
    zeros, _, places = number_format.partition(".")
    whole, _, decimals = cell.partition(".")
    decimals = decimals.ljust(len(places), "0")
    return whole.zfill(len(zeros)) + (decimals and f".{decimals}")


@contextlib.contextmanager
def _as_bad_file() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, CalamineError, SyntaxError, LookupError, ValueError) as error:
        raise BadFileError(f"the file is not a sound xlsx workbook: {error}") from error
    except (zlib.error, EOFError) as error:
        raise BadFileError(f"the workbook is damaged: {error}") from error
