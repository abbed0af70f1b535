"""Slack, Teams, webhooks and the rest, through Apprise."""

import logging
from collections.abc import Mapping

import apprise
from apprise.attachment.memory import AttachMemory

from batchwork.errors import BatchworkError
from batchwork.notify.message import DeliveryError, Message


class Channels:
    def __init__(self, urls: Mapping[str, str]) -> None:
        logging.getLogger("apprise").propagate = False  # it logs parts of URLs
        self._services = {name: apprise.Apprise() for name in urls}
        for name, url in urls.items():
            if not self._services[name].add(url):
                raise BatchworkError(
                    f'the URL of channel "{name}" is not one that Apprise knows, such as'
                    " slack://..., or jsons://HOST/PATH for a webhook"
                )
            for service in self._services[name]:
                # Apprise's default sends a message whole, even to a service that must refuse it.
                if "overflow=" not in url:
                    service.overflow_mode = apprise.OverflowMode.SPLIT

    def send(self, message: Message) -> None:
        service = self._services[message.address.lower()]
        files = [AttachMemory(content=data, name=name) for name, data in message.files.items()]
        with apprise.LogCapture(level=logging.WARNING, fmt="%(message)s") as warnings:  # type: ignore[no-untyped-call]
            if not service.notify(
                title=message.subject,
                body=message.body,
                body_format=apprise.NotifyFormat.TEXT,
                attach=files or None,
            ):
                raise DeliveryError(" ".join(warnings.getvalue().split()) or "it was not accepted")
