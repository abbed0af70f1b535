"""Taking files exactly once: load and record in one transaction, then move.

A crash after the commit leaves a recorded file in the inbox. Whoever next holds the folder's lock
finishes the move instead of loading it.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psycopg

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside
from batchwork.files.load.copying import blames_data, explain
from batchwork.files.load.inbox import File, is_waiting, printable, version_of
from batchwork.files.load.record import BadRowsError, Load, ask
from batchwork.files.read.grid import BAD_FILE, BadFileError, Reject
from batchwork.task import Task

PROGRESS_SECONDS = 0.2


class Batch:
    """The files that one step takes."""

    def __init__(self, task: Task) -> None:
        assert task.resources.files
        self.root = Path(os.path.realpath(task.resources.files))
        self.id = ""
        self._task = task
        self._settle = float(
            ask(task, "select extract(epoch from %s::interval)", task.options["settle"])
        )
        self._archived: dict[int, Path] = {}
        self._shown_at = 0.0

    @contextlib.contextmanager
    def opened(
        self, folders: Iterable[Path], find: Callable[[], Iterable[Path]]
    ) -> Iterator[list[File]]:
        """Locks the folders, and gives the files in them that `find` then finds, in order."""
        folders = sorted(set(folders))
        # The session's locks go when the step ends, or with its backend.
        for folder in folders:
            name = f"batchwork folder {self._name_of(folder)}"
            ask(self._task, "select pg_advisory_lock(hashtextextended(%s, 0))", name)
        self._task.commit()  # for a snapshot that shows what the last holder did
        for folder in folders:
            self._finish_moves(folder)
        found = {path for path in find() if path.parent in folders and is_waiting(path)}
        files = sorted((File(self.root, path) for path in found), key=lambda file: file.order)
        names = [file.name for file in files]
        self.id = ask(self._task, "select batchwork_private.open_file_batch(%s::text[])", names)
        self._mark_archived()
        try:
            yield files
        except OSError as error:
            raise BatchworkError(f"cannot take the files: {error}") from error
        self._mark_archived()

    def take(
        self, task: Task, files: Sequence[File], load_all: Callable[[Iterator[Load]], None]
    ) -> set[str]:
        """Has `load_all` load and record the files in one transaction. Returns their outcomes."""
        while files := [file for file in files if file.settle(self._settle)]:
            loads = [Load(file, self.id) for file in files]
            try:
                if self._commit(task, loads, load_all):
                    for load in loads:
                        assert load.record_id
                        self._archive(load.file, load.record_id, self.id, load.outcome)
                    return {load.outcome for load in loads}
            finally:
                for load in loads:
                    load.rejects.close()
                    load.skips.close()
            task.rollback()
        return set()

    def show_progress(self, task: Task, done: int, *, now: bool = False) -> None:
        if now or time.monotonic() - self._shown_at > PROGRESS_SECONDS:
            self._shown_at = time.monotonic()
            task.progress(done=done)

    def report(self, if_none: str, remark: str = "") -> None:
        """Ends the step by what the batch's record says."""
        query = "select * from batchwork_private.file_batch_outcome(%s, %s)"
        result, message = self._task.db.execute(query, [self.id, if_none]).fetchall()[0]
        message += remark
        if result == "error":
            raise BatchworkError(message)
        if result == "warning":
            self._task.warn(message)
        self._task.message = message

    def _commit(
        self, task: Task, loads: list[Load], load_all: Callable[[Iterator[Load]], None]
    ) -> bool:
        """False if a file changed meanwhile, whatever else went wrong with it."""
        current = loads[0]

        def in_turn() -> Iterator[Load]:
            nonlocal current
            for load in loads:
                current = load
                yield load

        def keep() -> bool:
            if any(load.file.has_changed for load in loads):
                return False
            for load in loads:
                task.reject(_as_records(load))
            task.commit()
            return True

        try:
            load_all(in_turn())
            return keep()
        except FileNotFoundError:
            if not current.file.has_changed:
                raise
            return False
        except BadFileError as error:
            reason, line, sqlstate = str(error), error.line, BAD_FILE
            is_rejected = isinstance(error, BadRowsError)
        except psycopg.Error as error:
            if not blames_data(error):
                raise
            reason, line, sqlstate, is_rejected = explain(error), None, error.sqlstate or "", False
        task.rollback()
        if not is_rejected:
            current.reject(Reject(line, {}, sqlstate, reason.removeprefix(f"line {line}: ")))
        current.record(task, "refused", message=reason)
        for load in loads:
            if load is not current:
                load.record(task, "refused", message=f"it loads only with {current.file.name}")
        return keep()

    def _name_of(self, folder: Path) -> str:
        return printable(str(folder.relative_to(self.root)))

    def _shelf(self, folder: Path, batch_id: str, outcome: str) -> Path:
        return inside(self.root, str(folder / batch_id / ("" if outcome == "loaded" else "failed")))

    def _archive(self, file: File, record_id: int, batch_id: str, outcome: str) -> None:
        shelf = self._shelf(file.path.parent, batch_id, outcome)
        shelf.mkdir(parents=True, exist_ok=True)
        archived = shelf / file.path.name
        # What a sender has put in its place since the commit is a new file, and stays.
        if not file.has_changed:
            file.path.rename(archived)
            if not archived.is_symlink() and version_of(archived) != file.version:
                with contextlib.suppress(FileExistsError):
                    file.path.hardlink_to(archived)
        self._archived[record_id] = file.path.parent

    def _finish_moves(self, folder: Path) -> None:
        query = "select * from batchwork_private.files_to_archive(%s)"
        records = self._task.db.execute(query, [self._name_of(folder)]).fetchall()
        paths = {printable(path.name): path for path in folder.iterdir()} if records else {}
        for record_id, name, version, sha256, batch_id, outcome in records:
            path = paths.get(name, folder / name)
            if os.path.lexists(self._shelf(folder, batch_id, outcome) / path.name):
                self._archived[record_id] = folder
            elif (file := File(self.root, path)).version == version:
                with contextlib.suppress(BadFileError):
                    file.open()
                if sha256 in (None, file.sha256):
                    self._archive(file, record_id, batch_id, outcome)

    def _mark_archived(self) -> None:
        for folder in set(self._archived.values()):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)  # or a power cut could bring back a file that is marked gone
            finally:
                os.close(descriptor)
        ask(self._task, "select batchwork_private.mark_archived(%s::bigint[])", [*self._archived])
        self._task.commit()
        self._archived.clear()


def _as_records(load: Load) -> Iterator[tuple[int | None, dict[str, Any], str, str]]:
    """Empties `load.rejects` into rows for rejected_records."""
    name = load.file.name
    for line, item, sqlstate, message in load.rejects.drain():
        place = f"{name}, line {line}" if line else name
        yield line, {"file": name} | item, sqlstate, f"{place}: {message}"
