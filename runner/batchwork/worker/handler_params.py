"""A handler's parameters as Python values."""

from typing import Any

from batchwork.jsontext import loads
from batchwork.session.attempt import Work

# JSON has these types, so such a value is ready as it arrives.
IN_JSON: dict[str, type] = {"text": str, "boolean": bool, "int": int, "integer": int, "bigint": int}


def load_params(work: Work, first: int, last: int) -> tuple[list[dict[str, Any]], bool]:
    """For steps `first` to `last`, and whether that took the session, which is then in step `first`.

    Declared parameters have their types. PostgreSQL casts them, as the owner and in the job's zone.
    """
    declared = work.segment.params
    types = declared["types"]
    given = [loads(params) for _, _, _, params in work.claim.inputs[first - 1 : last]]
    needs_cast = any(
        type(params.get(name)) not in fitting
        for name, sql_type in types.items()
        for fitting in [(IN_JSON.get(sql_type), type(None))]
        for params in given
    )
    if needs_cast:
        cast = work.session.sql.cast_params(work.claim.id, first, last, declared["columns"])
        cursor = work.session.query(f"{work.enter(first, first)}; {cast}")
        names = [column.name for column in cursor.description or []]
        typed = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
    else:
        typed = [{name: params.get(name) for name in types} for params in given]
    if declared["sees_all"]:
        typed = [params | values for params, values in zip(given, typed, strict=True)]
    return typed, needs_cast
