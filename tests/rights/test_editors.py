"""What an editor writes never runs with another role's rights."""

import pytest
from psycopg.errors import InsufficientPrivilege

from support.billing import note, notes
from support.tree import build, call, change, definitions, delete, menu, role_with

EDITS = {
    "body": lambda editor: change(editor, "c/g/a", "body = 'select 1'"),
    "disable": lambda editor: change(editor, "c/g/a", "enabled = false"),
    "callee": lambda editor: change(editor, "c/lib", "body = 'select 1'"),
    "new step": lambda editor: build(editor, "c/g/new"),
    "parameter": lambda editor: editor.insert("process_parameters", path="c/lib", name="n"),
    "move in": lambda editor: call(editor, "move", "c/free", "c/g"),
    "move out": lambda editor: call(editor, "move", "c/g/a", "c"),
    "copy in": lambda editor: call(editor, "copy", "c/free", "c/g"),
    "rename": lambda editor: call(editor, "rename", "c/lib", "library"),
    "delete": lambda editor: delete(editor, "c/g/a"),
    "restore": lambda editor: call(editor, "restore", "c/g/old"),
}


@pytest.fixture
def editor(marked):
    build(marked, "c:", "c/g/", "c/g/a", "c/g/old", "c/lib", "c/free", "elsewhere")
    marked.define("c/g/use", "c/lib", kind="call")
    delete(marked, "c/g/old")
    return role_with(marked, "edit", "c")


@pytest.mark.parametrize("stake", ["job", "run"])
def test_no_edit_reaches_a_live_job_or_an_unfinished_run(db, editor, stake):
    if stake == "job":
        job = db.insert("scheduled_jobs", job_name="c/g", repeat="daily", name="nightly").id
    else:
        job = db.run(db.submit("c/g")).job_id
    before = definitions(db)
    for edit in [*EDITS.values(), lambda editor: delete(editor, "c")]:
        with pytest.raises(InsufficientPrivilege, match=f"job {job}"):
            edit(editor)
    assert definitions(db) == before
    change(editor, "c/g/a", "description = 'wording is free'")
    change(editor, "c/free", "body = 'select 1'")


def test_every_edit_needs_approval_before_it_runs_for_another_role(db, editor):
    for name, edit in EDITS.items():
        if name == "delete":
            build(db, "c/g/a")
        elif name == "copy in":
            call(db, "move", "c/g/free", "c")
        edit(editor)
        with pytest.raises(InsufficientPrivilege, match="approve"):
            db.submit("c/g")
        with pytest.raises(InsufficientPrivilege):
            call(editor, "approve", "c")
        call(db, "approve", "c")
        call(db, "cancel", db.submit("c/g"))


def test_an_editor_edits_under_its_own_jobs_and_runs_its_own_work(db, editor):
    editor.insert("scheduled_jobs", job_name="c/free", repeat="daily", fired_at="2100-01-01")
    change(editor, "c/free", f"body = $${note('session_user')}$$")
    call(editor, "rename", "c/free", "mine")
    editor.submit("c/mine")
    db.drain()
    assert notes(db) == [editor.role]
    delete(editor, "c/mine", "c/g")
    query = "select distinct deleted_by from batchwork.recycle_bin where path <> 'c/g/old'"
    assert db.column(query) == [editor.role]
    assert db.rows("select from batchwork.scheduled_jobs") == []


def test_a_disabled_job_is_not_deleted_nor_enabled_onto_an_edit(db, editor):
    db.insert("scheduled_jobs", job_name="c/free", repeat="daily", enabled=False)
    with pytest.raises(InsufficientPrivilege, match="job 1"):
        delete(editor, "c/free")
    change(editor, "c/free", "body = 'select 1'")
    with pytest.raises(InsufficientPrivilege, match="approve"):
        db.execute("update batchwork.scheduled_jobs set enabled = true")


def test_the_mark_survives_an_administrators_copy_move_and_restore(db, editor):
    change(editor, "c/free", "body = 'select 1'")
    call(db, "copy", "c/free", "", "twin")
    call(db, "rename", "twin", "double")
    delete(db, "double")
    call(db, "restore", "double")
    with pytest.raises(InsufficientPrivilege, match="approve"):
        db.submit("double")


def test_an_exclusion_is_not_escaped_by_rearranging_what_holds_it(db, editor):
    call(db, "exclude", editor.role, "c/g/a", "run")
    db.define("c/handler", "nothing", kind="python")
    for attempt in [
        lambda: call(editor, "copy", "c/g", "c", "twin"),
        lambda: call(editor, "rename", "c/g", "h"),
        lambda: delete(editor, "c/g"),
        lambda: call(editor, "move", "c/free", ""),
        lambda: call(editor, "copy", "elsewhere", "c"),
        lambda: call(editor, "copy", "c/handler", "c", "twin"),
    ]:
        with pytest.raises(InsufficientPrivilege):
            attempt()
    delete(db, "c/g")
    assert "c/g/a" not in editor.column("select path from batchwork.recycle_bin")
    with pytest.raises(InsufficientPrivilege):
        call(editor, "restore", "c/g")


def test_an_excluded_step_is_not_reached_through_a_group_or_a_call(db, editor):
    editor.define("c/sneak", "elsewhere", kind="call")
    call(db, "exclude", editor.role, "c/g/a", "run")
    runs = [editor.submit("c/sneak"), editor.submit("c/g")]
    db.drain()
    assert all("permission denied" in db.run(run).message for run in runs)
    assert notes(db) == []
    call(db, "forget", editor.role, "c/g/a")
    assert "c/g/a" in menu(editor)


def test_privileges_flow_through_membership_and_an_exclusion_wins(db, editor):
    member = db.new_role("member")
    db.superuser().execute(f"grant {editor.role} to {member.role}")
    assert menu(member) == menu(editor)
    call(db, "exclude", editor.role, "c/g", "run")
    call(db, "permit", member.role, "c/g/a", "run")
    assert menu(member) == ["c", "c/lib", "c/free"]
