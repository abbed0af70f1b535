"""Loads CSV or xlsx files into a table."""

from batchwork.resources import Resources
from batchwork.task import Task


def available(resources: Resources) -> bool:
    return resources.files is not None


def execute(task: Task) -> None:
    from batchwork.files.load.importing import Import

    Import(task).run()
