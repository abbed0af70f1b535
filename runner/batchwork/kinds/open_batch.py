"""Loads ledger files to the points of view that their names give."""

from batchwork.task import Task
from batchwork.tools import Tools


def available(tools: Tools) -> bool:
    return tools.files is not None


def execute(task: Task) -> None:
    from batchwork.files.load.open_batch import OpenBatch

    OpenBatch(task).run()
