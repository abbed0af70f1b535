"""JSON to and from the database."""

import json
import re
from decimal import Decimal
from typing import Any

_ESCAPED_NUL = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")

loads = json.JSONDecoder(parse_float=Decimal).decode


def to_json(value: Any) -> str:
    """JSON that PostgreSQL accepts: a NUL or a lone surrogate in someone's text becomes `?`."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return _ESCAPED_NUL.sub(r"\1?", text).encode(errors="replace").decode()
