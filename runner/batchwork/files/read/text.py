"""Delimited text, read in blocks of whole lines."""

import codecs
import contextlib
import csv
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TextIO

from batchwork.errors import BatchworkError
from batchwork.files.read.grid import BadFileError, Block, Fault, Row

# In order of trust: a comma is also found inside numbers.
DELIMITERS = "\t;|,"
BLOCK_SIZE = 64 * 1024
LONGEST_LINE = 16 * 1024 * 1024
UNDECODED = re.compile("[\udc80-\udcff]")

csv.field_size_limit(LONGEST_LINE)


def tidy(text: str) -> str:
    """One spelling for text that looks the same: composed accents, ordinary spaces."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "")


class Text:
    def __init__(self, path: Path, head: bytes, encoding: str | None, delimiter: str) -> None:
        self.delimiter = delimiter
        self._path = path
        self._encoding = encoding or "utf-8"
        if head.startswith(codecs.BOM_UTF8):
            self._encoding = "utf-8"
        elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not encoding:
            self._encoding = "utf-16"
        self._padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|$)')

    def rows(self, start: int = 1) -> Generator[Row]:
        with self._open(start) as source:
            while source.waiting or source.wait(source.read(1024)):
                if row := self._parse(source):
                    yield row

    def chunks(self, start: int, is_clean: Callable[[str], bool]) -> Generator[Block | list[Row]]:
        with self._open(start) as source:
            while text := source.read(BLOCK_SIZE):
                if is_clean(text):
                    yield Block(range(source.line, source.lines_read + 1), text)
                    source.line = source.lines_read + 1
                    continue
                source.wait(text)
                rows = []
                while source.waiting:
                    if row := self._parse(source):
                        rows.append(row)
                yield rows

    @contextlib.contextmanager
    def _open(self, start: int) -> Iterator["_Lines"]:
        try:
            stream = self._path.open(encoding=self._encoding, errors="surrogateescape")
        except LookupError as error:
            raise BatchworkError(f"there is no encoding named {self._encoding!r}") from error
        with stream:
            source = _Lines(stream, self._encoding)
            for _ in range(start - 1):
                source.read(0)
            source.line = start
            yield source

    def _parse(self, source: "_Lines") -> Row | None:
        """The next record, unless it is empty."""
        line, text = source.line, source.waiting.popleft()
        source.line += 1
        cells = self._parse_quoted(text, source) if '"' in text else text.split(self.delimiter)
        if cells is None:
            problem = "a quoted value is not closed, or has more text after its closing quote"
            return Row(line, [text.replace("\0", "")], problem)
        cells = [
            Fault("text with a NUL character") if "\0" in cell else cell.strip() for cell in cells
        ]
        return Row(line, cells) if any(cells) else None

    def _parse_quoted(self, first: str, source: "_Lines") -> list[str] | None:
        taken: list[str] = []

        def lines(text: str) -> Iterator[str]:
            yield f"{text}\n"
            while source.waiting or source.wait(source.read(0)):
                taken.append(source.waiting.popleft())
                yield f"{taken[-1]}\n"

        # Strict, because a stray quote would otherwise swallow the rows below it.
        for unpadded in (False, True):
            text = self._padding.sub("", first) if unpadded else first
            reader = csv.reader(
                lines(text), delimiter=self.delimiter, skipinitialspace=True, strict=True
            )
            try:
                cells = next(reader)
            except csv.Error:
                source.waiting.extendleft(reversed(taken))
                taken.clear()
            else:
                source.line += len(taken)
                return cells
        return None


class _Lines:
    """A stream's lines, numbered. Those in `waiting` are read but not yet parsed."""

    def __init__(self, stream: TextIO, encoding: str) -> None:
        self._stream = stream
        self._encoding = encoding
        self.waiting: deque[str] = deque()
        self.line = 1
        self.lines_read = 0

    def read(self, size: int) -> str:
        """About `size` characters, up to the end of a line."""
        try:
            text = self._stream.read(size) + self._stream.readline(LONGEST_LINE)
        except UnicodeError as error:
            raise self._wrong_encoding(None) from error
        if not text.isascii() and (found := UNDECODED.search(text)):
            raise self._wrong_encoding(self.lines_read + text.count("\n", 0, found.start()) + 1)
        if self.lines_read == 0 and "\0" in text[:2]:
            raise self._wrong_encoding(1)
        if text and not text.endswith("\n"):
            if self._stream.read(1):
                line = self.lines_read + text.count("\n") + 1
                raise BadFileError(f"it is longer than {LONGEST_LINE:,} characters", line)
            text = text.removesuffix("\x1a") + "\n"  # DOS ends a file with Ctrl-Z
        self.lines_read += text.count("\n")
        return tidy(text)

    def wait(self, text: str) -> bool:
        self.waiting.extend(text.split("\n")[:-1])
        return bool(text)

    def _wrong_encoding(self, line: int | None) -> BadFileError:
        return BadFileError(
            f"the file is not {self._encoding.upper()} text: save it as UTF-8,"
            " or set encoding (for example to windows-1252)",
            line,
        )
