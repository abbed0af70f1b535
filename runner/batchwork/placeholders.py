"""{name}, {param.name}, {run_id} and {secret.name} in the options of http and command."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from batchwork.errors import BatchworkError
from batchwork.task import Task

PLACEHOLDER = re.compile(r"\{(?:secret\.(?P<secret>[\w.-]+)|(?:param\.)?(?P<param>[^\W\d]\w*))\}")


def fill(task: Task, template: str, encode: Callable[[str], str] = str) -> str:
    """In one pass, so that a parameter's value cannot ask for a secret."""
    return PLACEHOLDER.sub(lambda match: encode(as_text(_value(task, match))), template)


def fill_json(task: Task, template: Any) -> Any:
    """A string that is only a placeholder becomes its value, with that value's JSON type."""
    if isinstance(template, dict):
        return {name: fill_json(task, value) for name, value in template.items()}
    if isinstance(template, list):
        return [fill_json(task, value) for value in template]
    if not isinstance(template, str):
        return template
    match = PLACEHOLDER.fullmatch(template)
    return _value(task, match) if match else fill(task, template)


def as_text(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str:
    """json.dumps has no way to write a Decimal as the exact number."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(k)}: {as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def _value(task: Task, match: re.Match[str]) -> Any:
    if secret := match["secret"]:
        if secret.lower() not in task.resources.secrets:
            raise BatchworkError(
                f'this runner has no secret "{secret}": set BATCHWORK_SECRET_{secret.upper()}'
            )
        return task.resources.secrets[secret.lower()]
    known = {"run_id": task.run_id, **dict.fromkeys(task.param_types), **task.params}
    if match["param"] not in known:
        raise BatchworkError(f'{match[0]} needs a value for parameter "{match["param"]}"')
    return known[match["param"]]
