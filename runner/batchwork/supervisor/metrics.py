"""Prometheus metrics. They come from the views at each scrape, so every runner gives the same."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

import psycopg

from batchwork import database
from batchwork.admin import with_defaults
from batchwork.errors import BatchworkError, describe
from batchwork.forking.child import Child, Parent

try:
    from prometheus_client import CollectorRegistry, start_http_server
    from prometheus_client.core import GaugeMetricFamily as Gauge
    from prometheus_client.registry import Collector
except ImportError as error:
    raise BatchworkError("--metrics-port needs an extra: pip install '.[metrics]'") from error

log = logging.getLogger(__name__)

OF_HEALTH = {
    "runners": ("runners", "Runners that are up."),
    "last_tick": ("last_tick_age_seconds", "Time since a runner looked for due jobs."),
    "paused": ("paused", "1 while settings.paused is true."),
    "backlog": ("backlog", "Due jobs and ready steps that wait for a worker."),
    "overdue_jobs": ("overdue_jobs", "Jobs that should have fired over a minute ago."),
    "unserved": ("unserved", "Reasons why work, waiting or scheduled, has no runner."),
    "old_transaction": ("oldest_transaction_age", "Transactions begun since the oldest open one."),
}
HEALTH = (
    "select aspect, bool_and(healthy), sum(value)::float8 from batchwork.health group by aspect"
)
WORKERS = "select coalesce(sum(busy), 0)::int, coalesce(sum(workers - busy), 0)::int from batchwork.runners"
STATES = ("pending", "running", "success", "warning", "error", "canceled", "skipped")
RECENT_RUNS = """
    select coalesce(result, status), count(*)
    from (select result, status from batchwork.task_log order by run_id desc limit 1000) run group by 1
"""


def _labelled(name: str, meaning: str, label: str, values: dict[str, Any]) -> Gauge:
    gauge = Gauge(f"batchwork_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


def _read(db: database.Connection) -> Iterator[Gauge]:
    db.execute("set statement_timeout = '5s'")
    health = db.execute(HEALTH).fetchall()
    verdicts = {aspect: int(healthy) for aspect, healthy, _ in health}
    yield _labelled("healthy", "0 when somebody should act.", "aspect", verdicts)
    for aspect, _, value in health:
        if aspect in OF_HEALTH and value is not None:
            name, meaning = OF_HEALTH[aspect]
            yield Gauge(f"batchwork_{name}", meaning, value)
    ((busy, idle),) = db.execute(WORKERS)
    yield _labelled("workers", "Workers of all runners.", "state", {"busy": busy, "idle": idle})
    recent = dict.fromkeys(STATES, 0) | dict(db.execute(RECENT_RUNS).fetchall())
    yield _labelled("recent_runs", "The newest 1,000 runs.", "state", recent)


class FromViews(Collector):
    def __init__(self, conninfo: str) -> None:
        self._conninfo = with_defaults(conninfo)
        self._one_connection = threading.Lock()

    def collect(self) -> list[Gauge]:
        try:
            with self._one_connection, database.connect(self._conninfo) as db:
                gauges = list(_read(db))
        except (BatchworkError, psycopg.Error) as error:
            log.warning("no metrics: %s", describe(error))
            gauges = []
        return [Gauge("batchwork_up", "1 if the database answers.", int(bool(gauges))), *gauges]


class MetricsProcess(Child):
    """A process of its own, because the supervisor forks and so must have no threads."""

    def __init__(self, conninfo: str, host: str, port: int) -> None:
        self._conninfo = conninfo
        self._address = host, port
        super().__init__(Parent())

    def main(self) -> None:
        host, port = self._address
        registry = CollectorRegistry()
        registry.register(FromViews(self._conninfo))
        try:
            server, thread = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            self.die(1, f"cannot serve metrics on {host}, port {port}: {error}")
        self._to_parent.send(server.server_port)
        thread.join()

    def wait_for_port(self) -> int:
        said = self._from_child.recv()
        if not isinstance(said, int):
            raise BatchworkError(said)
        return said


@contextlib.contextmanager
def serving(conninfo: str, host: str, port: int) -> Iterator[None]:
    process = MetricsProcess(conninfo, host, port)
    try:
        log.info("metrics on %s, port %s", host, process.wait_for_port())
        yield
    finally:
        process.kill()
