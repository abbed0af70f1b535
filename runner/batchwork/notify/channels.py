"""Slack, Teams, webhooks and the rest, through Apprise."""

import contextlib
import dataclasses
import io
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import apprise
import certifi
from apprise.attachment.memory import AttachMemory
from apprise.plugins.slack import NotifySlack, SlackMode
from apprise.plugins.workflows import NotifyWorkflows

from batchwork.errors import BatchworkError
from batchwork.notify.fitting import fit
from batchwork.notify.message import DeliveryError, Message, Refusal

# Apprise waits 4 seconds, and a slower service would get a copy with every try.
CONNECT_SECONDS = 30
REPLY_SECONDS = 120
MESSAGE_SECONDS = 600
# Apprise allows Teams 1,000 characters. It takes 28 kB of JSON, in which a byte can become six.
TEAMS_BYTES = 4000


class Channels:
    def __init__(self, urls: Mapping[str, str]) -> None:
        logger = logging.getLogger("apprise")
        logger.propagate = False  # it logs parts of URLs
        logger.setLevel(logging.WARNING)
        self._channels = {name: Channel(name, url) for name, url in urls.items()}

    def send(self, message: Message) -> None:
        name = message.address.lower()
        try:
            with private_authority():
                self._channels[name].send(message)
        except DeliveryError as error:
            raise DeliveryError(f'channel "{name}": {error}', error.refusal) from error


class Channel:
    def __init__(self, name: str, url: str) -> None:
        # After a 301, 302 or 303 the request would be repeated without its body, and succeed.
        asset = apprise.AppriseAsset(service_timeout=MESSAGE_SECONDS, http_redirects=False)
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(url):
            raise BatchworkError(
                f'the URL of channel "{name}" is not one that Apprise knows, such as'
                " slack://..., or jsons://HOST/PATH for a webhook"
            )
        options = dict(re.findall(r"[?&](\w+)=([^&\s,]*)", url.lower()))
        self._cuts = options.get("overflow", "truncate") == "truncate"
        for service in self._apprise:
            if self._cuts:
                service.overflow_mode = apprise.OverflowMode.SPLIT  # unlike TRUNCATE, keeps files
            if "cto" not in options:
                service.socket_connect_timeout = CONNECT_SECONDS
            if "rto" not in options:
                service.socket_read_timeout = REPLY_SECONDS
            if isinstance(service, NotifyWorkflows):
                service.body_maxlen, service.maxlen_in_bytes = TEAMS_BYTES, True

    def takes_files(self) -> bool:
        return any(
            service.attachment_support
            and not (isinstance(service, NotifySlack) and service.mode != SlackMode.BOT)
            for service in self._apprise
        )

    def send(self, message: Message) -> None:
        if not self.takes_files():
            message.leave_out(message.files, "this channel takes no files")
        # Some services take only images, and skip other files in silence.
        if skipped := self._post(message):
            note = dataclasses.replace(
                message, body="About the last message:", files=dict(message.files), notes=[]
            )
            note.leave_out(skipped, "this channel does not take such a file")
            note.files.clear()
            self._post(note)

    def _post(self, message: Message) -> list[str]:
        """Returns the names of the files that were not sent."""
        title, body = message.subject, message.text
        if self._cuts:
            fitted = (fit(service, message) for service in self._apprise)
            title, body = min(fitted, key=lambda texts: len(texts[1]))
        files = {name: _File(content=data, name=name) for name, data in message.files.items()}
        logger, complaints = logging.getLogger("apprise"), _Complaints(logging.WARNING)
        logger.addHandler(complaints)
        try:
            is_sent = self._apprise.notify(
                title=title,
                body=body,
                body_format=apprise.NotifyFormat.TEXT,
                attach=list(files.values()) or None,
            )
        finally:
            logger.removeHandler(complaints)
        if not is_sent:
            raise complaints.as_error()
        return [name for name, file in files.items() if not file.was_read]


class _File(AttachMemory):
    was_read = False

    def open(self, *args: Any, **kwargs: Any) -> io.BytesIO:
        self.was_read = True
        return super().open(*args, **kwargs)

    def base64(self, *args: Any, **kwargs: Any) -> str | bytes:
        self.was_read = True
        return super().base64(*args, **kwargs)


class _Complaints(logging.Handler):
    """Apprise tells why a post failed, and its HTTP status, only to its log."""

    _said = ""

    def emit(self, record: logging.LogRecord) -> None:
        self._said += f" {record.getMessage()}"
        # It leaves out the exception in hand, whose root has the reason but not the URL.
        cause = sys.exception()
        while cause and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        if isinstance(cause, OSError) and not type(cause).__module__.startswith("requests"):
            self._said += f" ({cause})"

    def as_error(self) -> DeliveryError:
        reason = " ".join(self._said.split()) or "it was not accepted"
        if not (status := re.search(r"\berror=(\d{3})\b", reason)):
            return DeliveryError(reason)
        if status[1].startswith("3"):
            reason += " That is a redirect: give --channel the new address."
        return DeliveryError(reason, Refusal("http", int(status[1])))


@contextlib.contextmanager
def private_authority() -> Iterator[None]:
    """Requests ignores SSL_CERT_FILE. It is added to the usual authorities, which Slack needs."""
    if not (private := os.environ.get("SSL_CERT_FILE")):
        yield
        return
    before = os.environ.get("REQUESTS_CA_BUNDLE", "")
    usual = Path(before or os.environ.get("CURL_CA_BUNDLE") or certifi.where())
    if not usual.is_file():  # a folder of authorities cannot be added to
        yield
        return
    try:
        authorities = usual.read_bytes() + b"\n" + Path(private).read_bytes()
    except OSError as error:
        raise DeliveryError(f"cannot read SSL_CERT_FILE: {error}") from error
    with tempfile.NamedTemporaryFile(suffix=".pem") as bundle:
        bundle.write(authorities)
        bundle.flush()
        os.environ["REQUESTS_CA_BUNDLE"] = bundle.name
        try:
            yield
        finally:
            os.environ["REQUESTS_CA_BUNDLE"] = before
