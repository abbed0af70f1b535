"""Errors that are shown to people as one clear line."""

from typing import Any

import psycopg


class BatchworkError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class StepFailed(BatchworkError):
    """With the notes of an error that the engine has judged to be the step's."""

    def __init__(self, notes: dict[str, Any]) -> None:
        super().__init__(notes["message"])
        self.notes = notes


def describe(error: BaseException) -> str:
    """The error on one line, with the server's hint if it gave one."""
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        hint = error.diag.message_hint
        return error.diag.message_primary + (f" ({hint})" if hint else "")
    return " ".join(str(error).split())
