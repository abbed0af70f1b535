"""An SMTP session. smtplib's own has one timeout for every step, and logs in only in ASCII."""

import base64
import contextlib
import hmac
import re
import smtplib
from collections.abc import Callable

from batchwork.notify.message import DeliveryError, Refusal, Withdrawn

CONNECT_SECONDS = 30
# RFC 5321, 4.5.3.2. A server may deliver a message whose acceptance we did not wait for.
REPLY_SECONDS = 300
ACCEPTANCE_SECONDS = 600
BLOCK_BYTES = 65536

Reply = tuple[int, bytes]


class Session(smtplib.SMTP):
    _patience: float = REPLY_SECONDS

    def getreply(self) -> Reply:
        if self.sock:
            self.sock.settimeout(self._patience)
        return super().getreply()

    def log_in(self, user: bytes, password: bytes) -> None:
        self.ehlo_or_helo_if_needed()
        offered = self.esmtp_features.get("auth", "").upper().split()
        reply = None
        # Some servers offer a mechanism that does not work, so each is tried.
        for mechanism in ("CRAM-MD5", "PLAIN", "LOGIN"):
            if mechanism in offered:
                reply = self._authenticate(mechanism, user, password)
                if reply[0] in (235, 503):  # 503: logged in already
                    return
        if reply is None:
            raise DeliveryError("it offers no login by PLAIN, LOGIN or CRAM-MD5")
        raise DeliveryError(f"it refused the login: {spell(reply)}")

    def _authenticate(self, mechanism: str, user: bytes, password: bytes) -> Reply:
        if mechanism == "PLAIN":
            answers = [b"\0%b\0%b" % (user, password)]
            reply = self.docmd("AUTH PLAIN", base64.b64encode(answers[0]).decode())
        else:
            answers = [user, password]
            reply = self.docmd("AUTH", mechanism)
        if mechanism == "CRAM-MD5" and reply[0] == 334:
            digest = hmac.new(password, base64.b64decode(reply[1]), "md5").hexdigest()
            answers = [b"%b %b" % (user, digest.encode())]
        for answer in answers:
            if reply[0] == 334:
                reply = self.docmd(base64.b64encode(answer).decode())
        return reply

    def transfer(
        self, sender: str, recipient: str, content: bytes, is_withdrawn: Callable[[], bool]
    ) -> None:
        self.ehlo_or_helo_if_needed()
        options = [f"SIZE={len(content)}"] if self.has_extn("size") else []
        if not (sender + recipient).isascii():
            if not self.has_extn("smtputf8"):
                address = sender if recipient.isascii() else recipient
                raise DeliveryError(f"it does not offer SMTPUTF8, which {address} needs")
            options += ["SMTPUTF8", "BODY=8BITMIME"]
        _expect(self.mail(sender, options), "sender", 250)
        _expect(self.rcpt(recipient), "recipient", 250, 251)
        _expect(self.docmd("DATA"), "content", 354)
        self._write(re.sub(rb"(?m)^\.", b"..", content.removesuffix(b"\r\n")) + b"\r\n")
        # The dot commits the server, and a stopping runner may not live to hear its answer.
        if is_withdrawn():
            raise Withdrawn
        self._write(b".\r\n")
        self._patience = ACCEPTANCE_SECONDS
        try:
            reply = self.getreply()
        except OSError as error:
            raise DeliveryError(f"it did not say whether it took the message: {error}") from error
        _expect(reply, "content", 250)

    def say_goodbye(self) -> None:
        """Does not wait for the answer: the acceptance is still to be recorded."""
        with contextlib.suppress(OSError):
            self.putcmd("QUIT")

    def _write(self, data: bytes) -> None:
        assert self.sock
        try:
            for start in range(0, len(data), BLOCK_BYTES):  # the timeout is for each call
                self.sock.sendall(data[start : start + BLOCK_BYTES])
        except TimeoutError:
            raise
        except OSError:  # a server may refuse a large message midway, and hang up
            _expect(self.getreply(), "content")


class TlsSession(Session, smtplib.SMTP_SSL):
    pass


def spell(reply: Reply) -> str:
    return f"{reply[0]} " + reply[1].decode(errors="replace").replace("\n", " ")


def _expect(reply: Reply, stage: str, *codes: int) -> None:
    if reply[0] not in codes:
        status = re.match(rb"[45]\.\d{1,3}\.\d{1,3}(?!\S)", reply[1])
        refusal = Refusal(stage, reply[0], status[0].decode() if status else None)
        raise DeliveryError(f"it refused the {stage}: {spell(reply)}", refusal)
