"""Keeping every path inside the runner's --files folder."""

import os
from pathlib import Path

from batchwork.errors import BatchworkError


def inside(root: Path, relative: str) -> Path:
    """The real path of `relative` under `root`. It need not exist yet."""
    if "\0" not in relative:
        path = Path(os.path.realpath(root / relative))
        if path.is_relative_to(os.path.realpath(root)):
            return path
    raise BatchworkError(f"{relative!r} leads outside the runner's --files folder")
