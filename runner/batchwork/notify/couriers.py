"""A runner's delivery processes: one for mail and one for channels, so neither holds up the other."""

import logging
import select
import signal
import time
from collections.abc import Callable
from functools import partial

from batchwork.notify.message import DeliveryError, Message
from batchwork.runtime.children import Child, signal_pipe
from batchwork.runtime.control import Control
from batchwork.runtime.settings import RunnerSettings

log = logging.getLogger(__name__)

MAIL = "@"
FIRST_LOOK_SECONDS = 0.04
POLL_SECONDS = 1.0

Send = Callable[[Message], None]


class Courier(Child):
    def __init__(
        self,
        settings: RunnerSettings,
        routes: tuple[str, ...],
        send: Send,
        runner_id: int,
        lifeline: tuple[int, int],
        let_go: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._routes = list(routes)
        self._send = send
        self._runner_id = runner_id
        self._stopping = False
        super().__init__(lifeline, let_go)

    def main(self) -> None:
        control = Control(self._settings.conninfo, "batchwork_outbox")
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_stopping", True))
        sources = [control.fileno(), signal_pipe()[0]]
        pause = FIRST_LOOK_SECONDS
        while not self._stopping:
            if taken := control.call_as_admin("take_message", self._runner_id, self._routes):
                self._deliver(control, Message(**taken))
            elif control.wakeups() or select.select(sources, [], [], pause)[0]:
                pause = FIRST_LOOK_SECONDS
            else:
                pause = min(pause * 3, POLL_SECONDS)

    def _deliver(self, control: Control, message: Message) -> None:
        query = "select * from batchwork_private.attachments_of(current_user, %s)"
        for name, content, excuse in control.db.execute(query, [message.id], binary=True):
            if excuse:
                message.body += f"\n\n{excuse}"
            else:
                message.files[name] = content
        problem, is_final = None, False
        try:
            self._send(message)
        except Exception as error:  # a message that cannot be sent must not block the others
            problem = self._settings.tools.hide_secrets(str(error) or repr(error)).replace("\0", "")
            is_final = isinstance(error, DeliveryError) and error.is_final
            log.warning("cannot notify %s: %s", message.address, problem)
        control.call_as_admin("settle_message", self._runner_id, message.id, problem, is_final)


class Couriers:
    def __init__(self, settings: RunnerSettings, lifeline: tuple[int, int]) -> None:
        self._start = partial(Courier, settings, lifeline=lifeline)
        self._senders: dict[tuple[str, ...], Send] = {}
        self._running: dict[tuple[str, ...], Courier] = {}
        if settings.tools.smtp:
            from batchwork.notify.mail import MailServer

            self._senders[MAIL,] = MailServer(settings.tools.smtp).send
        if channels := settings.tools.channels:
            from batchwork.notify.channels import Channels

            self._senders[tuple(channels)] = Channels(channels).send
        self.routes = [route for routes in self._senders for route in routes]

    def keep_alive(self, runner_id: int, control: Control) -> None:
        for routes, send in self._senders.items():
            if courier := self._running.get(routes):
                if courier.exit_code is None or time.monotonic() < courier.started + POLL_SECONDS:
                    continue
                log.warning("a courier ended: %s", courier.cause_of_death())
                del self._running[routes]
            else:
                control.call_as_admin("offer_routes", runner_id, self.routes)
                self._running[routes] = self._start(routes, send, runner_id, let_go=control.abandon)

    def have_stopped(self) -> bool:
        """Asks them to, after the message in hand."""
        for courier in self._running.values():
            courier.ask_to_stop()
        return all(courier.exit_code is not None for courier in self._running.values())

    def kill(self) -> None:
        while self._running:
            self._running.popitem()[1].kill()
