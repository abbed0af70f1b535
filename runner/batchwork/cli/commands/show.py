"""`batchwork show`: one run, step by step."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from batchwork.cli import reading
from batchwork.cli.options import db_option, json_option, run_argument
from batchwork.cli.render import cells, screens
from batchwork.cli.render.tables import Column, styled, table, terminal, wrapped
from batchwork.database import Connection
from batchwork.errors import BatchworkError

REFRESH_SECONDS = 0.5
REJECTS_SHOWN = 5
FAILURES_SHOWN = 3
LINES_SHOWN = 12
LABEL_WIDTH = 9

RUN = "select * from batchwork.task_log where run_id = %(run)s"
STEPS = "select * from batchwork.step_log where run_id = %(run)s order by step_no"
ATTEMPTS = "select * from batchwork.attempt_log where run_id = %(run)s order by step_no, attempt"
LAST_FAILURES = f"""
    select * from batchwork.last_failures
    where run_id = %(run)s and coalesce(sqlstate, detail, hint, traceback, output) is not null
    order by step_no limit {FAILURES_SHOWN}
"""


def find_run(db: Connection, run_id: int) -> Any:
    query = f"""select *, params::text as params_text
        from ({RUN}) run join batchwork.run_details using (run_id)"""
    for run in reading.fetch(db, query, {"run": run_id}):
        return run
    raise BatchworkError(f"run {run_id} does not exist, or is not yours")


def require_data(run: Any) -> None:
    if run.params_text is None:
        raise BatchworkError(
            f"permission denied: the data of run {run.run_id} needs the privilege inspect"
        )


def run_as_json(db: Connection, run_id: int) -> str:
    whole = f"""select to_json(whole) from (
        select *, {reading.json_array(STEPS)} as steps, {reading.json_array(ATTEMPTS)} as attempts
        from ({RUN}) run) whole"""
    return reading.json_text(db, whole, {"run": run_id})


@click.command()
@db_option
@run_argument
@click.option("--follow/--no-follow", default=True, help="On a terminal, stay until the run ends.")
@json_option
def show(db: str | None, run_id: int, follow: bool, as_json: bool) -> None:
    """Show a run's steps, progress and errors."""
    console = terminal()
    with reading.open_reader(db) as connection:
        run = find_run(connection, run_id)
        if as_json:
            click.echo(run_as_json(connection, run_id))
            return
        if follow and console.is_terminal and not run.finished_at:
            _follow(console, connection, run)
        console.print(_screen(console, connection, find_run(connection, run_id)))


def _follow(console: Console, db: Connection, run: Any) -> None:
    from rich.live import Live

    leave = styled("Ctrl-C leaves it running.", "dim")
    with (
        contextlib.suppress(KeyboardInterrupt),
        Live(console=console, auto_refresh=False, transient=True) as live,
    ):
        while not run.finished_at:
            live.update(reading.stacked([_screen(console, db, run), leave], gap=1), refresh=True)
            time.sleep(REFRESH_SECONDS)
            run = find_run(db, run.run_id)


def _screen(console: Console, db: Connection, run: Any) -> Text:
    key = {"run": run.run_id}
    steps, now = reading.fetch(db, STEPS, key), reading.now(db)
    title = Text.assemble(styled(f"Run {run.run_id} of {run.path}: ", "bold"), cells.state(run))
    parts = [
        reading.stacked([*wrapped(console, title), *_labelled(console, _facts(run, steps, now))]),
        reading.stacked(_progress(console, steps, now)),
    ]
    if len(steps) > 1:
        parts.append(_step_tree(console, steps, now))
    for attempt in reading.fetch(db, LAST_FAILURES, key):
        parts.append(_failure(console, attempt))
    if rejects := reading.fetch(db, f"{screens.REJECTS} limit {REJECTS_SHOWN}", key):
        parts.append(screens.rejects(console, rejects))
    parts.append(reading.stacked(_labelled(console, _next_moves(run, len(rejects)))))
    return reading.stacked(parts, gap=1)


def _labelled(console: Console, facts: dict[str, object]) -> Iterator[Text]:
    for label, value in facts.items():
        lines = value if isinstance(value, list) else [value] if value else []
        parts = [part for line in lines for part in wrapped(console, styled(line), LABEL_WIDTH, 8)]
        for number, part in enumerate(parts):
            yield Text.assemble((("" if number else label).ljust(LABEL_WIDTH), "dim"), part)


