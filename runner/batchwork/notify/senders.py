"""A runner's delivery processes: one for mail and one for channels, so neither holds up the other."""

import contextlib
import dataclasses
import logging
import select
import signal
import time
from collections.abc import Callable
from functools import partial

import psycopg

from batchwork.admin import FIRST_POLL_SECONDS, AdminConnection
from batchwork.errors import BatchworkError
from batchwork.forking.child import Child, Parent, signal_pipe
from batchwork.notify.message import DeliveryError, Message, Refusal, Withdrawn
from batchwork.protocol import RunnerCalls, SenderCalls
from batchwork.settings import RunnerSettings

log = logging.getLogger(__name__)

MAIL = "@"
POLL_SECONDS = 1.0

Send = Callable[[Message], None]


class Sender(Child):
    def __init__(
        self,
        settings: RunnerSettings,
        routes: tuple[str, ...],
        send: Send,
        runner_id: int,
        parent: Parent,
    ) -> None:
        self._settings = settings
        self._routes = list(routes)
        self._send = send
        self._runner_id = runner_id
        self._stopping = False
        super().__init__(parent)

    def main(self) -> None:
        self._connect()
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        signals = signal_pipe()[0]
        pause = FIRST_POLL_SECONDS
        while not self._stopping:
            admin = self._calls.admin
            if taken := self._calls.take_message(self._routes):
                with contextlib.suppress(Withdrawn):  # it is free again when the runner retires
                    self._deliver(Message(**taken, is_withdrawn=lambda: self._stopping))
            elif admin.wakeups() or select.select([admin.fileno(), signals], [], [], pause)[0]:
                pause = FIRST_POLL_SECONDS
            else:
                pause = min(pause * 3, POLL_SECONDS)

    def _connect(self) -> None:
        admin = AdminConnection(self._settings.conninfo, "batchwork_outbox")
        self._calls = SenderCalls(admin, self._runner_id)

    def _deliver(self, message: Message) -> None:
        for name, content, excuse in self._calls.attachments(message.id):
            if excuse:
                message.notes.append(excuse)
            else:
                message.files[name] = content
        while reason := self._complete(message, *self._try(message)):
            message.leave_out(message.files, reason)

    def _try(self, message: Message) -> tuple[str | None, Refusal | None]:
        try:
            self._send(message)
        except Withdrawn:
            raise
        except Exception as error:  # a message that cannot be sent must not block the others
            problem = self._settings.resources.hide_secrets(str(error) or repr(error)).replace(
                "\0", ""
            )
            log.warning("cannot notify %s: %s", message.address, problem)
            return problem, error.refusal if isinstance(error, DeliveryError) else None
        return None, None

    def _complete(
        self, message: Message, problem: str | None, refusal: Refusal | None
    ) -> str | None:
        """Outlasts a lost connection: a message that is not recorded as sent goes again."""
        answer = dataclasses.astuple(refusal) if refusal else (None, None, None)
        while True:
            try:
                return self._calls.complete_message(
                    message.id, bool(message.files), problem, *answer
                )
            except psycopg.Error:
                if not self._calls.admin.db.closed:
                    raise
            try:
                self._connect()
            except (psycopg.Error, BatchworkError):
                time.sleep(POLL_SECONDS)  # the supervisor ends us when its lease runs out


class Senders:
    def __init__(self, settings: RunnerSettings, parent: Parent) -> None:
        self._start = partial(Sender, settings, parent=parent)
        self._sends: dict[tuple[str, ...], Send] = {}
        self._running: dict[tuple[str, ...], Sender] = {}
        if settings.resources.smtp:
            from batchwork.notify.mail import MailServer

            self._sends[MAIL,] = MailServer(settings.resources.smtp).send
        if channels := settings.resources.channels:
            from batchwork.notify.channels import Channels

            self._sends[tuple(channels)] = Channels(channels).send
        self.routes = [route for routes in self._sends for route in routes]

    def keep_alive(self, calls: RunnerCalls) -> None:
        assert calls.id is not None
        for routes, send in self._sends.items():
            if sender := self._running.get(routes):
                if sender.exit_code is None or time.monotonic() < sender.started + POLL_SECONDS:
                    continue
                log.warning("a sender ended: %s", sender.exit_reason())
                del self._running[routes]
            else:
                calls.offer_routes(self.routes)
                self._running[routes] = self._start(routes, send, calls.id)

    def have_stopped(self) -> bool:
        """Asks them to, after the message in hand."""
        for sender in self._running.values():
            sender.ask_to_stop()
        return all(sender.exit_code is not None for sender in self._running.values())

    def kill(self) -> None:
        while self._running:
            self._running.popitem()[1].kill()
