"""Loads CSV or xlsx files into a table."""

from batchwork.task import Task
from batchwork.tools import Tools


def available(tools: Tools) -> bool:
    return tools.files is not None


def execute(task: Task) -> None:
    from batchwork.files.load.importing import Import

    Import(task).run()
