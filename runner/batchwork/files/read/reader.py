"""Turning a table's rows into blocks for COPY, rejects, and rows that are passed over."""

import bisect
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import compress

from batchwork.database import Connection
from batchwork.files.read.columns import Column
from batchwork.files.read.dates import PLAIN_DATE
from batchwork.files.read.grid import BadFileError, Block, Format, Reject, Skip, text_of
from batchwork.files.read.layout import Layout
from batchwork.files.read.numbers import plain_number
from batchwork.files.read.sorting import CHUNK_ROWS, Sorted, Sorter
from batchwork.files.read.text import DELIMITERS
from batchwork.files.read.totals import SUMS, Totals
from batchwork.files.read.values import Problems, Values

LINE = Column("line", "line")


class Reader:
    """A ledger's rows also get their `line`, and their unknown cells as other_<index>."""

    def __init__(
        self, db: Connection, layout: Layout, form: Format, on_skip: Callable[[Skip], None]
    ) -> None:
        self._layout = layout
        self._table = layout.table
        self._total_rows = form.total_rows
        self._on_skip = on_skip
        self._sorter = Sorter(layout, form)
        self._values = Values(db, layout, self._sorter, form)
        self._sources = sorted(layout.sources, key=lambda source: source.index)
        self.columns = [source.column for source in self._sources]
        if layout.is_ledger:
            self.columns += [
                Column(name, f"other_{index}") for index, name in layout.unknown.items()
            ]
            self.columns.append(LINE)
        own = self._table.grid.delimiter
        self.delimiter = own if own and own in DELIMITERS else ","
        is_whole = len(self._sources) == len(layout.placed) == self._sorter.width
        self._may_pass_text = own == self.delimiter and is_whole and not layout.is_ledger

    def pieces(self) -> Generator[Block | Reject]:
        """Every row that is not passed over, in the file's order."""
        table = self._table
        for row in table.titles:
            self._on_skip(Skip(row.line, "above the header", text_of(table.grid, row.cells)))
        totals = Totals(self._sorter, self._values)
        start = table.header.line + 1 if table.header and not table.sample else table.sample[0].line
        for chunk in table.grid.chunks(
            start, CHUNK_ROWS, self._is_clean if self._may_pass_text else None
        ):
            if isinstance(chunk, Block):
                yield chunk
            else:
                yield from self._convert(self._without_totals(self._sorter.sort(chunk), totals))
        self._values.finish()

    def _is_clean(self, block: Block) -> bool:
        """Whether COPY can take the lines as they stand: one record each, no padding, plain values."""
        mark, cells = re.escape(self.delimiter), []
        for index, column in enumerate(self.columns):
            if column.kind == "text":
                bare = rf'[^{mark}"\s\0][^{mark}"\n\0]*+(?<!\s)'
                quoted = r'(?!\s)(?:[^"\n\0]++|"")*+(?<!\s)'
            else:
                bare = (
                    PLAIN_DATE
                    if column.kind == "date"
                    else plain_number(column, self._values.numbers.chosen)
                )
                quoted = f"(?:{bare})?+"
            is_needed = index == self._sorter.first_label
            cells.append(f'(?>{bare}|"(?!"){quoted}")' if is_needed else f'(?>{bare}|"{quoted}"|)')
        # Neither an empty row, a ruled line, nor COPY's own end mark, \.
        rows = rf'(?:(?![{mark}"\\.=_-]*+\n){mark.join(cells)}\n)*+'
        return (
            bool(re.fullmatch(rows, block.text))
            and "E+" not in block.text
            and self._sorter.has_only_data(block.text, block.lines[-1])
        )

    def _without_totals(self, chunk: Sorted, totals: Totals) -> Sorted:
        if not chunk.suspects:
            return chunk
        keep = [True] * len(chunk.rows)
        for index, line in enumerate(chunk.lines):
            if line in chunk.suspects and (other := self._as_total(chunk, index, totals)):
                keep[index] = False
                chunk.others.append(other)
        return chunk.only(keep)

    def _as_total(self, chunk: Sorted, index: int, totals: Totals) -> Skip | Reject | None:
        line, cells = chunk.lines[index], chunk.rows[index]
        suspect, verdict = chunk.suspects[line], totals.judge(line)
        if verdict not in SUMS and suspect.is_data_otherwise:
            return None
        what = f'"{suspect.label}"' if suspect.label else "a row that lacks a label"
        if self._total_rows == "refuse":
            return self._sorter.reject(
                line, cells, f"{what} looks like a total, and total_rows is refuse"
            )
        text = text_of(self._table.grid, cells)
        if verdict == "adds up" or (verdict in SUMS and self._total_rows == "skip"):
            return Skip(line, "a total", text)
        if verdict == "may be data":
            raise BadFileError(
                f"{what} may be a total of what is above it, or a row of its own: set total_rows to load or skip",
                line,
            )
        if self._total_rows == "skip":
            return Skip(line, "it looks like a total, but does not add up", text, warns=True)
        remedy = "mend it, or set skip_rows, or total_rows to skip or load"
        if verdict == "cannot be checked":
            reason = f"{what} looks like a total, but not all of its figures can be read: {remedy}"
            return self._sorter.reject(line, cells, reason)
        raise BadFileError(
            f"{what} looks like a total, but is no sum of rows before it: {remedy}", line
        )

    def _convert(self, chunk: Sorted) -> Iterator[Block | Reject]:
        rejects = []
        for other in sorted(chunk.others, key=lambda other: other.line or 0):
            if isinstance(other, Skip):
                self._on_skip(other)
            else:
                rejects.append(other)
        if not chunk.rows:
            yield from rejects
            return
        self._values.check_unknown(chunk)
        problems: Problems = {}
        columns = [self._values.of(source, chunk, problems) for source in self._sources]
        if self._layout.is_ledger:
            columns += [chunk.columns[index] for index in self._layout.unknown]
            columns.append(list(map(str, chunk.lines)))
        records = list(map(self.delimiter.join, zip(*map(self._quoted, columns), strict=True)))
        lines = chunk.lines
        if problems:
            rejects += (
                self._sorter.reject(lines[i], chunk.rows[i], why, "22P02")
                for i, why in problems.items()
            )
            keep = [index not in problems for index in range(len(lines))]
            lines, records = list(compress(lines, keep)), list(compress(records, keep))
        start = 0
        for reject in [*sorted(rejects, key=lambda reject: reject.line or 0), None]:
            end = bisect.bisect(lines, reject.line or 0) if reject else len(lines)
            if end > start:
                yield _block(lines[start:end], records[start:end])
            if reject:
                yield reject
            start = end

    def _quoted(self, values: Sequence[str]) -> Sequence[str]:
        text = "".join(values)
        if not any(special in text for special in (self.delimiter, '"', "\n", "\r", "\\")):
            return values
        if '"' in text:
            values = [value.replace('"', '""') for value in values]
        return [f'"{value}"' for value in values]


def _block(lines: Sequence[int], records: list[str]) -> Block:
    text = "\n".join(records) + "\n"
    has_breaks = text.count("\n") > len(records)
    return Block(lines, text, [f"{record}\n" for record in records] if has_breaks else None)
