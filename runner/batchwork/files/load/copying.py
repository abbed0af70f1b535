"""Sending blocks to the database, and finding the rows that it refuses.

A transaction may hold only so many savepoints that wrote, but those that were rolled back do
not count. So a file goes in as a few long COPYs under a savepoint each. Where one fails, the
block at fault is sifted: tried and rolled back, cut down to the bad rows, and what passed is
written again with no savepoint at all.
"""

import contextlib
import csv
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Generic, TypeVar

import psycopg

from batchwork.database import Connection
from batchwork.errors import describe
from batchwork.files.load.writer import Writer
from batchwork.files.read.grid import Block, Reject
from batchwork.files.read.reader import Reader

SAVEPOINTS = 56
SPARE_SAVEPOINTS = 16  # of those, for a failed COPY that becomes two
SHORTEST_COPY = 256 * 1024
STREAK = 3  # after so many refusals in a row, the server tries the next rows in a loop of its own
ROWS_PER_LOOP = 250
# Cardinality, data, integrity, WITH CHECK OPTION, a value too large, a trigger's own error.
DATA_ERRORS = ("21", "22", "23", "44", "54", "P0")
COPY_LINE = re.compile(r"^COPY .*?, \w+ ([0-9]+)", re.M)

T = TypeVar("T")


def blames_data(error: psycopg.Error) -> bool:
    """Whether other rows could have passed, unlike with a missing right or a lost connection."""
    return (error.sqlstate or "").startswith(DATA_ERRORS)


def explain(error: psycopg.Error) -> str:
    detail = error.diag.message_detail
    return describe(error) + (f": {detail}" if detail else "")


def _suspect(error: psycopg.Error) -> int | None:
    """The index of the row that the server blames. Only a hint: every row is still tried."""
    named = COPY_LINE.search(error.diag.context or "")
    return int(named[1]) - 1 if named else None


class Spool(Generic[T]):
    """A queue that moves to disk as it grows."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(1024 * 1024)  # noqa: SIM115
        self._length = 0
        self._drained = 0

    def append(self, item: T) -> None:
        pickle.dump(item, self._file)
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def drain(self) -> Iterator[T]:
        """The items that no earlier call has given."""
        end = self._file.tell()
        self._file.seek(self._drained)
        while self._drained < end:
            item = pickle.load(self._file)
            self._drained = self._file.tell()
            yield item

    def close(self) -> None:
        self._file.close()


class Copier:
    """Loads rows within one transaction, until more than `tolerance` of them are bad."""

    def __init__(self, db: Connection, size: int, tolerance: int | None = None) -> None:
        self._db = db
        self._copy_size = max(SHORTEST_COPY, size // (SAVEPOINTS - SPARE_SAVEPOINTS))
        self._savepoints = SAVEPOINTS
        self._spare_savepoints = SPARE_SAVEPOINTS
        self._tolerance = tolerance
        self._streak = 0
        self.loaded = 0
        self.rejected = 0

    @property
    def stopped(self) -> bool:
        return self._is_past_tolerance(self.rejected)

    def load(
        self,
        reader: Reader,
        writer: Writer,
        reject: Callable[[Reject], None],
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._reader, self._writer, self._on_reject = reader, writer, reject
        with contextlib.closing(reader.pieces()) as pieces:
            while self._load_some(pieces):
                progress()

    def _load_some(self, pieces: Iterator[Block | Reject]) -> bool:
        """One long COPY's worth. False if there was nothing more to do."""
        if self.stopped:
            return False
        with contextlib.closing(Spool[Block | Reject]()) as taken:
            blocks = self._take(pieces, taken)
            first = next(blocks, None)
            if first and not self._savepoints:
                self._account(taken.drain(), written=False)
            elif first and (error := self._attempt(chain([first], blocks), keep=True)):
                self._recover(taken.drain(), _suspect(error))
            else:
                self._savepoints -= bool(first)
                self._account(taken.drain(), written=True)
            return bool(taken)

    def _recover(self, pieces: Iterator[Block | Reject], suspect: int | None) -> None:
        """While savepoints last, sifts only the suspect's block and copies the others again."""
        if suspect is None or not self._spare_savepoints:
            self._account(pieces, written=False)
            return
        self._spare_savepoints -= 1
        rows = 0

        def has_suspect(piece: Block | Reject) -> bool:
            nonlocal rows
            start = rows
            rows += len(piece.lines) if isinstance(piece, Block) else 0
            return start <= suspect < rows

        for is_suspect, run in groupby(pieces, has_suspect):
            if is_suspect:
                self._account(run, written=False)
            while self._load_some(run):
                pass

    def _account(self, pieces: Iterable[Block | Reject], *, written: bool) -> None:
        for piece in pieces:
            if self.stopped:
                return
            if isinstance(piece, Reject):
                self._reject(piece)
            elif written:
                self.loaded += len(piece.lines)
            else:
                self._sift(piece)

    def _is_past_tolerance(self, rejected: int) -> bool:
        return self._tolerance is not None and rejected > self._tolerance

    def _take(
        self, pieces: Iterator[Block | Reject], taken: Spool[Block | Reject]
    ) -> Iterator[Block]:
        size, rejected = 0, self.rejected
        for piece in pieces:
            taken.append(piece)
            if isinstance(piece, Block):
                size += len(piece.text)
                yield piece
            else:
                rejected += 1
            if size >= self._copy_size or self._is_past_tolerance(rejected):
                return

    def _attempt(self, blocks: Iterable[Block], *, keep: bool) -> psycopg.Error | None:
        try:
            with self._db.transaction(force_rollback=not keep):
                self._writer.write(blocks)
        except psycopg.Error as error:
            if blames_data(error):
                return error
            raise
        return None

    def _sift(self, block: Block) -> None:
        if self._streak >= STREAK:
            block = self._reject_leading(block)
        if self.stopped or not block.lines:
            return
        error = self._attempt([block], keep=False)
        if error is None:
            self._writer.write([block])
            self.loaded += len(block.lines)
            self._streak = 0
        elif len(block.lines) > 1:
            for part in block.parts(_suspect(error)):
                self._sift(part)
        else:
            (cells,) = self._cells([block.text])
            self._refuse(block.lines[0], cells, error.sqlstate or "", explain(error))

    def _reject_leading(self, block: Block) -> Block:
        """What is left of the block from its first row that would pass."""
        records, done = block.split(), 0
        while done < len(records) and self._streak and not self.stopped:
            rows = self._cells(records[done : done + ROWS_PER_LOOP])
            refusals = self._writer.leading_refusals(rows)
            for cells, refusal in zip(rows, refusals, strict=False):
                if not self.stopped:
                    self._refuse(block.lines[done], cells, *refusal)
                    done += 1
            if len(refusals) < len(rows):
                self._streak = 0
        return Block(block.lines[done:], "".join(records[done:]), records[done:])

    def _cells(self, records: list[str]) -> list[list[str]]:
        return list(csv.reader(records, delimiter=self._reader.delimiter))

    def _refuse(self, line: int, cells: list[str], sqlstate: str, message: str) -> None:
        labels = (column.label for column in self._reader.columns)
        self._streak += 1
        self._reject(Reject(line, dict(zip(labels, cells, strict=True)), sqlstate, message))

    def _reject(self, reject: Reject) -> None:
        self.rejected += 1
        self._on_reject(reject)
