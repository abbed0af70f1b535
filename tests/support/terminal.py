"""The `batchwork` command on a pseudo-terminal."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import sys

from support.database import wait_for

ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal(subprocess.Popen):
    def __init__(self, db, *args, columns=80):
        self.screen, device = pty.openpty()
        self._received = b""
        environment = db.environment(COLUMNS=str(columns), LINES="50", TERM="xterm")
        environment.pop("NO_COLOR", None)
        command = [sys.executable, "-m", "batchwork", *map(str, args)]
        super().__init__(
            command,
            env=environment,
            stdin=device,
            stdout=device,
            stderr=device,
            # Tests that a shell started in the background would pass on an ignored Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(device)

    def __exit__(self, *_):
        self.kill()
        self.wait()
        os.close(self.screen)

    @property
    def raw(self):
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while select.select([self.screen], [], [], 0)[0] and (
                data := os.read(self.screen, 65536)
            ):
                self._received += data
        return self._received.decode(errors="replace")

    @property
    def text(self):
        return ESCAPE.sub("", self.raw).replace("\r", "")

    def wait_for(self, pattern):
        wait_for(lambda: re.search(pattern, self.text))

    def finish(self):
        wait_for(lambda: (self.raw, self.poll())[1] is not None)
        return self.text
