"""Errors that are shown to people as one clear line."""

import psycopg


class BatchworkError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


def describe(error: BaseException) -> str:
    """The error on one line, with the server's hint if it gave one."""
    if isinstance(error, psycopg.Error) and error.diag.message_primary:
        hint = error.diag.message_hint
        return error.diag.message_primary + (f" ({hint})" if hint else "")
    return " ".join(str(error).split())
