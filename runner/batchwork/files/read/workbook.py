"""The worksheets of an xlsx file, read row by row."""

import contextlib
import datetime
import itertools
import warnings
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import openpyxl  # type: ignore[import-untyped]

from batchwork.files.read.grid import BadFileError, Block, Fault, Number, Row
from batchwork.files.read.text import tidy

CHUNK_ROWS = 1000
# Every part but the sheets is held in memory.
LARGEST_PART = 256 * 1024 * 1024

# They are about styles and extensions, which are not read.
warnings.filterwarnings("ignore", module="openpyxl")


class Workbook:
    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        self._path = path
        self._cleanup = cleanup
        with _as_bad_file(), zipfile.ZipFile(path) as archive:
            for part in archive.infolist():
                if part.file_size > LARGEST_PART and "worksheets/" not in part.filename:
                    raise BadFileError("the workbook holds over 256 MB of text: save it as CSV")
            self.formulas = self._load(data_only=False)

    @cached_property
    def results(self) -> Any:
        """The same workbook, with each formula's saved result in its place."""
        return self._load(data_only=True)

    def sheets(self, wanted: str | None) -> list["Sheet"]:
        sheets = self.formulas.worksheets
        if wanted is None:
            return [Sheet(self, s.title) for s in sheets if s.sheet_state == "visible"]
        for sheet in sheets:
            if sheet.title.strip().casefold() == wanted.strip().casefold():
                return [Sheet(self, sheet.title)]
        raise BadFileError(f'the workbook has no sheet "{wanted}"')

    def _load(self, *, data_only: bool) -> Any:
        stream = self._cleanup.enter_context(self._path.open("rb"))
        return openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False)


class Sheet:
    delimiter = None

    def __init__(self, workbook: Workbook, title: str) -> None:
        self._workbook = workbook
        self.title = title

    def rows(self, start: int = 1) -> Generator[Row]:
        # Read as results alone, a formula that was never calculated would pass for an empty cell.
        results = None
        with _as_bad_file():
            for line, cells in enumerate(self._cells(self._workbook.formulas, start), start):
                if results is None and any(cell.data_type == "f" for cell in cells):
                    results = self._cells(self._workbook.results, line)
                pairs = zip(cells, next(results) if results else cells, strict=True)
                texts = [_text(result, cell.data_type == "f") for cell, result in pairs]
                while texts and not texts[-1]:
                    texts.pop()
                if texts:
                    yield Row(line, texts)

    def chunks(self, start: int, is_clean: Callable[[str], bool]) -> Generator[Block | list[Row]]:
        rows = self.rows(start)
        while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
            yield chunk

    def _cells(self, book: Any, start: int) -> Iterator[Any]:
        sheet = book[self.title]
        sheet.reset_dimensions()  # some programs state a size that leaves rows out
        yield from sheet.iter_rows(min_row=start)


def _text(cell: Any, is_formula: bool) -> str:
    value = cell.value
    if value is None:
        if is_formula and cell.data_type == "n":
            return Fault("a formula with no saved result (open the workbook and save it again)")
        return ""
    if cell.data_type == "e":
        return Fault(f"the error {value}")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # A spreadsheet keeps 15 digits. Any more are the noise of binary fractions.
        text = str(value) if isinstance(value, int) else f"{Decimal(f'{value:.15g}'):f}"
        number = Number(text)
        number.number_format = cell.number_format
        return number
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return tidy(str(value)).strip()


@contextlib.contextmanager
def _as_bad_file() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, SyntaxError, LookupError, ValueError, TypeError, OSError) as error:
        raise BadFileError(f"the file is not a sound xlsx workbook: {error}") from error
    except (zlib.error, EOFError) as error:
        raise BadFileError(f"the workbook is damaged: {error}") from error
