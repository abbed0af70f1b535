"""Batchwork's own calls go straight to libpq: one round trip carries several statements, and
costs a fraction of a cursor."""

import json
import re
from decimal import Decimal
from typing import Any

from psycopg import errors, pq
from psycopg.pq.abc import PGconn, PGresult

_ESCAPED_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")

loads = json.JSONDecoder(parse_float=Decimal).decode


def send(pgconn: PGconn, script: str) -> PGresult:
    """Runs statements, and returns the result of the last."""
    result = pgconn.exec_(script.encode())
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    return result


def text_at(result: PGresult, column: int = 0) -> str:
    """A value of the first row. Empty if there is none."""
    value = result.get_value(0, column) if result.ntuples and result.nfields else None
    return value.decode() if value else ""


def to_json(value: Any) -> str:
    """JSON that PostgreSQL accepts: a NUL or a lone surrogate in someone's text becomes `?`."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return _ESCAPED_NUL.sub(r"\1?", text).encode(errors="replace").decode()


def literal(pgconn: PGconn, text: str | None) -> str:
    if text is None:
        return "null"
    storable = text.replace("\0", "?").encode(errors="replace")
    return bytes(pq.Escaping(pgconn).escape_literal(storable)).decode()
