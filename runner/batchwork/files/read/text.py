"""Text files, split at a delimiter or at fixed widths."""

import contextlib
import csv
import itertools
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from batchwork.files.read.grid import Block, Fault, IsClean, Rows
from batchwork.files.read.lines import LINE, LONGEST_LINE, Lines, open_lines, tidy, with_newlines

# In order of trust: a comma is also found inside numbers.
DELIMITERS = "\t;|,"
CHARACTERS_IN_A_ROW = 64
# Text, a gap, and the start of a figure that goes on in the next cell.
# What a figure that is too long for its column leaves after the text before it.
OVERFLOW, DECIMALS = re.compile(r"\S +-?\d+$"), re.compile(r"[.,]\d\d\D*$")
CUT_FIGURE = re.compile(r"\S\s{2,}[-(]?[\d,.]*(?<!\s)$")

csv.field_size_limit(LONGEST_LINE)


def _trimmed(cells: list[str]) -> list[str]:
    return [Fault("text with a NUL character") if "\0" in cell else cell.strip() for cell in cells]


class Text(ABC):
    name = ""
    delimiter: str | None = None

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path = path
        self._encoding = encoding

    def chunks(self, start: int, size: int, is_clean: IsClean | None) -> Generator[Block | Rows]:
        with open_lines(self._path, self._encoding, start) as source:
            while True:
                first = source.count + 1
                if not (text := source.read(size * CHARACTERS_IN_A_ROW)):
                    return
                block = Block(range(first, source.count + 1), with_newlines(tidy(text)))
                if is_clean and is_clean(block):
                    yield block
                    continue
                yield self._split(block, text, source)

    def last_line(self) -> int:
        last = 0
        with open_lines(self._path, self._encoding, 1) as source:
            while True:
                before = source.count
                if not (text := source.read(2**20)):
                    return last
                if filled := with_newlines(text).rstrip(f' \t\n"{self.delimiter or ""}'):
                    last = before + filled.count("\n") + 1

    def as_codes(self, index: int, lines: Sequence[int], cells: Sequence[str]) -> Sequence[str]:
        return cells

    def amount_formats(self, index: int) -> dict[int, str]:
        return {}

    @abstractmethod
    def _split(self, block: Block, as_read: str, source: Lines) -> Rows:
        """It may read on from `source`, to the end of the last row."""


class FixedWidth(Text):
    def __init__(self, path: Path, encoding: str | None, widths: Sequence[int]) -> None:
        super().__init__(path, encoding)
        self._cuts = [0, *itertools.accumulate(widths)]

    def _split(self, block: Block, as_read: str, source: Lines) -> Rows:
        rows = Rows(block.lines, [], {})
        for line, text in zip(block.lines, block.text.split("\n"), strict=False):
            cells = [text[start:end] for start, end in itertools.pairwise(self._cuts)]
            if rest := text[self._cuts[-1] :].strip():
                rows.problems[line] = f'"{rest}" is past the last column: check fixed_width'
            for left, right in itertools.pairwise(cells):
                is_cut = CUT_FIGURE.search(left) or (
                    OVERFLOW.search(left) and DECIMALS.search(right)
                )
                if is_cut and right and right[0] in "0123456789,.":
                    rows.problems[line] = "a column ends inside a figure: check fixed_width"
            rows.cells.append(_trimmed(cells))
        return rows


class Delimited(Text):
    delimiter: str

    def __init__(self, path: Path, encoding: str | None, delimiter: str) -> None:
        super().__init__(path, encoding)
        self.delimiter = delimiter
        self._padding = re.compile(rf'(?<=") +(?={re.escape(delimiter)}|[\r\n])')

    def _split(self, block: Block, as_read: str, source: Lines) -> Rows:
        texts, records = block.text.split("\n")[:-1], []
        if '"' not in block.text:
            records = [text.split(self.delimiter) for text in texts]
        else:
            with contextlib.suppress(csv.Error):
                records = list(self._reader(iter(texts)))
        if len(records) != len(texts) or "\0" in block.text:
            return self._split_one_by_one(block.lines[0], deque(LINE.findall(as_read)), source)
        strip = str.strip
        return Rows(block.lines, [list(map(strip, record)) for record in records], {})

    def _reader(self, texts: Iterator[str]) -> Iterator[list[str]]:
        # Strict, because a stray quote would otherwise swallow the rows below it.
        return csv.reader(
            texts, delimiter=self.delimiter, skipinitialspace=self.delimiter != " ", strict=True
        )

    def _split_one_by_one(self, line: int, waiting: deque[str], source: Lines) -> Rows:
        """For values with line breaks, and stray quotes."""
        lines, rows, problems = [], [], {}
        while waiting:
            text = tidy(waiting.popleft())
            cells, more_lines = self._record(text, waiting, source)
            if cells is None:
                cells = [text]
                problems[line] = (
                    "a quoted value is not closed, or has more text after its closing quote"
                )
            lines.append(line)
            rows.append(_trimmed(cells))
            line += 1 + more_lines
        return Rows(lines, rows, problems)

    def _record(
        self, first: str, waiting: deque[str], source: Lines
    ) -> tuple[list[str] | None, int]:
        taken: list[str] = []

        def texts(text: str) -> Iterator[str]:
            yield text
            while text := waiting.popleft() if waiting else source.read(0):
                taken.append(text)
                yield tidy(text)

        for text in first, self._padding.sub("", first):
            try:
                return next(self._reader(texts(text))), len(taken)
            except csv.Error:
                waiting.extendleft(reversed(taken))
                taken.clear()
        return None, 0
