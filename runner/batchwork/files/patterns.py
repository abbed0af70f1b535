"""Parameters in a file's name."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from batchwork.errors import BatchworkError


def fill_in(template: str, params: Mapping[str, Any], escape: Callable[[str], str]) -> str:
    def value_of(match: re.Match[str]) -> str:
        if params.get(match[1]) is None:
            raise BatchworkError(f'"{template}" needs a value for parameter "{match[1]}"')
        return escape(str(params[match[1]]))

    return re.sub(r"\{(?:param\.)?(\w+)\}", value_of, template)
