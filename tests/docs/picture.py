"""Writes docs/demo.svg from a real demo: PYTHONPATH=tests python -m docs.picture"""

import io
import re
import tempfile
from pathlib import Path

import psycopg
from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from support.database import Database
from support.docs import ROOT
from support.server import throwaway_server
from support.terminal import Terminal

COLUMNS = 96
FONTS = "Menlo, Consolas, DejaVu Sans Mono, monospace"
COLOURS = ["484f58", "ff7b72", "7ee787", "e3b341", "79c0ff", "d2a8ff", "56d4dd", "e6edf3"]
THEME = TerminalTheme((22, 27, 34), (230, 237, 243), [tuple(bytes.fromhex(c)) for c in COLOURS])


def record_demo(server):
    with psycopg.connect(server.url, autocommit=True) as superuser:
        superuser.execute("create role billing login password 'billing'")
    with (
        tempfile.TemporaryDirectory() as folder,
        Database(server.url, "billing", "template1", Path(folder), drop=False) as db,
        Terminal(db, "demo", columns=COLUMNS) as terminal,
    ):
        terminal.finish()
        assert terminal.returncode == 0, terminal.text
        return terminal.raw


def draw(output):
    # A carriage return redraws the progress bar, so a line ends as its last version.
    lines = [line.rpartition("\r")[2] for line in output.split("\r\n")]
    text = Text.from_ansi(re.sub(r"\x1b\[(\?25[hl]|2K)", "", "\n".join(lines)))
    text = text[text.plain.index("1. Define") : text.plain.index("\nTry next")]
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(text)
    layout = re.sub(r"@font-face {{.*?}}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
    layout = layout.replace("Fira Code, monospace", FONTS).replace(
        "<svg ", '<svg xml:space="preserve" '
    )
    return console.export_svg(title="batchwork demo", theme=THEME, code_format=layout)


if __name__ == "__main__":
    with throwaway_server() as server:
        (ROOT / "docs/demo.svg").write_text(draw(record_demo(server)))
