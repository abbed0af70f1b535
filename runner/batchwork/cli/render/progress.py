"""Following a run to its end."""

import time
from collections.abc import Callable
from typing import Any

from psycopg.rows import namedtuple_row
from rich import progress
from rich.console import Console

from batchwork.cli.render.text import printable
from batchwork.database import Connection
from batchwork.errors import BatchworkError

LONGEST_PAUSE_SECONDS = 0.1


def follow(db: Connection, run_id: int, check: Callable[[], None] = lambda: None) -> Any:
    """Shows a bar on a terminal's stderr until the run ends. Returns its row of task_log.

    `check` is called meanwhile, and may raise to give up.
    """
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(complete_style="cyan", finished_style="green"),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
    )
    cursor = db.cursor(row_factory=namedtuple_row)
    line, pause = bar.add_task("", total=None), 0.005
    with bar:
        while True:
            run: Any = cursor.execute(
                "select * from batchwork.task_log where run_id = %s", [run_id]
            ).fetchone()
            if run is None:
                raise BatchworkError(f"run {run_id} is no longer in the task log")
            state = run.message if run.status == "pending" and run.message else run.status
            handled = (run.items_done or 0) + (run.items_failed or 0)
            bar.update(line, description=printable(f"{run.path}: {state}"), completed=handled)
            bar.update(line, total=run.items_total)
            if run.finished_at:
                if not run.items_total:
                    bar.update(line, completed=1, total=1)
                return run
            check()
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)


def summary(run: Any) -> str:
    text = f"Run {run.run_id} of {run.path}: {run.result or run.status}"
    if run.items_total is not None:
        text += f", {run.items_done:,} of {run.items_total:,} records done"
    return printable(text + (f" ({run.message})" if run.message else ""))
