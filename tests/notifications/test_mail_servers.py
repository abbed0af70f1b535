"""Mail servers that refuse, dawdle, or know only ASCII."""

import hmac
import signal
import socketserver
import threading
from urllib.parse import quote

import pytest
from aiosmtpd.smtp import AuthResult

from batchwork.notify import mail
from batchwork.notify import smtp as session
from batchwork.notify.message import DeliveryError, Message
from support.database import wait_for
from support.outside import files_of, text_of

LIMIT = 20_000
STATE = "select sent_at is not null as sent, next_try_at is not null as again, tries from batchwork.notifications"


@pytest.fixture
def job(db):
    db.insert("contacts", name="finance", address="finance@example.com")
    db.define("job", "select 1", notify_when="always", notify_to=["finance"])


def attach(db, size):
    db.insert("reports", name="big", query=f"select repeat('x', {size})")
    db.insert("process_reports", path="job", report="big", attach=True)


def is_large(envelope):
    sizes = [int(option[5:]) for option in envelope.mail_options if option.startswith("SIZE=")]
    return max(sizes) > LIMIT


def send(url, address="a@example.com", body="text", **files):
    mail.MailServer(url).send(Message(1, "key", 1, address, "subject", body, files))


def test_a_report_that_is_too_large_once_encoded_is_left_out_with_a_note(db, job, smtp):
    smtp.stop()
    smtp.start(data_size_limit=10_240_000)
    attach(db, 7_900_000)
    run_id = db.complete("job", "--smtp", smtp.url).run_id
    (received,) = smtp.messages
    assert not files_of(received)
    assert "Result: success" in text_of(received)
    assert (
        f'"big-{run_id}.csv" is not attached: the server refused the message as too large'
        f" (batchwork report {run_id} saves it)"
    ) in text_of(received)
    assert db.row(STATE) == (True, False, 1)


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("MAIL", "550 5.2.3 too long"),
        ("RCPT", "552 too big"),
        ("DATA", "552 5.3.4 too big"),
        ("DATA", "554 no"),
    ],
)
def test_a_refusal_for_size_at_any_step(db, job, smtp, command, reply):
    smtp.replies[command] = lambda envelope: is_large(envelope) and reply
    attach(db, LIMIT)
    db.complete("job", "--smtp", smtp.url)
    (received,) = smtp.messages
    assert "is not attached: the server refused" in text_of(received)


def test_a_refusal_that_was_not_about_the_files_does_not_lose_them(db, job, smtp):
    smtp.refusals["finance@example.com"] = "552 mailbox full"
    attach(db, LIMIT)
    db.complete("job", "--smtp", smtp.url)
    assert db.row(STATE)[:2] == (False, True)
    smtp.refusals.clear()
    db.drain("--smtp", smtp.url)
    assert files_of(smtp.messages[0])


def test_a_refusal_midway_is_heard_though_the_server_hangs_up():
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for reply in b"220 hi", b"250 hi", b"250 ok", b"250 ok", b"354 go", b"552 too big":
                self.wfile.write(reply + b"\r\n")
                self.rfile.readline()

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(DeliveryError) as caught:
            send(f"smtp://127.0.0.1:{server.server_address[1]}", big=bytes(10_000_000))
    assert caught.value.refusal.code == 552


def test_only_an_unknown_recipient_is_given_up(db, job, smtp):
    final = ["550 5.1.1 no such user", "553 5.1.3 bad syntax", "556 5.1.10 null MX"]
    passing = ["504 5.5.2 <batchwork@box>: Sender address rejected", "550 relay not permitted"]
    passing += ["552 too many", "552 5.2.2 full", "553 5.1.8 sender", "550 5.1.0 sender"]
    passing += [
        "554 5.7.1 relay",
        "450 4.1.1 unverified",
        "450 5.1.1 soft",
        "550 5.1.1.9 is banned",
    ]
    for number, reply in enumerate(final + passing):
        smtp.refusals[f"{number}@example.com"] = reply
        db.insert("contacts", name="finance", address=f"{number}@example.com")
    smtp.replies["DATA"] = lambda _: "550 5.1.1 of the sender"
    db.complete("job", "--smtp", smtp.url)
    assert set(
        db.column("select error from batchwork.notifications where next_try_at is null")
    ) == {
        f"mail server 127.0.0.1:{smtp.port}: it refused the recipient: {reply}" for reply in final
    }


