"""Which memberships carry a permit or an exclusion."""

import pytest
from psycopg.errors import InsufficientPrivilege

from support.tree import build, call, change, menu, role_with


@pytest.fixture
def carl(marked):
    """Is excluded from payroll, and has become a role that may edit it."""
    build(marked, "c:", "c/close/", "c/close/payroll", "c/other")
    carl, team = marked.new_role("carl"), role_with(marked, "edit", "c")
    marked.superuser().execute(f"grant {team.role} to {carl.role}")
    call(marked, "exclude", carl.role, "c/close/payroll", "run")
    carl.execute(f"set role {team.role}")
    carl.team = team
    return carl


def test_an_exclusion_follows_the_login(db, carl):
    failed = carl.team.submit("c/close")
    call(db, "cancel", failed)
    assert menu(carl) == ["c", "c/close", "c/other"]
    change(carl, "c/close/payroll", "body = 'select 1'")
    assert db.rows("table batchwork.pending_changes") == []
    for attempt in [
        lambda: carl.submit("c/close/payroll"),
        lambda: carl.submit("c/close"),
        lambda: carl.insert("scheduled_jobs", job_name="c/close"),
        lambda: call(carl, "resume", failed),
        lambda: call(carl, "rename", "c/close/payroll", "x"),
    ]:
        with pytest.raises(InsufficientPrivilege):
            attempt()
    carl.submit("c/other")
    assert "c/close/payroll" in menu(carl.team)
    assert carl.column("select path from batchwork.permissions where excluded") == [
        "c/close/payroll"
    ]


def test_it_is_not_shed_by_a_body_that_runs_as_the_other_role(db, carl):
    carl.define("c/sneak", "select batchwork.submit('c/close/payroll')")
    for session in carl, carl.team:
        with pytest.raises(InsufficientPrivilege, match=f'edited by "{carl.role}"'):
            session.submit("c/sneak")
    call(db, "forget", carl.role, "c/close/payroll")
    carl.submit("c/sneak")


def test_nor_is_an_exclusion_from_admin(db, carl):
    call(db, "permit", carl.team.role, "", "admin")
    call(db, "exclude", carl.role, "", "admin")
    with pytest.raises(InsufficientPrivilege):
        call(carl, "forget", carl.role, "")
    call(carl.team, "forget", carl.role, "")


def test_an_administrator_who_becomes_a_role_brings_no_exclusions(db, carl):
    session = db.superuser()
    session.execute(f"set role {carl.team.role}")
    assert "c/close/payroll" in menu(session)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("admin true, inherit false, set false", False),
        ("inherit true, set false", True),
        ("inherit false, set true", True),
    ],
)
def test_only_a_grant_with_inherit_or_set_counts(marked, options, counts):
    db = marked
    if db.connection.info.server_version < 160000:
        pytest.skip("grants have these options from PostgreSQL 16 on")
    build(db, "p", "q")
    dba, ops, owner = role_with(db, "run", ""), db.new_role("ops"), db.new_role("creator")
    db.superuser().execute(f"""
        grant {ops.role} to {dba.role} with {options}; grant {db.role} to {owner.role} with {options}
    """)
    call(db, "exclude", ops.role, "p", "run")
    assert ("p" not in menu(dba)) == counts
    call(db, "permit", ops.role, "", "admin")
    for session in dba, owner:
        assert bool(session.rows("table batchwork.audit_log")) == counts
    db.insert("contacts", name=dba.role, address="dba@example.com")
    change(db, "q", f"notify_when = 'always', notify_to = '{{{ops.role}}}'")
    db.complete("q")
    assert bool(db.value("select address from batchwork.notifications")) == counts
