"""Channels that redirect, dawdle, or take less than a whole message."""

import json
import os
import time
from pathlib import Path

import certifi
import pytest

from batchwork.notify.channels import Channel, Channels, private_authority
from batchwork.notify.fitting import fit
from batchwork.notify.message import DeliveryError, Message
from support.database import wait_for
from support.outside import tls_context, web_server


@pytest.fixture
def job(db):
    db.insert("contacts", name="team", address="chat")
    db.define("job", "select 1", notify_when="always", notify_to=["team"])
    db.insert("reports", name="big", query="select repeat('x', 5000)")
    db.insert("process_reports", path="job", report="big", attach=True)


def message(body="text", subject="subject", **files):
    return Message(1, "key", 7, "chat", subject, body, files)


def test_a_redirect_is_a_failure(db, job, web):
    codes = [300, 301, 302, 303, 304, 307, 308]
    db.execute("delete from batchwork.contacts")
    for code in codes:
        db.insert("contacts", name="team", address=f"c{code}")
    db.complete("job", *(f"--channel=c{code}=json://{web.host}/status/{code}" for code in codes))
    query = (
        "select error from batchwork.notifications where next_try_at is not null order by address"
    )
    for code, error in zip(codes, db.column(query), strict=True):
        assert error.startswith(f'channel "c{code}": ')
        assert f"{code}. That is a redirect" in error
    assert "/elsewhere" not in [request.path for request in web.requests]


def test_a_post_that_is_refused_as_too_large_goes_without_its_files(db, job, web):
    web.most_bytes = 2000
    db.complete("job", "--channel", f"chat=json://{web.host}")
    _, accepted = (json.loads(request.body) for request in web.requests)
    assert "is not attached: the server refused the message as too large" in accepted["message"]
    assert db.value("select sent_at from batchwork.notifications")


def test_teams_gets_one_message_that_says_what_is_missing(db, job, tmp_path):
    db.define("long", "a *line* é😀\n" * 5000, kind="notify", notify_to=["team"])
    db.insert("process_reports", path="long", report="big", attach=True)
    db.submit("long")
    with web_server(tls_context(tmp_path)) as web:
        channel = "--channel", f"chat=workflows://{web.host}/flow/signature"
        db.drain(*channel)
        assert "certificate verify failed" in db.value("select error from batchwork.notifications")
        db.drain(*channel, env={"SSL_CERT_FILE": str(tmp_path / "cert.pem")})
    (request,) = web.requests
    assert 3000 < len(request.body) < 28_000
    assert "Cut to fit" in request.body
    assert "is not attached: this channel takes no files" in request.body


def test_a_private_authority_is_added_to_the_public_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "")
    monkeypatch.setenv("CURL_CA_BUNDLE", "")
    with pytest.raises(DeliveryError, match="cannot read SSL_CERT_FILE"), private_authority():
        pass
    (tmp_path / "cert.pem").write_text("private")
    with private_authority():
        bundle = Path(os.environ["REQUESTS_CA_BUNDLE"]).read_text()
    assert bundle == certifi.contents() + "\nprivate"


def test_a_cut_message_keeps_all_its_files(web):
    Channel("chat", f"json://{web.host}").send(message("x" * 70_000, a=b"1", b=b"2"))
    (posted,) = (json.loads(request.body) for request in web.requests)
    assert [each["filename"] for each in posted["attachments"]] == ["a", "b"]
    assert "Cut to fit" in posted["message"]


def test_a_file_that_the_service_skips_is_named_afterwards(web):
    channel = Channel("chat", f"gotify://{web.host}/token")
    next(iter(channel._apprise)).attachment_support = True  # as one that takes only images says
    channel.send(message(a=b"1"))
    _, note = (json.loads(request.body)["message"] for request in web.requests)
    assert '"a" is not attached' in note


def test_slack_takes_files_only_from_a_bot():
    assert not Channel("chat", "slack://T1/B2/secret3").takes_files()
    assert Channel("chat", "slack://xoxb-1234-1234-abc124/#ops").takes_files()


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1/B2/secret3",
        "slack://T1/B2/secret3?blocks=yes",
        f"discord://{'1' * 18}/{'a' * 64}",
        "tgram://123456789:abcdefg_hijklmnop/100",
        "mmost://127.0.0.1/token",
        "ntfy://127.0.0.1/topic?mode=private",
        f"twilio://AC{'a' * 32}:{'b' * 32}@15555550100/15555550101",
    ],
)
@pytest.mark.parametrize("line", ["plain words ", "<a&b> *_.!\n", "é😀"])
def test_what_is_cut_makes_one_post(url, line):
    """Nothing is sent: Apprise only prepares the posts."""
    (service,) = Channel("chat", url)._apprise
    long = message(line * 20_000, line * 30, a=b"1")
    long.leave_out(["a"], "no files")
    title, body = fit(service, long)
    (post,) = service._build_send_calls(body=body, title=title, body_format="text")
    assert "…" in post["body"]
    assert "not attached" in body or "left out" in body or service.body_maxlen < 200


def test_a_slow_service_gets_one_copy(db, job, web):
    web.may_answer.clear()
    db.submit("job")
    db.start_runner("--channel", f"chat=json://{web.host}", "--workers", 1)
    wait_for(lambda: web.requests)
    time.sleep(4.3)  # the service's delay: Apprise by itself gives up after 4 seconds
    web.may_answer.set()
    db.wait_until("select sent_at from batchwork.notifications")
    assert len(web.requests) == 1


def test_the_url_may_set_its_own_timeout(web):
    with pytest.raises(DeliveryError, match=r'channel "chat".*timed out'):
        Channels({"chat": f"json://{web.host}/hang?rto=0.1"}).send(message())
