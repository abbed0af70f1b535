"""Notices and warnings, which only the client sees."""

from collections.abc import Callable

from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGconn, PGresult

from batchwork.protocol import KEPT, NEXT_STEP, ROLLED_BACK

MOST_LINES = 100
LONGEST_LINE = 2000


class Notices:
    def __init__(self, pgconn: PGconn) -> None:
        self.on_next_step: Callable[[int], None] | None = None
        self.hide_secrets: Callable[[str], str] = str  # from what the work in hand says
        self._pass_on = pgconn.notice_handler  # to those that a handler adds to ctx.db
        pgconn.notice_handler = self.receive
        self.clear()

    def clear(self) -> None:
        self.lines: list[str] = []
        self.warning: str | None = None
        self._kept: tuple[int, str | None] = (0, None)
        self._committed: tuple[int, str | None] = self._kept

    def receive(self, notice: PGresult) -> None:
        code = notice.error_field(DiagnosticField.SQLSTATE)
        text = notice.error_field(DiagnosticField.MESSAGE_PRIMARY) or b""
        if code == NEXT_STEP and self.on_next_step:
            self.on_next_step(int(text))
        elif code == KEPT:
            self.keep()
        elif code == ROLLED_BACK:
            self.drop_unkept()
        else:
            severity = notice.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) or b"NOTICE"
            self.add(severity.decode(), text.decode(errors="replace"))
            if self._pass_on:
                self._pass_on(notice)

    def add(self, severity: str, text: str) -> None:
        text = self.hide_secrets(text)[:LONGEST_LINE]
        if severity == "WARNING" and self.warning is None:
            self.warning = text
        if len(self.lines) < MOST_LINES:
            self.lines.append(f"{severity}: {text}")

    @property
    def has_uncommitted(self) -> bool:
        return self._committed != (len(self.lines), self.warning)

    def keep(self) -> None:
        self._kept = (len(self.lines), self.warning)

    def drop_unkept(self) -> None:
        count, self.warning = self._kept
        del self.lines[count:]

    def commit(self) -> None:
        self.keep()
        self._committed = self._kept

    def drop_uncommitted(self) -> None:
        self._kept = self._committed
        self.drop_unkept()
