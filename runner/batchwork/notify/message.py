"""A notification on its way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


@dataclass
class Message:
    id: int
    key: str  # the same on every try
    run_id: int
    address: str
    subject: str
    body: str
    files: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what is not attached, and why
    is_withdrawn: Callable[[], bool] = lambda: False

    @property
    def text(self) -> str:
        return "\n\n".join([self.body, *self.notes])

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        for name in list(names):
            del self.files[name]
            self.notes.append(
                f'"{name}" is not attached: {reason} (batchwork report {self.run_id} saves it)'
            )


@dataclass(frozen=True)
class Refusal:
    """A server's answer, for the database to judge."""

    stage: str  # "sender", "recipient" or "content" for mail, or "http"
    code: int
    status: str | None = None  # an enhanced status code (RFC 3463), such as 5.1.1


class DeliveryError(Exception):
    def __init__(self, reason: str, refusal: Refusal | None = None) -> None:
        super().__init__(reason)
        self.refusal = refusal


class Withdrawn(Exception):
    """The runner is stopping, and the server has not got the message."""
