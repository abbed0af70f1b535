"""Notices and warnings, which only the client sees."""

from psycopg.errors import Diagnostic

MOST_LINES = 100
LONGEST_LINE = 2000

# run_chunk says with these whether the notices since the last one belong to work that was kept.
KEPT, ROLLED_BACK = "BW100", "BW101"


class Notices:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.lines: list[str] = []
        self.warning: str | None = None
        self._kept: tuple[int, str | None] = (0, None)
        self._committed: tuple[int, str | None] = self._kept

    def receive(self, notice: Diagnostic) -> None:
        if notice.sqlstate == KEPT:
            self.keep()
        elif notice.sqlstate == ROLLED_BACK:
            self.drop_unkept()
        else:
            self.add(notice.severity_nonlocalized or "NOTICE", notice.message_primary or "")

    def add(self, severity: str, text: str) -> None:
        text = text[:LONGEST_LINE]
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
