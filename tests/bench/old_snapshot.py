"""What a claim costs after 20,000 jobs have gone through under an old snapshot.

PYTHONPATH=runner:tests python -m bench.old_snapshot
"""

import statistics

from bench.workloads import bench
from faults.old_snapshot import FEEDS, Queue

JOBS = 20_000


def median_ms(queue):
    return statistics.median(queue.measure_claim()[0] for _ in range(51))


def main():
    print(f"{'jobs come by':<14}{'per claim':>10}{'first ms':>10}{'last ms':>10}{'ratio':>8}")
    with bench() as server:
        for feed in FEEDS:
            for per_claim in (1000, 1):
                with server.database() as db:
                    db.execute(f"alter database {db.name} set synchronous_commit = off")
                    queue = Queue(db, feed)
                    queue.hold_snapshot()
                    queue.push(10, 1)
                    first = median_ms(queue)
                    for _ in range(JOBS // per_claim):
                        queue.push(per_claim, per_claim)
                    last = median_ms(queue)
                    ended = db.value(
                        "select count(*) from batchwork.task_log where result = 'success'"
                    )
                    assert ended == JOBS + 10 + 2 * 51 - 1  # the last is still claimed
                print(f"{feed:<14}{per_claim:>10}{first:>10.2f}{last:>10.2f}{last / first:>8.1f}")


if __name__ == "__main__":
    main()
