"""The options of `batchwork run` that hold credentials."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def named_values(name: str, what: str, purpose: str) -> Callable[[Command], Command]:
    """A repeatable --<name> NAME=VALUE, which adds to the BATCHWORK_<name>_NAME variables."""
    prefix = f"BATCHWORK_{name.upper()}_"

    def collect(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
        values = {
            variable.removeprefix(prefix).lower(): value
            for variable, value in os.environ.items()
            if variable.startswith(prefix) and value
        }
        for pair in given:
            if not (match := re.fullmatch(r"([\w.-]+)=(.+)", pair, re.DOTALL)):
                raise click.BadParameter(f"write NAME={what}")
            values[match[1].lower()] = match[2]
        return values

    return click.option(
        f"--{name}",
        f"{name}s",
        multiple=True,
        metavar=f"NAME={what}",
        callback=collect,
        help=f"{purpose} Repeatable. Or set {prefix}<NAME>.",
    )
