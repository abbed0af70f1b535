import pytest

from batchwork.runtime.worker import CLAIMS_PER_ID
from faults.old_snapshot import FEEDS, Queue

JOBS = 20_000


@pytest.mark.parametrize("feed", FEEDS)
def test_a_late_claim_reads_little_of_what_an_old_snapshot_keeps(db, feed):
    queue = Queue(db, feed)
    queue.hold_snapshot()
    queue.push(JOBS, per_claim=1000)
    buffers = min(queue.measure_claim()[1] for _ in range(3))
    assert buffers < JOBS / 10


def test_a_busy_worker_leaves_its_rows_old_versions_behind_and_keeps_its_session(db):
    db.define("p", "select 1", timeout="1 minute")  # so that each run is a claim
    db.start_runner("--workers", 1)
    db.wait_for_end(db.submit("p"))
    first_id = db.value("select id from batchwork_private.workers")
    for _ in range(CLAIMS_PER_ID + 5):
        run_id = db.submit("p")
    db.wait_for_end(run_id)
    assert db.value("select id from batchwork_private.workers") != first_id
    assert db.column("select distinct (result, backend_pid) from batchwork.attempt_log") == [
        ("success", str(db.value("select backend_pid from batchwork_private.sessions")))
    ]
