"""A notification on its way."""

from dataclasses import dataclass, field


@dataclass
class Message:
    id: int
    key: str  # the same on every try
    address: str
    subject: str
    body: str
    files: dict[str, bytes] = field(default_factory=dict)


class DeliveryError(Exception):
    def __init__(self, reason: str, *, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final
