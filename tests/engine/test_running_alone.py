"""A part of a group that runs alone has the parameters of the groups above it."""

import psycopg
import pytest

from support.billing import note, notes
from support.tree import build, call, role_with


@pytest.fixture
def close(marked):
    build(marked, "close/", "close/sub/")
    marked.define("close/sub/post", note("param.month + 1"))
    marked.define("caller", "close/sub", kind="call")
    return marked


def declare(db, path="close", **columns):
    db.insert("process_parameters", path=path, name="month", type="date", **columns)


@pytest.mark.parametrize("path", ["close", "close/sub", "close/sub/post", "caller"])
@pytest.mark.parametrize(
    "default", [{"default_value": "2030-01-01"}, {"default_sql": "make_date(2030, 1, 1)"}]
)
def test_it_gets_their_types_and_defaults(close, path, default):
    declare(close, **default)
    assert close.rows("select * from batchwork.validate(%s)", path) == []
    close.complete(path)
    close.complete(path, month="2031-05-01")
    assert notes(close) == ["2030-01-02", "2031-05-02"]
    with pytest.raises(psycopg.Error, match="must be of type date"):
        close.submit(path, month="soon")


def test_the_outer_default_wins_as_it_does_in_the_whole_group(close):
    close.execute("create sequence calls")
    declare(close, default_sql="date '2030-01-01' + nextval('calls')::int")
    declare(close, "close/sub", default_value="1999-01-01")
    for path in ("close", "close/sub"):
        close.complete(path)
    assert notes(close) == ["2030-01-03", "2030-01-04"]


def test_a_required_parameter_is_required_only_where_it_is_seen(close):
    declare(close, required=True)
    with pytest.raises(psycopg.Error, match='needs a value for parameter "month"'):
        close.submit("close/sub")
    close.define("close/other", "select param.n")
    close.insert("process_parameters", path="close/other", name="n")
    assert close.complete("close/other").result == "success"


def test_it_follows_a_move(close):
    declare(close, default_value="2030-01-01")
    call(close, "move", "close/sub", "")
    assert 'has no field "month"' in close.complete("sub").message


def test_an_editors_default_on_the_group_needs_approval(close):
    editor, clerk = role_with(close, "edit", "close"), role_with(close, "run", "close")
    job = clerk.insert("scheduled_jobs", job_name="close/sub/post", repeat="yearly")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="while job"):
        declare(editor, default_sql="current_date")
    clerk.execute("delete from batchwork.scheduled_jobs where id = %s", job.id)
    declare(editor, default_sql="current_date")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"approve\('close'\)"):
        clerk.submit("close/sub/post")
    call(close, "approve", "close")
    run_id = clerk.submit("close/sub/post")
    close.drain()
    assert close.run(run_id).result == "success"
