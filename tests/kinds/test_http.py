"""The http kind, against a server on loopback."""

import base64
import contextlib
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import psycopg
import pytest

from support.database import wait_for
from support.outside import all_logs, attempts_of, output_of, run_all
from support.server import free_port


def request(url, **options):
    return {"options": {"url": url, **options}}


def test_status_codes_failures_and_time_limits(db, web):
    runs = run_all(
        db,
        "http",
        good=request(f"{web.url}/ok"),
        bad=request(f"{web.url}/status/500") | {"retries": 1, "retry_wait": "1 ms"},
        odd=request(f"{web.url}/status/404", warning_codes=[404]),
        moved=request(f"{web.url}/status/302"),
        closed=request(f"http://127.0.0.1:{free_port()}/"),
        silent=request(f"{web.url}/hang", timeout="300 ms"),
        dripping=request(f"{web.url}/drip", timeout="300 ms"),
        timed=request(f"{web.url}/hang") | {"timeout": "300 ms"},
    )
    assert (runs.good.result, runs.odd.result) == ("success", "warning")
    assert output_of(db, runs.good).startswith("/ok\n")
    assert runs.bad.message == f"GET {web.url}/status/500: 500 Internal Server Error"
    first, second = [r.headers["Idempotency-Key"] for r in web.requests if r.path == "/status/500"]
    assert first == second
    assert "redirects are not followed" in runs.moved.message
    assert "/elsewhere" not in [r.path for r in web.requests]
    assert "refused" in runs.closed.message
    for run in (runs.silent, runs.dripping, runs.timed):
        assert (run.result, "timed out" in run.message) == ("error", True)


def test_cancel_frees_the_worker(db, web):
    db.define("hang", kind="http", **request(f"{web.url}/hang", timeout="1 hour"))
    db.define("next", "select 1")
    db.start_runner("--workers", 1)
    run_id = db.submit("hang")
    wait_for(lambda: web.requests)
    db.execute("select batchwork.cancel(%s)", run_id)
    assert db.wait_for_end(db.submit("next")).result == "success"
    assert db.run(run_id).status == "canceled"


def test_parameters_are_encoded_for_their_place(db, web):
    text = 'a/../b?c=d&e#"é\r\nX: {secret.token}'
    runs = run_all(
        db,
        "http",
        "--workers=1",
        params={"text": text, "n": 12345678901234567890, "up": "..", "none": ""},
        json=request(
            f"{web.url}/{{text}}?n={{param.n}}",
            query={"q": "{text}"},
            json={"t": ["{text}", "{n}", "#{n}"]},
        ),
        form=request(web.url, method="PUT", form={"t": "{text}"}),
        header=request(web.url, headers={"X-Note": "{text}"}),
        up=request(f"{web.url}/a/{{up}}/b"),
        empty=request(f"{web.url}/accounts/{{none}}", method="DELETE"),
        unknown=request(f"{web.url}/{{typo}}"),
    )
    put, post = sorted(web.requests, key=lambda r: r.method, reverse=True)
    path, query = post.path.split("?")
    assert (post.method, path.count("/")) == ("POST", 1)
    assert parse_qs(query) == {"n": ["12345678901234567890"], "q": [text]}
    assert json.loads(post.body) == {"t": [text, 12345678901234567890, "#12345678901234567890"]}
    assert parse_qs(put.body) == {"t": [text]}
    assert "control character" in runs.header.message
    assert 'may not be ".."' in runs.up.message
    assert 'may not be ""' in runs.empty.message
    assert 'parameter "typo"' in runs.unknown.message


