"""What a program or a server said, for the attempt's log."""

from batchwork.resources import Resources

KEPT_AT_EACH_END = 32 * 1024
LONGEST_REMARK = 300


class Transcript:
    """Keeps the start and the end of any amount of output."""

    def __init__(self, resources: Resources, *other_secrets: str) -> None:
        self._resources = resources
        self._other_secrets = other_secrets
        # A cut may leave part of a secret, which would not be recognized. So more is cut away.
        self._margin = 4096 + 12 * max(map(len, resources.secrets.values()), default=0)
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def add(self, data: bytes) -> None:
        room = KEPT_AT_EACH_END + self._margin
        self.size += len(data)
        fits = room - len(self._head)
        self._head += data[:fits]
        self._tail += data[fits:]
        del self._tail[:-room]

    def text(self) -> str:
        if self.size == len(self._head) + len(self._tail):
            return self._decode(self._head + self._tail)
        head, tail = self._decode(self._head), self._decode(self._tail)
        cut = f"\n[cut: {self.size:,} bytes in all]\n"
        return head[: -self._margin] + cut + tail[self._margin :]

    def last_line(self) -> str:
        return self.text().strip().rpartition("\n")[2][-LONGEST_REMARK:]

    def _decode(self, data: bytearray) -> str:
        return self._resources.hide_secrets(data.decode(errors="replace"), *self._other_secrets)
