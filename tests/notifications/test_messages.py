"""Who is told what, and when."""

import psycopg
import pytest

from support.database import wait_for
from support.outside import text_of

BODIES = {
    "success": "select 1",
    "warning": "begin raise warning 'odd'; end",
    "error": "select 1/0",
}


@pytest.fixture(autouse=True)
def contacts(db):
    for name in ("finance", "ops"):
        db.insert("contacts", name=name, address=f"{name}@example.com")


def told(db):
    return sorted(db.rows("select path, address from batchwork.notifications"))


def test_each_frequency_with_each_result(db, smtp):
    for when in ("never", "always", "not_success", "failure"):
        for result, body in BODIES.items():
            db.define(f"{when} {result}", body, notify_when=when, notify_to=["finance"])
            db.submit(f"{when} {result}")
    db.drain("--smtp", smtp.url)
    assert [path for path, _ in told(db)] == [
        "always error",
        "always success",
        "always warning",
        "failure error",
        "not_success error",
        "not_success warning",
    ]
    assert len(smtp.messages) == 6
    assert db.value(
        "select bool_and(sent_at is not null and error is null) from batchwork.notifications"
    )


def test_every_way_that_a_step_ends_notifies_once(db):
    always = {"notify_when": "always", "notify_to": ["finance"]}
    db.define("busy", "select 1")
    db.define("burst", "select 1")
    db.execute(
        "update batchwork.processes set notify_when = 'always', notify_to = '{finance}' where path = 'burst'"
    )
    db.execute("""insert into batchwork.scheduled_jobs (job_name)
                  select case when i % 10 = 0 then 'burst' else 'busy' end from generate_series(1, 300) i""")
    db.define("group", kind="group", **always)
    db.define("group/child", "select 1", **always)
    db.define("group/off", "select 1", enabled=False, **always)
    db.define("records", "select item.i", items="select generate_series(1, 5) i", **always)
    db.define("retried", "select 1/0", retries=2, retry_wait="1 ms", **always)
    db.define("timed", "select pg_sleep(60)", timeout="100 ms", **always)
    db.define("strict", "begin isolation level serializable; select 1; commit", **always)
    db.define("canceled", "select 1", **always)
    for path in ("group", "records", "retried", "timed", "strict"):
        db.submit(path)
    db.execute("select batchwork.cancel(%s)", db.submit("canceled"))
    db.drain()
    once = ["canceled", "group", "group/child", "records", "retried", "strict", "timed"]
    assert [path for path, _ in told(db)] == ["burst"] * 30 + once
    assert set(db.column("select error from batchwork.notifications")) == {
        "waiting for a runner that has --smtp"
    }


def test_the_message_gives_path_result_counts_and_reason(db, smtp):
    db.define(
        "bill",
        "select 1 / (item.i - 2)",
        items="select generate_series(1, 5) i",
        notify_when="failure",
        notify_to=["finance"],
    )
    run = db.complete("bill", "--smtp", smtp.url)
    assert smtp.received() == [
        ("finance@example.com", f"[Batchwork] bill: error (run {run.run_id})")
    ]
    for words in ("Process: bill", "5 in all, 1 done, 1 rejected", "division by zero"):
        assert words in text_of(smtp.messages[0])


def test_a_group_role_means_its_members_and_an_unknown_name_is_logged(db):
    team, subteam, ann, bob = (db.new_role(name).role for name in ("team", "sub", "ann", "bob"))
    db.superuser().execute(f"grant {team} to {subteam}, {ann}; grant {subteam} to {ann}, {bob}")
    db.insert("contacts", name=ann, address="ann@example.com")
    db.insert("contacts", name=bob, address="bob@example.com")
    db.define("job", "select 1", notify_when="always", notify_to=[team, ann, "typo"])
    assert db.complete("job").result == "success"
    rows = db.rows("select address, error from batchwork.notifications order by address")
    assert [row.address for row in rows] == ["ann@example.com", "bob@example.com", None]
    assert '"typo" has no address' in rows[2].error


def test_settings_hear_of_trouble_that_names_nobody(db):
    db.execute("update batchwork.settings set notify_to = '{ops}'")
    db.define("fine", "select 1")
    db.define("plain", "select 1/0")
    db.define("own", "select 1/0", notify_when="failure", notify_to=["finance"])
    db.define("group", kind="group")
    db.define("group/child", "select 1/0")
    for path in ("fine", "plain", "own", "group"):
        db.insert("scheduled_jobs", job_name=path)
    db.set_clock("2100-01-01 00:00Z")
    db.define("missed", "select 1")
    db.insert("scheduled_jobs", job_name="missed", repeat="hourly", on_missed="skip")
    db.set_clock("2100-01-01 05:30Z")
    db.drain()
    assert told(db) == [
        ("group", "ops@example.com"),
        ("missed", "ops@example.com"),
        ("own", "finance@example.com"),
        ("plain", "ops@example.com"),
    ]
    assert "missed the firings" in db.value(
        "select body from batchwork.notifications where path = 'missed'"
    )


def test_alert_after_is_raised_once_for_a_slow_run_and_for_one_that_cannot_start(db, smtp):
    db.execute("update batchwork.settings set notify_to = '{ops}'; select pg_advisory_lock(1)")
    db.define("slow", "select pg_advisory_xact_lock(1)")
    db.define("stuck", "select 1", queue="nowhere", notify_to=["finance"])
    db.define("quick", "select 1")
    for path, limit in (("slow", "300 ms"), ("stuck", "300 ms"), ("quick", "1 hour")):
        db.insert("scheduled_jobs", job_name=path, alert_after=limit)
    for _ in range(2):
        db.start_runner("--smtp", smtp.url, "--workers", 1)
    wait_for(lambda: len(smtp.messages) == 2)
    db.execute("select pg_advisory_unlock(1)")
    db.wait_until("select count(*) = 2 from batchwork.task_log where result = 'success'")
    assert told(db) == [("slow", "ops@example.com"), ("stuck", "finance@example.com")]
    assert any('serves queue "nowhere"' in text_of(mail) for mail in smtp.messages)


def test_the_notify_kind_sends_its_body_as_text(db, smtp):
    subject = "Clôture\r\nBcc: x@example.com =?utf-8?q?=0ABcc:_y@example.com?="
    body = "<b>Prêt</b>\n.\nFrom here"
    db.define("tell", body, kind="notify", notify_to=["finance"], options={"subject": subject})
    db.define("mute", "hello", kind="notify")
    mute = db.submit("mute")
    assert db.complete("tell", "--smtp", smtp.url).result == "success"
    assert db.run(mute).message == "nobody was notified: notify_to is empty"
    (mail,) = smtp.messages
    assert (mail["Bcc"], mail.get_content_type()) == (None, "text/plain")
    assert mail["Subject"].startswith("Clôture Bcc: x@")
    assert text_of(mail).splitlines() == body.splitlines()


def test_other_roles_see_their_own_notifications_and_no_contacts(db):
    ann = db.new_role("ann")
    db.define("job", "select 1", notify_when="always", notify_to=["finance"])
    db.execute("select batchwork.permit(%s, 'job', 'run')", ann.role)
    db.submit("job")
    own = ann.submit("job")
    db.drain()
    assert ann.column("select run_id from batchwork.notifications") == [own]
    assert ann.rows("select * from batchwork.contacts") == []
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        ann.insert("contacts", name="finance", address="ann@example.com")
