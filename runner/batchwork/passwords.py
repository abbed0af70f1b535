"""Passwords from a program, for logins that last minutes."""

import os
import subprocess

from batchwork.errors import BatchworkError

VARIABLE = "BATCHWORK_PASSWORD_COMMAND"
TIMEOUT_SECONDS = 20


def from_command(role: str | None) -> str:
    """Empty if there is no command or it prints nothing. Without a role, libpq's is meant."""
    if not (command := os.environ.get(VARIABLE)):
        return ""
    try:
        result = subprocess.run(
            command,
            shell=True,
            # Never in the command's text, since a role's name may hold anything.
            env=os.environ | ({"PGUSER": role} if role else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise BatchworkError(f"the password command took over {TIMEOUT_SECONDS} s") from None
    if result.returncode:
        words = result.stderr.strip().rpartition("\n")[2][-300:]
        raise BatchworkError(f"the password command exited with {result.returncode}: {words}")
    return result.stdout.partition("\n")[0]
