import pytest

from faults.old_snapshot import FEEDS, Queue

JOBS = 20_000


@pytest.mark.parametrize("feed", FEEDS)
def test_a_late_claim_reads_little_of_what_an_old_snapshot_keeps(db, feed):
    queue = Queue(db, feed)
    queue.hold_snapshot()
    queue.push(JOBS, per_claim=1000)
    queue.push(1, per_claim=1)
    buffers = min(queue.measure_claim()[1] for _ in range(3))
    assert buffers < JOBS / 10
