"""A parameter stays one plain value, in every place that takes a placeholder."""

import base64
import json
import random
import sys
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from support.files import Site

PIECES = ["/", "\\", "..", ".", "*", "**", "?", "[a-z]", "{run_id}", "{secret.token}", "%2f", "#"]
PIECES += ["&x=1", ":", " ", "\n", "\r\nX: y", '"', "'", "$(id)", "é", "~", "a", "@", "../hr/pay"]
FORGED = {"run_id": "forged", "secret.token": "forged", "token": "forged", "key": "forged"}
TOKEN = "t0p-s3cret"
ECHO = "import json, os, sys; json.dump(dict(os.environ), open(os.environ['OUT'], 'w'))"


def awkward_values():
    draw = random.Random(14)
    mixed = ["".join(draw.choices(PIECES, k=draw.randint(2, 3))) for _ in range(25)]
    return list(dict.fromkeys(["", *PIECES, *mixed]))


def run_each(db, path, *runner_args):
    """Each value with its run. Every run also tries to pass the built-ins."""
    ids = {value: db.submit(path, v=value, **FORGED) for value in awkward_values()}
    db.drain("--secret", f"token={TOKEN}", *runner_args)
    return {value: db.run(run_id) for value, run_id in ids.items()}


def is_a_name(value):
    return value.isprintable() and not {"/", "\\"} & set(value) and value not in ("", ".", "..")


def test_in_an_imports_file(db):
    site = Site(db)
    db.execute("create table t (owner text)")
    for value in awkward_values():
        if is_a_name(value):
            site.put("f.csv", f"owner\n{value.encode().hex()}x\n", f"bank/{value}")
    for folder in "bank", "hr/pay", "bank/other", ".":
        site.put("f.csv", f"owner\nleak in {folder}\n", folder)
    runs = run_each(db, site.importer(file="bank/{v}/f.csv"), "--files", site.root)
    assert {value for value, run in runs.items() if run.result == "success"} == set(
        filter(is_a_name, runs)
    )
    query = "select folder from batchwork.loaded_files where run_id = %s"
    for value, run in runs.items():
        assert db.column(query, run.run_id) == [f"bank/{value}"] * is_a_name(value)


def test_in_an_exports_file(db):
    site = Site(db)
    path = site.define("export", {"file": "out/{v}/run-{run_id}.csv"}, body="select 1")
    runs = run_each(db, path, "--files", site.root)
    written = {str(file.relative_to(site.root)) for file in site.root.rglob("*") if file.is_file()}
    good = {value: run for value, run in runs.items() if is_a_name(value) and value != "**"}
    assert written == {f"out/{value}/run-{run.run_id}.csv" for value, run in good.items()}
    assert {runs[value].result for value in runs.keys() - good} == {"error"}


@pytest.mark.parametrize(
    ("file", "params", "message"),
    [
        ("{a}{b}/x.csv", {"a": ".", "b": "."}, "outside its place"),
        ("in/*{a}*/x.csv", {"a": ""}, "outside its place"),
        ("{secret.token}.csv", {}, "cannot be in a file's name"),
        ("{a}.csv", {"a": None}, 'needs a value for parameter "a"'),
    ],
)
def test_values_do_not_join_up_to_another_place(db, file, params, message):
    site = Site(db)
    db.execute("create table t (n int)")
    assert message in db.complete(site.importer(file=file), "--files", site.root, **params).message


@pytest.mark.parametrize("place", ["url", "query", "json", "form", "headers", "basic_auth"])
def test_in_a_request(db, web, place):
    options = {"url": f"{web.url}/p/{{run_id}}", "headers": {"X-Token": "{secret.token}"}}
    options[place] = {
        "url": options["url"] + "/{v}/end?v={v}",
        "headers": options["headers"] | {"X-V": "<{v}>"},
        "basic_auth": "u{v}:p",
    }.get(place, {"v": "<{v}>"})
    db.define("p", kind="http", options=options)
    runs = run_each(db, "p")
    sent = {int(urlsplit(request.path).path.split("/")[2]): request for request in web.requests}
    for value, run in runs.items():
        is_refused = {
            "url": value in ("", ".", ".."),
            "headers": not value.isprintable(),
            "basic_auth": ":" in value,
        }.get(place, False)
        assert (run.result, run.run_id in sent) == ("error", False) or not is_refused, value
        if is_refused:
            continue
        request = sent[run.run_id]
        parts = urlsplit(request.path)
        assert request.headers["X-Token"] == TOKEN
        match place:
            case "url":
                assert [unquote(part) for part in parts.path.split("/")[3:]] == [value, "end"]
                assert parse_qs(parts.query) == {"v": [value]}
            case "query" | "form":
                assert parse_qs(parts.query or request.body) == {"v": [f"<{value}>"]}
            case "json":
                assert json.loads(request.body) == {"v": f"<{value}>"}
            case "headers":
                assert request.headers["X-V"].encode("latin-1").decode() == f"<{value}>"
            case "basic_auth":
                login = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
                assert login == f"u{value}:p"


def test_in_a_commands_environment(db):
    env = {"OUT": f"{db.folder}/{{run_id}}.json", "V": "<{v}>", "GIVEN": "{param.run_id}"}
    env["BATCHWORK_PARAM_TOKEN"] = "{secret.token}"
    db.define("p", kind="command", options={"argv": [sys.executable, "-Sc", ECHO], "env": env})
    twice = db.submit("p", v="a", V="b", run_id=1)
    for value, run in run_each(db, "p", "--allow-commands").items():
        seen = json.loads((db.folder / f"{run.run_id}.json").read_text())
        assert (seen["V"], seen["BATCHWORK_PARAM_V"]) == (f"<{value}>", value)
        assert (seen["BATCHWORK_RUN_ID"], seen["GIVEN"]) == (str(run.run_id), "forged")
        assert seen["BATCHWORK_PARAM_TOKEN"] == TOKEN != seen["BATCHWORK_KEY"] != "forged"
    assert "differ only in case" in db.run(twice).message
