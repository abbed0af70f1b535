"""Loads ledger files to the points of view that their names give."""

from batchwork.resources import Resources
from batchwork.task import Task


def available(resources: Resources) -> bool:
    return resources.files is not None


def execute(task: Task) -> None:
    from batchwork.files.load.open_batch import OpenBatch

    OpenBatch(task).run()
