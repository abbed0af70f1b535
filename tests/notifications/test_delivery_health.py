"""What `health` says of deliveries."""

HEALTH = "select healthy, value from batchwork.health where aspect = 'notifications'"


def test_mail_that_keeps_failing_is_unhealthy(db, smtp):
    db.define("job", "select 1", notify_when="always", notify_to=["finance"])
    for name, reply in ("far", "550 relay not permitted"), ("gone", "550 5.1.1 no such user"):
        db.insert("contacts", name="finance", address=f"{name}@example.com")
        smtp.refusals[f"{name}@example.com"] = reply
    db.complete("job", "--smtp", smtp.url)
    db.drain("--smtp", smtp.url)
    assert db.row(HEALTH) == (True, 0)
    db.execute("update batchwork_private.outbox set queued_at = queued_at - interval '11 minutes'")
    assert db.row(HEALTH) == (False, 1)
    smtp.refusals.clear()
    db.drain("--smtp", smtp.url)
    assert db.row(HEALTH) == (True, 0)
