"""The kinds that a runner executes. Each is one module here, with a row from sql/50_kinds.

A module is named after its kind, and is a `Kind`. SQL validates its options when a process is
saved. Cancel and timeout arrive as `Interrupted` in the main thread, and a second later as a kill
of the worker and all its children. Every runner imports every module, so heavy libraries are
imported inside `execute`.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Protocol, cast

from batchwork.resources import Resources
from batchwork.task import Task


class Kind(Protocol):
    def available(self, resources: Resources) -> bool:
        """Whether a runner with these resources can serve the kind."""

    def execute(self, task: Task) -> None: ...


def served_with(resources: Resources) -> dict[str, Kind]:
    kinds = {
        module.name.rstrip("_"): cast(Kind, importlib.import_module(f"{__name__}.{module.name}"))
        for module in pkgutil.iter_modules(__path__)
    }
    return {
        need: kind
        for name, kind in kinds.items()
        if kind.available(resources)
        for need in (name, *(f"{name}/{offer}" for offer in _offers(kind, resources)))
    }


def _offers(kind: Kind, resources: Resources) -> Iterable[str]:
    """A kind whose steps each need something by name (need_of_<kind> in SQL) also has `offers`."""
    return kind.offers(resources) if hasattr(kind, "offers") else ()
