"""The processes that a child has started."""

import contextlib
import os
from collections.abc import Iterable

import psutil


def descendants_of(leader: int) -> set[psutil.Process]:
    """The others in the session that it leads or led, and all their descendants."""
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if pid and os.getsid(pid) == leader and (member := psutil.Process(pid)) not in found:
                found |= {member, *member.children(recursive=True)}
    return {process for process in found if process.pid != leader}


def send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
