"""`batchwork submit`."""

import pytest


def test_it_prints_the_id_of_a_pending_run(db):
    db.define("p", "select 1")
    result = db.cli("submit", "p", "-p", "code=0010", "-p", "sum=a=b", "--params", '{"n": 1.5}')
    run = db.run(int(result.stdout))
    assert (run.status, run.params) == ("pending", {"code": "0010", "sum": "a=b", "n": 1.5})


def test_waiting_ends_with_the_runs_result(db):
    db.define("p", "select 1 / param.n")
    db.insert("process_parameters", path="p", name="n", type="integer")
    db.start_runner()
    good, bad = (db.cli("submit", "p", "-p", f"n={n}", "--wait") for n in (1, 0))
    assert good.returncode == 0 and "success" in good.stderr
    assert bad.returncode == 1 and "division by zero" in bad.stderr


@pytest.mark.parametrize(
    ("args", "code", "told"),
    [
        (["nothing"], 1, 'process "nothing" does not exist'),
        (["p", "-p", "n=many"], 1, 'parameter "n" must be of type integer'),
        (["p", "-p", "m=1"], 1, 'no parameter "m"'),
        (["p", "-p", "n"], 2, "NAME=VALUE"),
        (["p", "--params", "[1]"], 2, "JSON object"),
    ],
)
def test_a_mistake_is_named_and_submits_nothing(db, args, code, told):
    db.define("p", "select param.n")
    db.insert("process_parameters", path="p", name="n", type="integer")
    result = db.cli("submit", *args)
    assert result.returncode == code
    assert told in result.stderr and "Traceback" not in result.stderr
    assert db.value("select count(*) from batchwork.scheduled_jobs") == 0
