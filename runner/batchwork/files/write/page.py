"""HTML: one self-contained page, for the screen and for print."""

import re
from collections.abc import Iterable
from html import escape

from batchwork.files.read.words import says_total
from batchwork.files.write.query import MOMENTS, NUMBERS, Column, Query, Write

HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 14px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif; color: #1c2430;
  background: #fff; max-width: 72rem; margin: 2.5rem auto; padding: 0 2rem }
h1 { font-size: 1.6rem; font-weight: 600; margin: 0 0 1rem; color: #16324f }
dl { display: flex; flex-wrap: wrap; gap: .6rem 2.5rem; margin: 0; padding: .7rem 0;
  border-top: 1px solid #d5dbe3 }
dt { font-size: .75rem; color: #5b6675 }
dd { margin: 0; overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; margin-top: 1rem; border-bottom: 2px solid #16324f;
  font-variant-numeric: tabular-nums }
th, td { padding: .4rem .75rem; text-align: left; vertical-align: top; white-space: pre-wrap }
th { position: sticky; top: 0; background: #16324f; color: #fff; font-weight: 600;
  vertical-align: bottom }
tbody tr:nth-child(even) { background: #f3f5f8 }
tbody tr.total { font-weight: 600; border-top: 1px solid #16324f; background: none }
.n { text-align: right }
td.n, td.d { white-space: nowrap }
.minus { color: #b3261e }
footer { margin-top: .7rem; font-size: .8rem; color: #5b6675 }
@page { margin: 15mm; @bottom-right { content: counter(page) " / " counter(pages); font: 8pt sans-serif } }
@media print {
  body { font-size: 9pt; max-width: none; margin: 0; padding: 0 }
  th { position: static; background: none; color: inherit; border-bottom: 2px solid #16324f }
  th, td { padding: .25rem .4rem }
  tr { break-inside: avoid; border-bottom: 1px solid #d5dbe3 }
}
</style>
"""
PLAIN_NUMBER = re.compile(r"(-?\d+)(?:\.(\d+))?")
THOUSANDS = re.compile(r"(?<=\d)(?=(\d{3})+$)")

Facts = Iterable[tuple[str, str | None]]


def write_html(query: Query, write: Write, title: str, *facts: Facts) -> None:
    headings = "".join(
        f"<th{' class=n' * (column.type in NUMBERS)}>{escape(column.name)}</th>"
        for column in query.columns
    )
    write(
        f"{HEAD}<title>{escape(title)}</title></head><body>\n<h1>{escape(title)}</h1>\n"
        f"{''.join(map(_list, facts))}<table><thead><tr>{headings}</tr></thead><tbody>\n".encode()
    )
    with query.rows() as rows:
        for row in rows:
            label = next(filter(None, row), "")
            style = " class=total" if says_total(label) else ""
            write(f"<tr{style}>{''.join(map(_cell, query.columns, row))}</tr>\n".encode())
    count = "1 row" if query.count == 1 else f"{query.count:,} rows"
    write(f"</tbody></table>\n<footer>{count}</footer></body></html>\n".encode())


def _list(facts: Facts) -> str:
    items = "".join(
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>"
        for name, value in facts
        if value is not None
    )
    return f"<dl>{items}</dl>\n" if items else ""


def _cell(column: Column, text: str | None) -> str:
    if text is None:
        return "<td></td>"
    if column.type in NUMBERS:
        style = '"n minus"' if text.startswith("-") else "n"
        return f"<td class={style}>{escape(_amount(text, column.places))}</td>"
    if column.type == "date" or column.type in MOMENTS:
        return f"<td class=d>{escape(text)}</td>"
    if column.type == "bool":
        return f"<td>{'yes' if text == 't' else 'no'}</td>"
    return f"<td>{escape(text)}</td>"


def _amount(text: str, places: int) -> str:
    """Grouped and padded, never rounded. A column of whole numbers may hold ids or years."""
    if not places or not (match := PLAIN_NUMBER.fullmatch(text)):
        return text
    return f"{THOUSANDS.sub(',', match[1])}.{(match[2] or '').rstrip('0').ljust(places, '0')}"
