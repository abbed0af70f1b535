"""Writes a query's rows to a file, which appears only when it is whole."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside
from batchwork.files.write.query import Query
from batchwork.files.write.text import encoded, write_csv, write_json_lines
from batchwork.placeholders import fill_file_name
from batchwork.resources import Resources
from batchwork.task import Task

FORMATS = {".xlsx": "xlsx", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def available(resources: Resources) -> bool:
    return resources.files is not None


def execute(task: Task) -> None:
    assert task.resources.files
    options = task.options
    name = fill_file_name(task, options["file"])
    path, suffix = inside(task.resources.files, name), Path(name).suffix.lower()
    query = Query(task, task.body)
    try:
        if path.is_dir():
            raise BatchworkError(f"cannot write {name}: it is a folder")
        with _replacing(path, task.key) as file:
            write = encoded(file.write, options["encoding"]) if options["encoding"] else file.write
            match options["format"] or FORMATS.get(suffix, "csv"):
                case "xlsx":
                    from batchwork.files.write.workbook import write_xlsx

                    write_xlsx(query, file, options["sheet"] or path.stem, header=options["header"])
                case "jsonl":
                    write_json_lines(query, write)
                case _:
                    usual = (
                        "\t" if suffix == ".tsv" else ";" if options["decimal_mark"] == "," else ","
                    )
                    write_csv(
                        query,
                        write,
                        delimiter=options["delimiter"] or usual,
                        decimal_mark=options["decimal_mark"],
                        header=options["header"],
                        escape_formulas=options["escape_formulas"],
                    )
            file.flush()
            os.fsync(file.fileno())
            task.progress(done=query.count, total=query.count)  # raises if the step was stopped
    except OSError as error:
        raise BatchworkError(f"cannot write {name}: {error.strerror}") from error
    task.message = f"wrote {name}"


@contextlib.contextmanager
def _replacing(path: Path, key: str) -> Iterator[IO[bytes]]:
    folder = path.parent
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(f".{key}-*.part"):  # of an attempt that was killed
        leftover.unlink(missing_ok=True)
    draft = folder / f".{key}-{secrets.token_hex(4)}.part"
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(path.stat().st_mode)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)  # the new name must last as surely as the success that follows
    finally:
        os.close(descriptor)
