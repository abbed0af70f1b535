"""Tables that stay readable in a narrow terminal, and lose nothing in a pipe."""

import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.style import StyleType
from rich.text import Text

from batchwork.cli.render.text import printable

GAP = 2
UNLIMITED = 1_000_000
NARROWEST_NOTE, ROOMY_NOTE = 30, 60
NARROWEST_NAME = 16


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Any], object]
    right: bool = False
    spare: int = 0  # where room is short, columns are left out from the highest down
    shrinks: bool = False


def terminal(*, plain: bool = False) -> Console:
    """A console that obeys no markup, and wraps only on a terminal."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    on_terminal = sys.stdout.isatty() and not plain
    return Console(
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
        force_terminal=on_terminal,
        width=None if on_terminal else UNLIMITED,
    )


def styled(value: object, style: StyleType = "") -> Text:
    if isinstance(value, Text):
        return value
    return Text("" if value is None else printable(value), style)


def wrapped(console: Console, text: Text, indent: int = 0, most: int | None = None) -> list[Text]:
    """The lines of `text` for a place `indent` cells from the left edge."""
    width = max(console.width - indent, 8)
    if text.cell_len <= width:
        return [text]
    lines = list(text[: most and (most + 1) * width].wrap(console, width))
    for line in lines:
        line.rstrip()
    if most and len(lines) > most:
        lines[most - 1].truncate(width - 1)
        lines[most - 1].append("…")
    return lines[:most]


def _fit(widths: dict[Column, int], room: int) -> dict[Column, int]:
    """Long names give way down to 40% of the room, then spare columns, then names again."""

    def excess() -> int:
        return sum(widths.values()) + GAP * (len(widths) - 1) - room

    def shrink(floor: int) -> None:
        for column in sorted(widths, key=lambda column: -widths[column]):
            if column.shrinks and excess() > 0:
                widths[column] = min(widths[column], max(widths[column] - excess(), floor))

    wanted = dict(widths)
    shrink(max(room * 2 // 5, NARROWEST_NAME))
    for column in sorted(widths, key=lambda column: -column.spare):
        if column.spare and excess() > 0:
            del widths[column]
    widths.update({column: wanted[column] for column in widths})
    shrink(max(room * 2 // 5, NARROWEST_NAME))
    shrink(NARROWEST_NAME // 2)
    return widths


def _line(cells: dict[Column, Text], widths: dict[Column, int]) -> Text:
    line = Text()
    for column, width in widths.items():
        cell = cells[column]
        if cell.cell_len > width:  # the end of a path says as much as its start
            start, end = cell[: width // 2], cell[-((width - 1) // 2) :]
            cell = Text.assemble(start, "…", end)
            cell.truncate(width, overflow="ellipsis")
        padding = " " * (width - cell.cell_len)
        line.append(padding if column.right else "").append_text(cell)
        line.append(("" if column.right else padding) + " " * GAP)
    return line


def table(
    console: Console,
    rows: Sequence[Any],
    columns: Sequence[Column],
    note: Column | None = None,
    note_lines: int | None = None,
    margin: Callable[[Any], str] = lambda _: "",
) -> Text:
    """Empty columns are left out. `note` is free text, wrapped beside its row or under it.

    `margin` begins the further lines of a row, so that a tree's branches stay unbroken.
    """
    body = [{column: styled(column.cell(row)) for column in columns} for row in rows]
    widths = {column: max(cells[column].cell_len for cells in body) for column in columns}
    widths = {column: max(width, len(column.title)) for column, width in widths.items() if width}
    widths = _fit(widths, console.width)
    notes = [styled(note and note.cell(row)) for row in rows]
    indent = sum(widths.values()) + GAP * len(widths)
    longest = max(text.cell_len for text in notes)
    needed = min(longest, max(longest // 2, NARROWEST_NOTE), ROOMY_NOTE)  # or it goes under its row
    beside = console.width - indent >= needed

    lines = [_line({column: Text(column.title) for column in widths}, widths)]
    lines[0].append(note.title if note and beside and any(notes) else "")
    lines[0].stylize("bold")
    for row, cells, text in zip(rows, body, notes, strict=True):
        lines.append(_line(cells, widths))
        rails = margin(row)[: next(iter(widths.values()))]
        start = rails.ljust(indent) if beside else f"{rails}  ".ljust(4)
        for number, part in enumerate(
            wrapped(console, text, len(start), note_lines) if text else []
        ):
            if number or not beside:
                lines.append(Text.assemble((start, "dim")))
            lines[-1].append_text(part)
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)