def test_acceptance_is_awaited_longer_than_any_other_answer(smtp, monkeypatch):
    assert session.ACCEPTANCE_SECONDS >= 600
    monkeypatch.setattr(mail, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(session.Session, "_patience", 0.5)
    smtp.held = {"DATA"}
    threading.Timer(1.2, smtp.held.clear).start()
    send(smtp.url)
    assert len(smtp.messages) == 1
    smtp.held = {"RCPT"}
    with pytest.raises(DeliveryError, match=r"mail server 127\.0\.0\.1.*timed out"):
        send(smtp.url)


def test_a_slow_acceptance_outlasts_a_stop_and_a_second_runner(db, job, smtp):
    smtp.held = {"DATA", "QUIT"}
    first = db.start_runner("--smtp", smtp.url, "--workers", 1)
    db.submit("job")
    wait_for(lambda: "DATA" in smtp.commands)
    first.send_signal(signal.SIGTERM)
    db.start_runner("--smtp", smtp.url, "--workers", 1)
    db.submit("job")
    wait_for(lambda: smtp.commands.count("DATA") == 2)
    smtp.held = {"QUIT"}
    assert first.wait(10) == 0
    db.wait_until("select count(sent_at) = 2 from batchwork.notifications")
    assert len(smtp.messages) == len(set(smtp.received())) == 2


def test_a_stopping_runner_does_not_hand_over_a_message(db, job, smtp):
    smtp.held = {"RCPT", "DATA"}
    runner = db.start_runner("--smtp", smtp.url, "--workers", 1)
    db.submit("job")
    wait_for(lambda: "RCPT" in smtp.commands)
    runner.signal_family(signal.SIGTERM)
    smtp.held = {"DATA"}
    assert runner.wait(10) == 0
    assert ("DATA" in smtp.commands, db.row(STATE)) == (False, (False, True, 0))
    smtp.held = set()
    db.drain("--smtp", smtp.url)
    assert len(smtp.messages) == 1


def test_an_acceptance_is_recorded_though_the_connection_was_lost_meanwhile(db, job, smtp):
    smtp.held = {"DATA"}
    db.start_runner("--smtp", smtp.url, "--workers", 1)
    db.submit("job")
    wait_for(lambda: "DATA" in smtp.commands)
    assert db.value("""select pg_terminate_backend(pid, 5000) from pg_stat_activity
                       where datname = current_database() and query ~ 'attachments_of'
                           and pid <> pg_backend_pid()""")
    smtp.held = set()
    db.wait_until("select sent_at from batchwork.notifications")
    assert len(smtp.messages) == 1


@pytest.mark.parametrize("mechanism", ["PLAIN", "LOGIN", "CRAM-MD5"])
def test_a_login_that_is_not_ascii(smtp, mechanism):
    user, password = "zoë".encode(), "pä§€".encode()

    async def cram_md5(server, _):
        answer = await server.challenge_auth(b"<1@test>")
        digest = hmac.new(password, b"<1@test>", "md5").hexdigest().encode()
        return AuthResult(success=answer == user + b" " + digest, handled=False)

    smtp.auth_CRAM__MD5 = cram_md5
    smtp.stop()
    smtp.start(
        authenticator=lambda *args: AuthResult(success=args[-1] == (user, password), handled=False),
        auth_require_tls=False,
        auth_exclude_mechanism={"PLAIN", "LOGIN", "CRAM-MD5"} - {mechanism},
    )
    send(f"smtp://{quote(user)}:{quote(password)}@127.0.0.1:{smtp.port}")
    with pytest.raises(DeliveryError, match="refused the login: 535"):
        send(f"smtp://{quote(user)}:wrong@127.0.0.1:{smtp.port}")
    assert len(smtp.messages) == 1


def test_a_domain_that_is_not_ascii_needs_nothing_of_the_server(db, job, smtp):
    smtp.stop()
    smtp.start(enable_SMTPUTF8=False)
    db.execute("update batchwork.contacts set address = 'finance@Straße.example'")
    db.complete("job", "--smtp", f"{smtp.url}?from={quote('Zoë <batch@bücher.example>')}")
    (envelope,), (received,) = smtp.envelopes, smtp.messages
    assert envelope.rcpt_tos == [received["To"]] == ["finance@xn--strae-oqa.example"]
    assert received["From"] == f"Zoë <{envelope.mail_from}>" == "Zoë <batch@xn--bcher-kva.example>"
    assert envelope.content.isascii()


def test_a_mailbox_that_is_not_ascii_needs_smtputf8(smtp):
    send(smtp.url, "zoë@example.com")
    assert "To: zoë@example.com".encode() in smtp.envelopes[0].content
    smtp.stop()
    smtp.start(enable_SMTPUTF8=False)
    with pytest.raises(DeliveryError, match="SMTPUTF8, which zoë@"):
        send(smtp.url, "zoë@example.com")


def test_lines_arrive_as_they_were_written(smtp):
    lines = ["From here", ".", "..", ".x", "QUIT"]
    send(smtp.url, body="\n".join(lines))
    assert text_of(smtp.messages[0]).splitlines() == lines
