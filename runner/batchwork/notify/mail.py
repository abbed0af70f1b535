"""Mail, through the server that --smtp names."""

import contextlib
import email.policy
import mimetypes
import smtplib
import socket
import ssl
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from urllib.parse import parse_qsl, unquote, urlsplit

from batchwork.errors import BatchworkError
from batchwork.notify.message import DeliveryError, Message

TIMEOUT_SECONDS = 30
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class MailServer:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._port = parts.port or (465 if parts.scheme == "smtps" else 25)
            options = dict(parse_qsl(parts.query.replace("+", "%2B")))
            if parts.scheme not in ("smtp", "smtps") or not parts.hostname or parts.path.strip("/"):
                raise ValueError
            if parts.fragment or options.keys() - {"from", "starttls"}:
                raise ValueError
        except ValueError:
            raise BatchworkError(
                "--smtp must be smtp://HOST or smtps://HOST. It may have USER:PASSWORD@, :PORT and"
                " ?from=ADDRESS&starttls=no, with special characters percent-encoded"
            ) from None
        self._host = parts.hostname
        self._user, self._password = unquote(parts.username or ""), unquote(parts.password or "")
        self._is_tls = parts.scheme == "smtps"
        self._may_start_tls = not self._is_tls and options.get("starttls") != "no"
        self._sender = options.get("from") or (
            self._user if "@" in self._user else f"batchwork@{socket.gethostname()}"
        )

    def send(self, message: Message) -> None:
        try:
            with contextlib.closing(self._connect()) as smtp:
                self._log_in(smtp)
                smtp.send_message(self._compose(message), to_addrs=[message.address])
                with contextlib.suppress(OSError):  # the message has been accepted
                    smtp.quit()
        except smtplib.SMTPRecipientsRefused as error:
            code, words = error.recipients[message.address]
            reason = f"the mail server refused the address: {code} {words.decode(errors='replace')}"
            # Other refusals, such as of relaying, are mended in the server's settings.
            is_final = code >= 500 and not words.startswith(b"5.7.")
            raise DeliveryError(reason, is_final=is_final) from error
        except OSError as error:
            raise DeliveryError(f"mail server {self._host}:{self._port}: {error}") from error

    def _connect(self) -> smtplib.SMTP:
        if self._is_tls:
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(
                self._host, self._port, timeout=TIMEOUT_SECONDS, context=context
            )
        return smtplib.SMTP(self._host, self._port, timeout=TIMEOUT_SECONDS)

    def _log_in(self, smtp: smtplib.SMTP) -> None:
        smtp.ehlo_or_helo_if_needed()
        is_remote = self._host not in LOOPBACK
        if self._may_start_tls and smtp.has_extn("starttls") and (is_remote or self._user):
            smtp.starttls(context=ssl.create_default_context())
        elif self._may_start_tls and is_remote and self._user:
            raise DeliveryError("the mail server offers no TLS, so the password was not sent")
        if self._user:
            smtp.login(self._user, self._password)

    def _compose(self, message: Message) -> EmailMessage:
        mail = EmailMessage(email.policy.SMTP.clone(cte_type="7bit"))
        mail["From"] = self._sender
        mail["To"] = message.address
        # The library would decode an encoded word, line breaks and all.
        mail["Subject"] = " ".join(message.subject.replace("=?", "= ?").split())
        mail["Date"] = formatdate(localtime=True)
        mail["Message-ID"] = f"<{message.key}@{parseaddr(self._sender)[1].rpartition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        # smtplib would put ">" before a line that it can see starts with "From ".
        mail.set_content(message.body, cte="base64" if "From " in message.body else None)
        for name, content in message.files.items():
            kind, subtype = (mimetypes.guess_type(name)[0] or "application/octet-stream").split("/")
            charset = {"charset": "utf-8"} if kind == "text" else {}
            mail.add_attachment(content, kind, subtype, filename=name, params=charset)
        return mail
