"""A text file's lines, decoded and numbered."""

import codecs
import contextlib
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from batchwork.errors import BatchworkError
from batchwork.files.read.grid import BadFileError

LONGEST_LINE = 16 * 1024 * 1024
UNDECODED = re.compile("[\udc80-\udcff]")
LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)")


def tidy(text: str) -> str:
    """One spelling for text that looks the same: composed accents, ordinary spaces."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\ufeff", "")


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class Lines:
    """Line ends stay as they are, since one may be part of a quoted value."""

    def __init__(self, stream: TextIO, encoding: str) -> None:
        self._stream = stream
        self._encoding = encoding
        self.count = 0

    def read(self, size: int) -> str:
        """About `size` characters, up to the end of a line."""
        try:
            text = self._stream.read(size) + self._stream.readline(LONGEST_LINE)
        except UnicodeError as error:
            raise self._wrong_encoding(None) from error
        if not text.isascii() and (found := UNDECODED.search(text)):
            raise self._wrong_encoding(self._line_after(text[: found.start()]))
        if self.count == 0 and "\0" in text[:2]:
            raise self._wrong_encoding(1)
        if text and not text.endswith(("\n", "\r")):
            if self._stream.read(1):
                reason = f"it is longer than {LONGEST_LINE:,} characters"
                raise BadFileError(reason, self._line_after(text))
            text = text.removesuffix("\x1a") + "\n"  # DOS ends a file with Ctrl-Z
        self.count = self._line_after(text) - 1
        return text

    def _line_after(self, text: str) -> int:
        return self.count + with_newlines(text).count("\n") + 1

    def _wrong_encoding(self, line: int | None) -> BadFileError:
        return BadFileError(
            f"the file is not {self._encoding.upper()} text: save it as UTF-8,"
            " or set encoding (for example to windows-1252)",
            line,
        )


@contextlib.contextmanager
def open_lines(path: Path, encoding: str | None, start: int) -> Iterator[Lines]:
    with path.open("rb") as file:
        head = file.read(3)
    if head == codecs.BOM_UTF8:
        encoding = "utf-8-sig"
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = encoding or "utf-16"
    encoding = encoding or "utf-8"
    try:
        stream = path.open(encoding=encoding, errors="surrogateescape", newline="")
    except LookupError as error:
        raise BatchworkError(f"there is no encoding named {encoding!r}") from error
    with stream:
        lines = Lines(stream, encoding.removesuffix("-sig"))
        while lines.count < start - 1 and lines.read(0):
            pass
        yield lines
