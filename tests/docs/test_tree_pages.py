"""The examples of the pages on groups and permissions."""

import pytest
from psycopg.errors import InsufficientPrivilege

from support.docs import code_blocks, follow
from support.tree import menu


def test_groups(db):
    output = follow(db, "docs/groups.md")
    for text in ("Clôture mensuelle", 'relation "archive" does not', "close/archive: success"):
        assert text in output
    runs = db.rows("select request_type, result from batchwork.task_log order by run_id")
    assert runs == [("manual", "warning"), ("test", "warning")]
    assert db.row("select bool_and(posted), (select count(*) from archive) from invoices") == (
        True,
        0,
    )
    assert menu(db)[-3:] == [f"finance/preview/{name}" for name in ("negatives", "archive", "post")]


def test_permissions(db):
    ana, ben = db.new_role("ana"), db.new_role("ben")
    blocks = code_blocks("docs/permissions.md", "sql")
    permit, edit, review, approve, audit = (text for _, text in blocks)
    db.execute(permit.replace("'ana'", f"'{ana.role}'").replace("'ben'", f"'{ben.role}'"))
    assert menu(ana) == menu(ben) == ["finance", "finance/close", "finance/close/post"]
    ben.execute(edit)
    with pytest.raises(InsufficientPrivilege, match="approve"):
        ana.submit("finance/close")
    assert db.rows(review) == [("finance/close/post", "body", "select 1", "select 3", ben.role, 1)]
    db.execute(approve)
    assert [row.action for row in db.rows(audit)][1:] == ["update processes", "approve"]
    ana.submit("finance/close")
    db.drain()
    assert db.column("select result from batchwork.task_log") == ["success"] * 2
