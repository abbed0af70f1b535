"""Python handlers: what users import and write against."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from batchwork.database import Connection
    from batchwork.session.attempt import Attempt

Record = dict[str, Any]


class Context:
    """What a handler is called with.

    params  the run's parameters; declared ones have their declared types
    item    the record, when the process has `items`
    items   the records, for a chunked handler
    """

    __slots__ = ("_attempt", "_positions", "item", "items", "params")

    def __init__(
        self,
        attempt: Attempt,
        params: dict[str, Any],
        item: Record | None = None,
        items: list[Record] | None = None,
        positions: str = "",
    ) -> None:
        self._attempt = attempt
        self._positions = positions
        self.params = params
        # Typed loosely, so that handlers need not assert what their process always gives them.
        self.item: Any = item
        self.items: Any = items

    @property
    def db(self) -> Connection:
        """A connection as the run's owner, inside the transaction that records the outcome."""
        db = self._attempt.session.db
        db.use()
        return db

    @property
    def run_id(self) -> int:
        return self._attempt.run_id

    @property
    def key(self) -> str:
        """Names this piece of work, the same on every attempt: for idempotent outside calls."""
        return self._attempt.key() + self._positions

    def warn(self, text: object) -> None:
        """Makes the result `warning`, with this text."""
        self._attempt.session.notices.add("WARNING", str(text))


@dataclass(frozen=True)
class Handler:
    function: Callable[[Context], object]
    chunked: bool


HANDLERS: dict[str, Handler] = {}

Function = TypeVar("Function", bound=Callable[[Context], object])


def handler(name: str, *, chunked: bool = False) -> Callable[[Function], Function]:
    """Offers a function to processes of kind `python` whose body is `name`."""
    if not isinstance(name, str):
        raise TypeError('a handler needs a name: write @batchwork.handler("name")')

    def register(function: Function) -> Function:
        if (
            inspect.iscoroutinefunction(function)
            or inspect.isgeneratorfunction(function)
            or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(f'handler "{name}" must be a plain function, without async or yield')
        if name in HANDLERS:
            raise ValueError(f'two handlers are named "{name}"')
        HANDLERS[name] = Handler(function, chunked)
        return function

    return register
