import psycopg
import pytest

from support.billing import note, notes
from support.tree import build


@pytest.fixture
def rated(marked):
    marked.define("p", note("param.rate * 100 || ' ' || (param.day + 1)"))
    marked.insert(
        "process_parameters", path="p", name="rate", type="numeric", default_value="0.015"
    )
    marked.insert("process_parameters", path="p", name="day", type="date", required=True)
    return marked


def test_declared_parameters_have_their_types_and_defaults(rated):
    rated.submit("p", day="2027-01-31", rate=0.02)
    run = rated.complete("p", "--workers", 1, day="2027-02-28")
    assert notes(rated) == ["2.00 2027-02-01", "1.500 2027-03-01"]
    assert run.params == {"day": "2027-02-28", "rate": "0.015"}


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ({"day": "2027-01-01", "rte": 1}, 'has no parameter "rte"'),
        ({"day": "2027-01-01", "rate": "high"}, '"rate" must be of type numeric'),
        ({"day": "2027-02-30"}, '"day" must be of type date'),
        ({}, 'needs a value for parameter "day"'),
        ({"day": None}, 'needs a value for parameter "day"'),
    ],
)
def test_submit_names_a_bad_parameter(rated, params, problem):
    with pytest.raises(psycopg.Error, match=problem):
        rated.submit("p", **params)
    assert rated.rows("select * from batchwork.scheduled_jobs") == []


def test_a_scheduled_job_that_still_lacks_a_required_parameter_fails_by_name(rated):
    rated.insert("scheduled_jobs", job_name="p")
    rated.drain()
    assert 'parameter "day"' in rated.value("select message from batchwork.task_log")


def test_undeclared_parameters_are_typed_as_their_json_and_stay_text(marked):
    hostile = "'); drop table marks; -- $$ \\ %s"
    types = ", ".join(f"pg_typeof(param.{name})" for name in "nbtj")
    marked.define("p", note(f"concat_ws(' ', {types}, param.t)"))
    marked.complete("p", n=1, b=True, t=hostile, j=[1])
    assert notes(marked) == [f"numeric boolean text jsonb {hostile}"]


def test_default_sql_is_evaluated_once_in_the_jobs_zone(marked):
    marked.execute("create sequence tries")
    marked.define("p", "select 1 / (param.try - 2)", retries=1, retry_wait="0")
    marked.insert(
        "process_parameters", path="p", name="try", type="int", default_sql="nextval('tries') + 1"
    )
    marked.insert(
        "process_parameters",
        path="p",
        name="day",
        type="date",
        default_sql="select batchwork.due_at();",
    )
    marked.insert(
        "scheduled_jobs", job_name="p", fired_at="2020-01-31 20:00Z", time_zone="Asia/Tokyo"
    )
    marked.drain()
    run = marked.row("select * from batchwork.task_log")
    assert (run.params, run.result) == ({"try": 2, "day": "2020-02-01"}, "error")
    assert marked.steps(run.run_id)["p"].attempts == 2


def test_a_default_sees_the_other_defaults_and_what_its_groups_hand_down(marked):
    build(marked, "g/", "g/sub/")
    marked.define("g/sub/p", note("concat_ws(' ', param.from, param.end, param.days)"))
    for path, name, type_, query in [
        ("g/sub", "month", "date", "'2030-02-01'"),
        ("g/sub/p", "days", "int", "param.end - param.from"),
        ("g/sub/p", "end", "date", "param.from + interval '1 month'"),
        ("g/sub/p", "from", "date", "param.month"),
    ]:
        marked.insert("process_parameters", path=path, name=name, type=type_, default_sql=query)
    marked.complete("g")
    assert notes(marked) == ["2030-02-01 2030-03-01 28"]
    marked.execute(
        "update batchwork.process_parameters set default_sql = 'param.end' where name = 'from'"
    )
    assert "depends on itself" in marked.complete("g").message


def test_job_parameters_and_params_are_one_store(rated):
    job = rated.insert("scheduled_jobs", job_name="p", params={"rate": 1})
    rated.insert("job_parameters", job_id=job.id, name="day", value="2027-01-01")
    rated.execute("update batchwork.job_parameters set value = '2.5' where name = 'rate'")
    stored = "select params from batchwork.scheduled_jobs"
    assert rated.value(stored) == {"rate": 2.5, "day": "2027-01-01"}
    with pytest.raises(psycopg.Error, match='"rate" must be of type numeric'):
        rated.execute("update batchwork.job_parameters set value = 'x' where name = 'rate'")
    with pytest.raises(psycopg.errors.UniqueViolation):
        rated.insert("job_parameters", job_id=job.id, name="day", value="2027-01-02")
    rated.execute("delete from batchwork.job_parameters where name = 'rate'")
    assert rated.value(stored) == {"day": "2027-01-01"}


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"type": "numbr"}, 'type "numbr" does not exist'),
        ({"type": "int); drop"}, 'parameter "x"'),
        ({"type": "int", "default_value": "one"}, '"x" must be of type int'),
    ],
)
def test_a_bad_declaration_is_refused(db, columns, problem):
    db.define("p", "select 1")
    with pytest.raises(psycopg.Error, match=problem):
        db.insert("process_parameters", path="p", name="x", **columns)


def test_each_call_of_a_process_computes_its_defaults_from_what_it_passes(marked):
    marked.execute("create sequence computed")
    marked.define("bill", "insert into marks (note) values (param.rate)")
    marked.insert("process_parameters", path="bill", name="region")
    rate = "param.region || nextval('computed')"
    marked.insert("process_parameters", path="bill", name="rate", default_sql=rate)
    marked.define("g", kind="group")
    for number, region in enumerate(["FR", "DE", "FR"]):
        marked.define(f"g/{number}", "bill", kind="call", options={"params": {"region": region}})
    marked.complete("g")
    assert marked.column("select note from marks order by seq") == ["FR1", "DE2", "FR1"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            "insert into batchwork.process_parameters (path, name, default_sql) values ('g/b', 'n', '1')",
            'needs a value for parameter "n"',
        ),
        (
            "update batchwork.processes set kind = 'group', body = null where path = 'g/b'",
            "became a group",
        ),
    ],
)
def test_an_edit_that_a_run_under_way_cannot_follow_fails_its_step(db, edit, message):
    db.define("g", kind="group")
    db.define("g/a", edit)
    db.define("g/b", "select")
    db.insert("process_parameters", path="g", name="day", default_sql="current_date")
    run = db.complete("g")
    assert (run.result, message in run.message) == ("error", True)
