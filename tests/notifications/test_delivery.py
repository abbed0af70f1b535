"""Getting queued messages out, through outages and crashes."""

import json
import signal

import pytest
from aiosmtpd.smtp import AuthResult

from support.database import wait_for
from support.outside import files_of, tls_context


@pytest.fixture(autouse=True)
def job(db):
    db.define("job", "select 1", notify_when="always", notify_to=["finance"])
    db.insert("reports", name="totals", query="select 42 as total")
    db.insert("process_reports", path="job", report="totals", attach=True)


def test_a_notification_survives_an_outage_and_a_crash_and_brings_its_report(db, smtp):
    db.insert("contacts", name="finance", address="finance@example.com")
    smtp.stop()
    runner = db.start_runner("--smtp", smtp.url, "--workers", 1)
    run_id = db.submit("job")
    db.wait_until("select error like '%refused%' from batchwork.notifications")
    assert db.run(run_id).result == "success"

    smtp.stalls = True
    smtp.start()
    wait_for(lambda: smtp.stalled)
    family = runner.family()
    runner.send_signal(signal.SIGKILL)
    runner.wait()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))
    smtp.stalls = False
    db.drain("--smtp", smtp.url)

    (mail,) = smtp.messages
    assert files_of(mail) == {f"totals-{run_id}.csv": b"total\n42\n"}
    assert mail["Message-ID"] == smtp.stalled[0]["Message-ID"]
    assert db.row("select sent_at is not null, error from batchwork.notifications") == (True, None)
    assert (
        db.value("select count(*) from batchwork_private.events where message like 'delivery%'")
        == 1
    )


def test_two_runners_send_each_message_once(db, smtp):
    db.insert("contacts", name="finance", address="finance@example.com")
    for _ in range(2):
        db.start_runner("--smtp", smtp.url, "--workers", 1)
    db.wait_until("select count(*) = 2 from batchwork_private.workers")
    db.execute("select batchwork.submit('job') from generate_series(1, 30)")
    db.wait_until("select count(sent_at) = 30 from batchwork.notifications")
    assert len(smtp.messages) == len(set(smtp.received())) == 30
    assert all(map(files_of, smtp.messages))


def test_only_a_lasting_refusal_is_given_up(db, smtp):
    smtp.refusals = {"gone@example.com": "550 5.1.1 no such user", "full@example.com": "452 full"}
    for name in ("fine", "full", "gone"):
        db.insert("contacts", name="finance", address=f"{name}@example.com")
    assert db.complete("job", "--smtp", smtp.url).result == "success"
    assert db.rows("""select sent_at is not null as sent, next_try_at is not null as again, right(error, 4)
                      from batchwork.notifications order by address""") == [
        (True, False, None),
        (False, True, "full"),
        (False, False, "user"),
    ]


def test_a_login_whose_password_stays_out_of_the_logs(db, smtp):
    def check(server, session, envelope, mechanism, login):
        echo = f"535 not {login.password.decode()}"
        return AuthResult(
            success=login.password == b"p@ss/word",
            handled=False,
            message=None if login.password == b"p@ss/word" else echo,
        )

    smtp.stop()
    smtp.start(authenticator=check, auth_require_tls=False)
    db.insert("contacts", name="finance", address="finance@example.com")
    db.submit("job")
    url = f"smtp://robot:{{}}@127.0.0.1:{smtp.port}?from=batch+x@example.com"
    result = db.cli("run", "--drain", env={"BATCHWORK_SMTP": url.format("wrong%2Fone")})
    error = db.value("select error from batchwork.notifications")
    assert "535" in error
    assert "wrong" not in error + result.stderr
    db.drain("--smtp", url.format("p%40ss%2Fword"))
    assert smtp.messages[0]["From"] == "batch+x@example.com"


def test_a_channel_is_retried_and_a_stalled_mail_server_does_not_hold_it_up(db, smtp, web):
    db.insert("contacts", name="finance", address="Chat")
    db.insert("contacts", name="finance", address="finance@example.com")
    smtp.stalls, web.code = True, 500
    token = "t0ken-that-opens-the-hook"
    runner = db.start_runner(
        "--smtp", smtp.url, env={"BATCHWORK_CHANNEL_CHAT": f"json://{web.host}/{token}"}
    )
    run_id = db.submit("job")
    error = wait_for(
        lambda: db.value("select max(error) from batchwork.notifications where tries > 0")
    )
    assert "500" in error
    web.code = 200
    db.wait_until("select sent_at from batchwork.notifications")
    posted = json.loads(web.requests[-1].body)
    assert posted["title"] == f"[Batchwork] job: success (run {run_id})"
    assert posted["attachments"][0]["filename"] == f"totals-{run_id}.csv"
    assert token not in error + runner.log.read_text()


def test_clearing_a_run_does_not_lose_its_unsent_message(db, smtp):
    db.insert("contacts", name="finance", address="finance@example.com")
    run_id = db.complete("job").run_id
    db.execute("select batchwork_private.forget_runs(array[%s]::bigint[])", run_id)
    db.drain("--smtp", smtp.url)
    assert files_of(smtp.messages[0])
    db.execute("select batchwork_private.forget_runs('{}')")
    assert db.value("select count(*) from batchwork_private.kept_reports") == 0


@pytest.mark.parametrize(
    "option",
    ["--smtp=imap://u:hunter2@127.0.0.1", "--channel=a=nosuch://hunter2", "--secret=hunter2"],
)
def test_a_bad_setting_stops_the_runner_without_being_repeated(db, option):
    result = db.cli("run", "--drain", option)
    assert result.returncode != 0
    assert "Error: " in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_tls_is_used_and_its_certificate_checked(db, smtp, tmp_path, scheme):
    context = tls_context(tmp_path)
    smtp.stop()
    smtp.start(
        authenticator=lambda *_: AuthResult(success=True),
        auth_require_tls=scheme == "smtp",
        **{"tls_context" if scheme == "smtp" else "ssl_context": context},
    )
    db.insert("contacts", name="finance", address="finance@example.com")
    url = f"{scheme}://robot:hunter2@127.0.0.1:{smtp.port}"
    db.complete("job", "--smtp", url, "--workers", 1)
    assert "certificate verify failed" in db.value("select error from batchwork.notifications")
    db.drain("--smtp", url, "--workers", 1, env={"SSL_CERT_FILE": str(tmp_path / "cert.pem")})
    assert len(smtp.messages) == 1


def test_a_message_too_long_for_its_channel_goes_in_parts_if_the_url_says_so(db, web):
    db.insert("contacts", name="team", address="chat")
    db.define("long", "a line §\n" * 5000, kind="notify", notify_to=["team"])
    db.complete("long", "--channel", f"chat=json://{web.host}?overflow=split")
    parts = [json.loads(request.body)["message"] for request in web.requests]
    assert len(parts) == 2
    assert "".join(parts).count("§") == 5000
