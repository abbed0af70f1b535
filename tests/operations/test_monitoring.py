"""A runner's metrics and its log."""

import json
import re

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from support.database import wait_for


def scrape(port):
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=30).text
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def listeners(processes):
    return [
        tuple(socket.laddr)
        for process in processes
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    ]


def test_metrics_are_served_on_loopback_and_end_with_the_runner(db):
    db.define("fails", "select 1 / 0")
    db.define("elsewhere", "select 1", queue="other")
    db.submit("elsewhere")
    runner = db.start_runner("--metrics-port", 0, "--workers", 2)
    db.wait_for_end(db.submit("fails"))
    port = int(re.search(r"port (\d+)", runner.log.read_text())[1])
    family = runner.family()
    assert listeners(family) == [("127.0.0.1", port)]

    wait_for(lambda: scrape(port)["batchwork_workers", "idle"] == 2)
    metrics = scrape(port)
    assert metrics["batchwork_up",] == metrics["batchwork_runners",] == 1
    assert metrics["batchwork_backlog",] == metrics["batchwork_recent_runs", "error"] == 1
    assert metrics["batchwork_healthy", "runners"] == 1
    assert metrics["batchwork_healthy", "unserved"] == 0

    second = db.cli("run", "--metrics-port", port)
    assert second.returncode == 1
    assert re.fullmatch(r"Error: cannot serve metrics on .*in use\n", second.stderr)

    db.superuser().execute(f"revoke connect on database {db.name} from public, {db.role}")
    assert scrape(port) == {("batchwork_up",): 0}
    runner.kill()
    wait_for(
        lambda: (
            not any(c.laddr.port == port and c.status == "LISTEN" for c in psutil.net_connections())
        )
    )


def test_the_log_is_json_lines_without_secrets(db):
    (db.folder / "leaky.py").write_text(
        "import logging\n"
        "logging.getLogger('app').warning('mysql://erp:hunter2@erp/x\\npassword=swordfish t0ken')\n"
        "raise ValueError('bad token t0ken')\n"
    )
    options = "run", "--workers", 1, "--import", "leaky", "--secret", "api=t0ken"
    as_json, plain = db.cli(*options, "--log-format", "json"), db.cli(*options)
    for result in as_json, plain:
        assert result.returncode == 1
        assert not re.search("hunter2|swordfish|t0ken", result.stderr)
    assert "mysql://erp:[hidden]@erp/x password=[hidden] [hidden]" in plain.stderr
    lines = [json.loads(line) for line in as_json.stderr.splitlines()]
    assert {line["level"] for line in lines} == {"info", "warning", "error"}
    assert "cannot import leaky" in lines[-1]["message"]