def test_secrets_reach_the_server_and_no_log(db, web):
    token, hook = "hunter2 & co", f"{web.url}/status/500/hunter3"
    login = base64.b64encode(f"robot:{token}".encode()).decode()
    runs = run_all(
        db,
        "http",
        "--workers=1",
        f"--secret=hook={hook}",
        env={"BATCHWORK_SECRET_TOKEN": token},
        api=request(
            f"{web.url}/?k={{secret.token}}",
            basic_auth="robot:{secret.token}",
            form={"k": "{secret.token}"},
        ),
        hook=request("{secret.hook}"),
        other=request(web.url, headers={"Key": "{secret.elsewhere}"}),
    )
    assert f"Basic {login}" in [r.headers["Authorization"] for r in web.requests]
    assert runs.hook.message == "GET {secret.hook}: 500 Internal Server Error"
    assert runs.other.status == "pending"
    assert "[hidden]" in output_of(db, runs.api)
    assert not any(secret in all_logs(db) for secret in ("hunter", login))


def test_a_parameter_cannot_choose_the_host(db, web):
    for url in (
        "http://{host}/",
        f"{web.url}{{rest}}",
        "{url}",
        "{secret.a}{b}",
        "ftp://127.0.0.1/",
    ):
        with pytest.raises(psycopg.Error, match="a host that has no parameter"):
            db.define("job", kind="http", **request(url))
    with pytest.raises(psycopg.Error, match="password does not belong"):
        db.define("job", kind="http", **request(f"http://u:p@{web.host}/"))


def test_a_step_waits_for_a_runner_that_has_all_its_secrets(db, web):
    db.define("job", kind="http", **request(web.url, query={"a": "{secret.a}", "b": "{secret.b}"}))
    db.start_runner("--workers", 1, "--secret=a=one")
    db.wait_until("select count(*) = 1 from batchwork_private.workers")
    run_id = db.submit("job")
    assert db.run(run_id).message.endswith('kind http with "a" and "b"')
    db.drain("--workers", 1, "--secret=a=one", "--secret=b=two")
    assert db.run(run_id).result == "success"


@contextlib.contextmanager
def answering(answers):
    """`answers` has the status, headers and body for each path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answers[self.path[1:]]
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield {path: request(f"http://127.0.0.1:{server.server_port}/{path}") for path in answers}
        server.shutdown()


def test_the_answer_decides_whether_and_when_to_retry(db):
    answers = {
        "seconds": (429, {"Retry-After": "120"}, b""),
        "date": (503, {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}, b""),
        "endless": (403, {"Retry-After": "9" * 400}, b""),
        "nonsense": (429, {"Retry-After": "soon"}, b""),
        "bad": (400, {}, b""),
        "moved": (301, {}, b""),
        "busy": (409, {}, b""),
    }
    with answering(answers) as requests:
        retried = {path: r | {"retries": 1, "retry_wait": "1 ms"} for path, r in requests.items()}
        runs = run_all(db, "http", **retried)
    assert [attempts_of(db, run) for run in (runs.bad, runs.moved, runs.busy, runs.nonsense)] == [
        1,
        1,
        2,
        2,
    ]
    minutes = db.column("""select round(extract(epoch from wake_at - now()) / 60)::int
                           from batchwork_private.steps where wake_at is not null order by 1""")
    assert minutes == [2, 60, 1440]


def test_an_answer_is_read_in_its_charset(db):
    answers = {
        name: (200, {"Content-Type": f"text/plain; charset={name}"}, "café".encode(codec))
        for name, codec in {"latin1": "latin1", "utf16": "utf16", "unknown": "utf8"}.items()
    }
    with answering(answers) as requests:
        runs = run_all(db, "http", **requests)
    assert [output_of(db, run) for run in vars(runs).values()] == ["café"] * 3


def test_doubled_braces_are_text(db, web):
    query = "{viewer {{login}}} {{secret.none}} {a {b c}} {id}"
    run_all(db, "http", params={"id": 7}, p=request(web.url, json={"q": query, "r": "{{id}}"}))
    wanted = {"q": "{viewer {login}} {secret.none} {a {b c}} 7", "r": "{id}"}
    assert json.loads(web.requests[0].body) == wanted


def test_a_proxy_setting_that_cannot_be_used_is_named(db, web):
    env = dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,fd00::/8")
    assert "NO_PROXY" in run_all(db, "http", env=env, p=request(web.url)).p.message
