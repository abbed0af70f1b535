"""Batchwork's own calls go straight to libpq: one round trip carries several statements, and
costs a fraction of a cursor."""

import json
import re
import select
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


def ask_ahead(pgconn: PGconn, query: str) -> PGresult:
    """Returns a query's result while the server is still committing it. Call `await_commit` next."""
    await_commit(pgconn)
    pgconn.enter_pipeline_mode()
    pgconn.send_query_params(query.encode(), None)
    pgconn.send_flush_request()
    pgconn.pipeline_sync()
    result = _next_result(pgconn)
    if result.status == pq.ExecStatus.FATAL_ERROR:
        await_commit(pgconn)
        raise errors.error_from_result(result)
    return result


def await_commit(pgconn: PGconn) -> None:
    if pgconn.pipeline_status:
        if (result := _next_result(pgconn)).status != pq.ExecStatus.PIPELINE_SYNC:
            raise errors.error_from_result(result)
        pgconn.exit_pipeline_mode()


def _next_result(pgconn: PGconn) -> PGresult:
    while True:
        while pgconn.is_busy():
            poller = select.poll()
            poller.register(pgconn.socket, select.POLLIN)
            poller.poll()
            pgconn.consume_input()
        if result := pgconn.get_result():
            return result
        if pgconn.status != pq.ConnStatus.OK:
            raise errors.OperationalError("the connection is lost")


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
