"""What a handler says is logged without the runner's secrets."""

from support.billing import series
from support.tree import role_with

TOKEN = "t0p/\\s3cret'é"
LOGS = ["task_log", "step_log", "attempt_log", "rejected_records", "notifications"]


def test_an_owner_reads_none_in_the_log(db):
    ana = role_with(db, "run", "")
    batch = {"items": series(3), "transaction_mode": "continue"}
    told = {"kind": "python", "notify_when": "always", "notify_to": ["nobody"]}
    runs = []
    for handler in "raises", "warns", "sends", "logs in":
        runs.append(ana.submit(db.define(handler, handler, **told).path))
        runs.append(ana.submit(db.define(f"{handler} batch", handler, **told, **batch).path))
    guess = ana.submit(db.define("guess", f"raise exception $${TOKEN}$$").path)
    db.drain("--import", "rights.leaking", env={"BATCHWORK_SECRET_TOKEN": TOKEN})
    for run_id in runs:
        query = "select string_agg(t::text, '') from batchwork.{} t where run_id = %s"
        said = str([ana.value(query.format(log), run_id) for log in LOGS])
        assert "[hidden]" in said
        assert "s3cret" not in said
        assert f"password={db.role}" not in said
    assert ana.run(guess).message == TOKEN
