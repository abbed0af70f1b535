"""A runner's delivery processes: one for mail and one for channels, so neither holds up the other."""

import logging
import select
import signal
import time
from collections.abc import Callable
from functools import partial

from batchwork.admin import FIRST_POLL_SECONDS, AdminConnection
from batchwork.forking.child import Child, Parent, signal_pipe
from batchwork.notify.message import DeliveryError, Message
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
        admin = AdminConnection(self._settings.conninfo, "batchwork_outbox")
        calls = SenderCalls(admin, self._runner_id)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        sources = [admin.fileno(), signal_pipe()[0]]
        pause = FIRST_POLL_SECONDS
        while not self._stopping:
            if taken := calls.take_message(self._routes):
                self._deliver(calls, Message(**taken))
            elif admin.wakeups() or select.select(sources, [], [], pause)[0]:
                pause = FIRST_POLL_SECONDS
            else:
                pause = min(pause * 3, POLL_SECONDS)

    def _deliver(self, calls: SenderCalls, message: Message) -> None:
        for name, content, excuse in calls.attachments(message.id):
            if excuse:
                message.body += f"\n\n{excuse}"
            else:
                message.files[name] = content
        problem, is_final = None, False
        try:
            self._send(message)
        except Exception as error:  # a message that cannot be sent must not block the others
            problem = self._settings.resources.hide_secrets(str(error) or repr(error)).replace(
                "\0", ""
            )
            is_final = isinstance(error, DeliveryError) and error.is_final
            log.warning("cannot notify %s: %s", message.address, problem)
        calls.complete_message(message.id, problem, is_final)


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
