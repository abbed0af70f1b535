"""What a runner has been given to reach outside the database."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tools:
    files: Path | None = None
    allow_commands: bool = False
