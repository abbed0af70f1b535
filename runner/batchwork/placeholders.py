"""{name}, {param.name}, {run_id} and {secret.name}, in the options of every kind. {{name}} is text."""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from batchwork.errors import BatchworkError
from batchwork.task import Task

PLACEHOLDER = re.compile(
    r"\{(?:secret\.(?P<secret>[\w.-]+)|param\.(?P<param>\w+)|(?P<name>[^\W\d]\w*)"
    r"|(?P<escaped>\{[^\W\d][\w.-]*\}))\}"
)
# In a path these name another place, and in a glob the last names every folder.
NOT_NAMES = ("", ".", "..", "**")


def fill(task: Task, template: str, encode: Callable[[str], str] = str) -> str:
    """In one pass, so that a parameter's value cannot ask for a secret."""
    return PLACEHOLDER.sub(lambda match: encode(as_text(_value(task, match))), template)


def fill_path(task: Task, template: str, encode: Callable[[str], str]) -> str:
    """Values stay inside their segments, given an `encode` that lets no "/" through."""
    segments = []
    for written in template.split("/"):
        segment = fill(task, written, encode)
        if segment != written and segment in NOT_NAMES:
            raise BatchworkError(
                f'{written} in "{template}" may not be "{segment}": it would lead outside its place'
            )
        segments.append(segment)
    return "/".join(segments)


def fill_file_name(task: Task, template: str, escape: Callable[[str], str] = str) -> str:
    for match in PLACEHOLDER.finditer(template):
        if match["secret"]:
            raise BatchworkError(f"{match[0]} cannot be in a file's name, which is logged")
        if (value := _value(task, match)) is None:
            raise _missing(match)
        if re.search(r"[/\\\x00-\x1f\x7f-\x9f]", text := as_text(value)):
            raise BatchworkError(
                f"{match[0]} is one piece of a file's name, so it cannot be {text!r}: "
                "it may have no slash, backslash or control character"
            )
    return fill_path(task, template, escape)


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
    if match["escaped"]:
        return match["escaped"]
    if secret := match["secret"]:
        if secret.lower() not in task.resources.secrets:
            raise BatchworkError(
                f'this runner has no secret "{secret}": set BATCHWORK_SECRET_{secret.upper()}'
            )
        return task.resources.secrets[secret.lower()]
    built_ins = {"run_id": task.run_id}
    if match["name"] in built_ins:
        return built_ins[match["name"]]
    name = match["param"] or match["name"]
    if name not in task.params and name not in task.param_types:
        raise _missing(match)
    return task.params.get(name)


def _missing(match: re.Match[str]) -> BatchworkError:
    name = match["param"] or match["name"]
    return BatchworkError(f'{match[0]} needs a value for parameter "{name}"')
