"""Mail, through the server that --smtp names."""

import contextlib
import email.policy
import mimetypes
import smtplib
import socket
import ssl
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

import idna

from batchwork.errors import BatchworkError
from batchwork.notify.message import DeliveryError, Message
from batchwork.notify.smtp import CONNECT_SECONDS, Session, TlsSession, spell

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
        self._user = unquote_to_bytes(parts.username or "")
        self._password = unquote_to_bytes(parts.password or "")
        self._is_tls = parts.scheme == "smtps"
        self._may_start_tls = not self._is_tls and options.get("starttls") != "no"
        user = unquote(parts.username or "")
        sender = options.get("from") or (
            user if "@" in user else f"batchwork@{socket.gethostname()}"
        )
        address = parseaddr(sender)[1]
        try:
            self._host = _ascii_domain(unquote(parts.hostname))
            self._sender = _ascii_address(address)
        except DeliveryError as error:
            raise BatchworkError(f"--smtp: {error}") from None
        self._from = sender.replace(address, self._sender)

    def send(self, message: Message) -> None:
        recipient = _ascii_address(message.address)
        content = self._compose(message, recipient)
        server = f"mail server {self._host}:{self._port}"
        try:
            with contextlib.closing(self._connect()) as smtp:
                self._log_in(smtp)
                smtp.transfer(self._sender, recipient, content, message.is_withdrawn)
                smtp.say_goodbye()
        except DeliveryError as error:
            raise DeliveryError(f"{server}: {error}", error.refusal) from error
        except smtplib.SMTPResponseException as error:
            words = error.smtp_error
            reply = error.smtp_code, words.encode() if isinstance(words, str) else words
            raise DeliveryError(f"{server}: {spell(reply)}") from error
        except (OSError, ValueError) as error:
            raise DeliveryError(f"{server}: {error}") from error

    def _connect(self) -> Session:
        if self._is_tls:
            context = ssl.create_default_context()
            return TlsSession(self._host, self._port, timeout=CONNECT_SECONDS, context=context)
        return Session(self._host, self._port, timeout=CONNECT_SECONDS)

    def _log_in(self, smtp: Session) -> None:
        smtp.ehlo_or_helo_if_needed()
        is_remote = self._host not in LOOPBACK
        if self._may_start_tls and smtp.has_extn("starttls") and (is_remote or self._user):
            smtp.starttls(context=ssl.create_default_context())
        elif self._may_start_tls and is_remote and self._user:
            raise DeliveryError("it offers no TLS, so the password was not sent")
        if self._user:
            smtp.log_in(self._user, self._password)

    def _compose(self, message: Message, recipient: str) -> bytes:
        needs_utf8 = not (self._sender + recipient).isascii()
        mail = EmailMessage(email.policy.SMTP.clone(cte_type="7bit", utf8=needs_utf8))
        mail["From"] = self._from
        mail["To"] = recipient
        # The library would decode an encoded word, line breaks and all.
        mail["Subject"] = " ".join(message.subject.replace("=?", "= ?").split())
        mail["Date"] = formatdate(localtime=True)
        mail["Message-ID"] = f"<{message.key}@{self._sender.rpartition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(message.text)
        for name, content in message.files.items():
            kind, subtype = (mimetypes.guess_type(name)[0] or "application/octet-stream").split("/")
            charset = {"charset": "utf-8"} if kind == "text" else {}
            mail.add_attachment(content, kind, subtype, filename=name, params=charset)
        return mail.as_bytes()


def _ascii_address(address: str) -> str:
    """Then only a non-ASCII local part needs SMTPUTF8."""
    local, at, domain = address.rpartition("@")
    return f"{local}@{_ascii_domain(domain)}" if at else address


def _ascii_domain(domain: str) -> str:
    # Python's own codec follows IDNA 2003, and would send mail for straße.de to strasse.de.
    try:
        return domain if domain.isascii() else idna.encode(domain, uts46=True).decode()
    except UnicodeError as error:
        raise DeliveryError(f'"{domain}" is not a domain name: {error}') from error