def _facts(run: Any, steps: Sequence[Any], now: datetime) -> dict[str, object]:
    def when(time: datetime) -> str:
        return f"{time:%Y-%m-%d %H:%M:%S %Z}"

    request = "resumed" if run.resumed_from else run.request_type
    request += f" from run {run.resumed_from}" if run.resumed_from else f", job {run.job_id}"
    facts: dict[str, object] = {"Owner": f"{run.started_by} ({request})", "Due": when(run.due_at)}
    if run.started_at:
        facts["Started"] = (
            f"{when(run.started_at)}, {cells.span(run.started_at - run.due_at)} later"
        )
        facts["Took" if run.finished_at else "So far"] = cells.took(run, now)
    if len(steps) == 1 and steps[0].runner:
        attempt = f", attempt {steps[0].attempts}" if steps[0].attempts > 1 else ""
        facts["Runner"] = steps[0].runner + attempt
    if counts := cells.records(run):
        facts["Records"] = f"{counts} done" + (
            f", {run.items_failed:,} rejected" if run.items_failed else ""
        )
    return facts | {
        "Params": screens.fields(run.params_text),
        "Message": styled(run.message, cells.state(run).style),
    }


def _next_moves(run: Any, rejects_shown: int) -> dict[str, object]:
    moves: list[str] = []
    if run.params_text is None:  # it is only watched
        return {}
    if (run.items_failed or 0) > rejects_shown:
        moves.append(f"batchwork rejects {run.run_id}  (all {run.items_failed:,})")
    if run.resumed_as:
        moves.append(f"batchwork show {run.resumed_as}  (the run that resumed this one)")
    elif run.worth_resuming:
        moves.append(f"batchwork resume {run.run_id}  (does only what is left)")
    return {"Next": moves}


def _progress(console: Console, steps: Sequence[Any], now: datetime) -> Iterator[Text]:
    """A bar for each running step that has records of its own. The rate is its average."""
    parents = {step.parent_no for step in steps}
    for step in steps:
        if step.status != "running" or step.step_no in parents or not step.items_total:
            continue
        handled = (step.items_done or 0) + (step.items_failed or 0)
        share, elapsed = min(handled / step.items_total, 1), now - step.started_at
        figures = f" {math.floor(share * 100)}%"
        if handled and elapsed.total_seconds() > 0:
            rate = handled / elapsed.total_seconds()
            left = cells.span(elapsed * min(1 / share - 1, 1e6))
            figures += f"  {rate:,.{0 if rate >= 10 else 2}f}/s  {left} left"
        width = max(min(console.width - 36, 44), 8)
        filled = int(share * width)
        if len(steps) > 1:
            yield from wrapped(console, styled(step.path))
        yield Text.assemble(("█" * filled, "cyan"), ("░" * (width - filled), "dim"), figures)


def _step_tree(console: Console, steps: Sequence[Any], now: datetime) -> Text:
    run = steps[0]
    parents = {step.step_no: step.parent_no for step in steps}
    paths = {step.step_no: step.path for step in steps}
    branches, rails = screens.branches(parents)
    width = min(max(console.width // 5, 8), 30)

    def name(step: Any) -> Text:
        short = step.path.removeprefix(paths.get(step.parent_no, "") + "/")
        return Text.assemble((branches[step.step_no], "dim"), styled(short))

    def reason(step: Any) -> Text | None:
        quotes_a_child = (step.message or "").startswith(f'"{step.path}/')
        return None if quotes_a_child or not step.step_no else cells.message(step)

    def timeline(step: Any) -> Text:
        if not step.started_at or not run.started_at:
            return Text()
        whole = ((run.finished_at or now) - run.started_at).total_seconds() or 1
        start, end = (
            (time - run.started_at).total_seconds() / whole * width
            for time in (step.started_at, step.finished_at or now)
        )
        first = min(max(round(start), 0), width - 1)
        last = min(max(round(end), first + 1), width)
        bar = ("■" * (last - first), cells.state(step).style)
        return Text.assemble(("·" * first, "dim"), bar, ("·" * (width - last), "dim"))

    columns = [
        Column("STEP", name, shrinks=True),
        Column("STATE", cells.state),
        Column("TIMELINE", timeline),
        Column("TOOK", lambda step: cells.took(step, now), right=True),
        Column("RECORDS", cells.records, right=True, spare=1),
        Column("REJECTED", cells.rejected, right=True, spare=2),
        Column("TRIES", lambda step: step.attempts if step.attempts > 1 else None, True, spare=3),
        Column("RUNNER", lambda step: styled(step.runner, "dim"), spare=4),
    ]
    return table(
        console, steps, columns, Column("MESSAGE", reason), 4, lambda step: rails[step.step_no]
    )


def _failure(console: Console, attempt: Any) -> Text:
    title = f"{attempt.path}, attempt {attempt.attempt}"
    title += f": SQLSTATE {attempt.sqlstate}" if attempt.sqlstate else ""
    told = {
        "Detail": attempt.detail,
        "Hint": attempt.hint,
        "Python": attempt.traceback,
        "Output": attempt.output,
    }
    tails: dict[str, object] = {}
    for label, text in told.items():
        lines = (text or "").splitlines()
        tails[label] = ["… (--json has all of it)"] * (len(lines) > LINES_SHOWN) + lines[
            -LINES_SHOWN:
        ]
    return reading.stacked([*wrapped(console, styled(title, "bold")), *_labelled(console, tails)])
