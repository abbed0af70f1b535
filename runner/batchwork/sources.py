"""Reading from the databases that a runner knows by name."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy
from psycopg.types.string import TextLoader
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from batchwork.errors import BatchworkError
from batchwork.jsontext import to_json
from batchwork.placeholders import as_json
from batchwork.task import Task

ROWS_PER_BLOCK = 5000
# Strings, quoted names and comments are matched only to be passed over.
PARAMETER = re.compile(
    r"""(?<![\w.$])(?:param|"param")\s*\.\s*(?:(?P<bare>\w+)|"(?P<quoted>(?:[^"]|"")+)")
    | \be'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*` | --[^\n]* | /\*.*?\*/
    | (?<![\w$])(?P<tag>\$\w*\$).*?(?P=tag)""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
# Values travel as PostgreSQL's own text: Python has no month-long interval and no infinite date.
POSTGRES_SETTINGS = """
    set transaction read only; set local DateStyle = ISO; set local IntervalStyle = postgres;
    set local extra_float_digits = 3; set local cursor_tuple_fraction = 1
"""


@contextlib.contextmanager
def query_source(task: Task) -> Iterator[tuple[list[str], Iterator[Sequence[Any]]]]:
    """The column names and blocks of rows of the step's body. Nothing is committed there."""
    name = task.options["source"]
    try:
        engine = _engine(name, task.resources.sources[name.lower()])
        query, values = _bind(task, is_sqlite=engine.name == "sqlite")
        with engine.connect() as source:
            if isinstance(driver := source.connection.driver_connection, psycopg.Connection):
                driver.execute(POSTGRES_SETTINGS)
                query = _with_types(source, query, values)
                for known in driver.adapters.types:
                    driver.adapters.register_loader(known.oid, TextLoader)
                    driver.adapters.register_loader(known.array_oid, TextLoader)
            source.execution_options(yield_per=ROWS_PER_BLOCK)
            with source.execute(sqlalchemy.text(query), values) as result:
                yield list(result.keys()), result.partitions(ROWS_PER_BLOCK)
    except (SQLAlchemyError, ImportError) as error:
        reason = task.resources.hide_secrets(str(getattr(error, "orig", error)))
        raise BatchworkError(f'source "{name}": {" ".join(reason.split())}') from None


def _engine(name: str, address: str) -> sqlalchemy.Engine:
    try:
        url = sqlalchemy.make_url(address)
        if "@" in (url.host or ""):  # the rest of a password
            raise ValueError
    except (ArgumentError, ValueError):
        raise BatchworkError(
            f'source "{name}" is not a SQLAlchemy URL, with special characters percent-encoded'
        ) from None
    arguments: dict[str, Any] = {}
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        url = url.set(drivername="postgresql+psycopg")
        arguments = {
            "client_encoding": "utf8",
            "connect_timeout": url.query.get("connect_timeout", 30),
        }
    elif url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
        # SQLite would create a missing file.
        uri = Path(url.database).absolute().as_uri()
        url = url.set(database=uri).update_query_dict({"uri": "true", "mode": "ro"})
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args=arguments)


def _bind(task: Task, *, is_sqlite: bool) -> tuple[str, dict[str, Any]]:
    """The body with SQLAlchemy's markers for param.<name>, and their values."""
    # SQLite has only JSON's types, and dates as text.
    given = task.params if is_sqlite else _typed_params(task)
    values: dict[str, Any] = {}

    def mark(match: re.Match[str]) -> str:
        if match["quoted"]:
            name = match["quoted"].replace('""', '"')
        elif bare := match["bare"]:
            name = bare if bare in given else bare.lower()
        else:
            return match[0]
        if name not in given and name not in task.param_types:
            raise BatchworkError(f'the query needs a value for parameter "{name}"')
        value = given.get(name)
        if isinstance(value, dict) or (is_sqlite and isinstance(value, list)):
            value = as_json(value)
        values[marker := f"p{len(values)}"] = (
            float(value) if is_sqlite and isinstance(value, Decimal) else value
        )
        return f":{marker}"

    return PARAMETER.sub(mark, task.body.strip().removesuffix(";").replace(":", r"\:")), values


def _with_types(source: sqlalchemy.Connection, query: str, values: dict[str, Any]) -> str:
    """Makes text of each value whose type PostgreSQL cannot tell from its place, as in `x is null`."""
    for _ in values:
        probe = sqlalchemy.text(f"declare batchwork_probe cursor for {query}")
        try:
            with source.begin_nested():
                source.execute(probe, values)
        except DBAPIError as error:
            if not isinstance(error.orig, psycopg.errors.IndeterminateDatatype):
                break  # the query itself will tell
            if not (number := re.search(r"\$(\d+)", error.orig.diag.message_primary or "")):
                break
            query = re.sub(rf"(?<!\\):p{int(number[1]) - 1}\b", r"cast(\g<0> as text)", query)
        else:
            break
    return query


def _typed_params(task: Task) -> dict[str, Any]:
    if not task.param_types:
        return task.params
    query = "select batchwork_private.param_columns('{}', %s)"
    columns = task.db.execute(query, [to_json(task.param_types)]).fetchall()[0][0]
    query = (
        "select * from pg_catalog.jsonb_to_record(batchwork_private.describe_step() -> 'params')"
    )
    cursor = task.db.execute(f"{query} param ({columns})".encode())
    names = [column.name for column in cursor.description or []]
    return task.params | dict(zip(names, cursor.fetchall()[0], strict=True))
