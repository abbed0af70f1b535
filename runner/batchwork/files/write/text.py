"""CSV and JSON Lines, which the server writes itself."""

import codecs
import csv
import io
import re
from collections import Counter

from batchwork.errors import BatchworkError
from batchwork.files.write.query import MOMENTS, NUMBERS, Column, Query, Write

# What a spreadsheet would compute: a sign that does not merely begin a number. Both Python and
# PostgreSQL read this pattern.
FORMULA = r"^\s*(?![-+][0-9]+([.,][0-9]+)*$)[-+=@]"
FIRST_CHARACTERS = ", ".join(str(ord(character)) for character in "-+=@ \t\r\n")
NEVER_FORMULAS = (*NUMBERS, *MOMENTS, "date", "time", "timetz", "interval", "bool", "uuid", "bytea")


def write_csv(
    query: Query,
    write: Write,
    *,
    delimiter: str = ",",
    header: bool = True,
    escape_formulas: bool = True,
    decimal_mark: str = ".",
) -> None:
    def cell(column: Column) -> str:
        if decimal_mark == "," and column.type in NUMBERS:
            number = f"{column.alias}::numeric" if column.type == "money" else column.alias
            return f"pg_catalog.replace({number}::text, '.', ',')"
        return _as_text(column) if escape_formulas else column.alias

    if header:
        names = [column.name for column in query.columns]
        if escape_formulas:
            names = [f"'{name}" if re.match(FORMULA, name) else name for name in names]
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(names)
        write(line.getvalue().removesuffix("\r\n").encode() + b"\n")
    rows = query.select(cell) if escape_formulas or decimal_mark == "," else query.text
    query.copy(rows, f"format csv, delimiter '{delimiter}'", write)


def encoded(write: Write, encoding: str) -> Write:
    """Takes whole lines of UTF-8."""
    try:
        "".encode(encoding)
    except LookupError as error:
        raise BatchworkError(f"there is no encoding named {encoding!r}") from error
    encoder = codecs.getincrementalencoder(encoding)()

    def convert(data: bytes) -> None:
        try:
            write(encoder.encode(data.decode()))
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise BatchworkError(
                f'{encoding} has no "{character}": choose another encoding'
            ) from error

    return convert


def _as_text(column: Column) -> str:
    if column.type in NEVER_FORMULAS:
        return column.alias
    text = f"{column.alias}::text"
    if column.type not in ("text", "varchar"):  # a cast may spell it otherwise than COPY does
        text = f"case when {text} is not null then pg_catalog.concat({column.alias}) end"
    return (
        f"case when pg_catalog.ascii({text}) in ({FIRST_CHARACTERS})"
        f" and {text} collate \"C\" ~ $${FORMULA}$$ then '''' || {text} else {text} end"
    )


def write_json_lines(query: Query, write: Write) -> None:
    for name, count in Counter(column.name for column in query.columns).items():
        if count > 1:
            raise BatchworkError(f'the query has {count} columns named "{name}": rename them')
    # JSON holds neither control character, so COPY quotes nothing. A json column may hold line ends.
    line = "pg_catalog.row_to_json(rows.*)::text"
    line = rf"pg_catalog.replace(pg_catalog.replace({line}, e'\n', ' '), e'\r', ' ')"
    options = r"format csv, quote e'\x01', delimiter e'\x02'"
    query.copy(f"select {line} from ({query.text}) rows", options, write)
