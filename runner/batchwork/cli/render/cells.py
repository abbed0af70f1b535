"""How states, times and counts are written on every screen."""

from datetime import datetime, timedelta
from typing import Any

from rich.text import Text

from batchwork.cli.render.tables import styled

STYLES = {
    "success": "green",
    "warning": "yellow",
    "error": "bold red",
    "running": "cyan",
    "pending": "blue",
    "canceled": "magenta",
    "skipped": "dim",
    "info": "dim",
    "ok": "green",
}


def word(state: str) -> Text:
    return styled(state, STYLES.get(state, ""))


def state(run: Any) -> Text:
    """The result of a finished run or step, else its status."""
    return word(run.result if run.status == "finished" else run.status)


def moment(time: datetime | None, now: datetime) -> str:
    """In the database session's time zone, without what it shares with today."""
    if time is None:
        return ""
    if time.date() == now.date():
        return f"{time:%H:%M:%S}"
    return f"{time:%b %d %H:%M}" if time.year == now.year else f"{time:%Y-%m-%d %H:%M}"


def span(length: timedelta) -> str:
    seconds = max(length.total_seconds(), 0)
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {seconds:02}s"


def took(run: Any, now: datetime) -> str:
    return span((run.finished_at or now) - run.started_at) if run.started_at else ""


def records(run: Any) -> str:
    if run.items_total is None:
        return f"{run.items_done:,}" if run.items_done else ""
    if run.items_done == run.items_total:
        return f"{run.items_total:,}"
    return f"{run.items_done or 0:,}/{run.items_total:,}"


def rejected(run: Any) -> Text:
    return styled(f"{run.items_failed:,}" if run.items_failed else "", "yellow")


def message(run: Any) -> Text:
    return styled(run.message, "red" if run.result == "error" else "dim")
