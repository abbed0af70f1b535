"""The menu, rearranging the tree, and the recycle bin."""

import psycopg
import pytest

from support.billing import notes
from support.tree import add_report, build, call, change, definitions, delete, menu, role_with


def test_the_menu_is_in_tree_order_with_descriptions_and_schedules(db):
    build(db, "z:", "z/g/", "z/g/b", "z/g/a", "z-1", "a")
    french = {"fr": {"description": "Clôture", "short_description": "Clôt."}}
    db.define("z/first", "select", position=0, translations=french)
    db.insert("scheduled_jobs", job_name="z/g", repeat="daily")
    db.submit("a")
    rows = db.rows("select path, name, depth, scheduled, description_fr from batchwork.menu")
    assert rows == [
        ("z", "z", 0, False, None),
        ("z/first", "first", 1, False, "Clôture"),
        ("z/g", "g", 1, True, None),
        ("z/g/b", "b", 2, False, None),
        ("z/g/a", "a", 2, False, None),
        ("z-1", "z-1", 0, False, None),
        ("a", "a", 0, False, None),
    ]


def test_a_role_sees_what_it_may_run_and_the_way_there(db):
    build(db, "c:", "c/d:", "c/d/g/", "c/d/g/a", "c/d/g/b", "c/other", "hr:", "hr/pay")
    clerk = role_with(db, "run", "c/d/g", "hr/pay")
    call(db, "exclude", clerk.role, "c/d/g/b", "run")
    call(db, "exclude", clerk.role, "hr/pay", "run")
    assert menu(clerk) == ["c", "c/d", "c/d/g", "c/d/g/a"]


def test_bad_definitions_are_refused_with_the_reason_and_change_nothing(db):
    build(db, "c:", "g/", "g/a", "g/sub/", "h/", "h/a")
    db.define("h/to_g", "g", kind="call")
    before = definitions(db)
    for attempt, reason in [
        (lambda: db.define("g/back", "h", kind="call"), "cycle"),
        (lambda: build(db, "nowhere/x"), "does not exist"),
        (lambda: build(db, "g/a/x"), "only a category or a group"),
        (lambda: build(db, "g/menu:"), "inside a group"),
        (lambda: change(db, "g", "lock_retries = 11"), "lock_retries"),
        (lambda: change(db, "g", "path = 'x'"), "rename"),
        (lambda: change(db, "g", """translations = '{"fr": "Un"}'"""), "translations"),
        (lambda: change(db, "g", """translations = '{"fr": {"long": "Un"}}'"""), "translations"),
        (lambda: call(db, "move", "g", "g/sub"), "own subtree"),
        (lambda: call(db, "move", "h", "g/sub"), "cycle"),
        (lambda: call(db, "copy", "h", "g"), "cycle"),
        (lambda: call(db, "move", "c", "g"), "inside a group"),
        (lambda: call(db, "move", "g/a", "h"), "already exists"),
        (lambda: call(db, "copy", "g/a", "g"), "already exists"),
        (lambda: call(db, "move", "g", "nowhere"), "does not exist"),
        (lambda: call(db, "move", "g", None), "does not exist"),
        (lambda: call(db, "rename", "g", "c/g"), "not a name"),
        (lambda: call(db, "rename", "g/a", ""), "1 to 63"),
        (lambda: call(db, "restore", "x"), "not in the recycle bin"),
    ]:
        with pytest.raises(psycopg.Error, match=reason):
            attempt()
    assert definitions(db) == before


def test_move_and_copy_land_last_in_a_folder_or_after_a_process(marked):
    build(marked, "g/", "g/a", "g/b", "g/c", "x", "y")
    change(marked, "g/b", "position = 1")
    assert call(marked, "move", "x", "g/a") == "g/x"
    assert call(marked, "copy", "y", "g") == "g/y"
    call(marked, "copy", "g/c", "g/x", "d")
    call(marked, "move", "g/a", "g")
    assert menu(marked) == ["g", "g/x", "g/d", "g/b", "g/c", "g/y", "g/a", "y"]
    assert marked.complete("g").result == "success"
    assert notes(marked) == list("xcbcya")


def test_jobs_permissions_and_calls_follow_a_move_but_not_a_copy(marked):
    db = marked
    build(db, "outer/", "g/", "g/a", "g2")
    db.insert("process_parameters", path="g/a", name="n", type="integer", default_value="1")
    db.define("caller", "g/a", kind="call")
    add_report(db, "g")
    db.insert("scheduled_jobs", job_name="g/a", repeat="daily", fired_at="2100-01-01")
    clerk = role_with(db, "run", "g")
    pending = clerk.submit("g/a")
    call(db, "copy", "g", "", "twin")
    call(db, "move", "g", "outer")
    assert menu(clerk) == ["outer/g", "outer/g/a"]
    assert db.column("select path from batchwork.upcoming") == ["outer/g/a"]
    assert db.value("select body from batchwork.processes where path = 'caller'") == "outer/g/a"
    assert db.column("select path from batchwork.process_reports order by 1") == ["outer/g", "twin"]
    twin = db.complete("twin/a")
    assert (twin.result, twin.root, twin.params) == ("success", "twin", {"n": "1"})
    run = db.run(pending)
    assert (run.result, run.path, run.root) == ("success", "outer/g/a", "outer")


def test_history_follows_a_rename_and_root_follows_a_kind(marked):
    db = marked
    build(db, "g/", "g/a", "g/gone", "g2")
    whole, other = db.submit("g"), db.submit("g2")
    part = db.complete("g/a").run_id
    delete(db, "g/gone")
    call(db, "rename", "g", "h")
    assert list(db.steps(whole)) == ["h", "h/a", "h/gone"]
    assert (db.run(part).path, db.run(part).root, db.run(other).path) == ("h/a", "h", "g2")
    call(db, "restore", "h/gone")
    change(db, "h", "kind = 'category'")
    assert db.run(db.submit("h/a")).root == "h/a"


@pytest.mark.parametrize("paths", [["g"], ["g/sub/b", "g", "g/a"]])
def test_a_deleted_subtree_comes_back_whole_without_its_jobs(marked, paths):
    db = marked
    build(db, "g/", "g/a", "g/sub/", "g/sub/b", "g/earlier", "other")
    db.insert("process_parameters", path="g/sub/b", name="n", default_value="1")
    add_report(db, "g/sub/b")
    clerk = role_with(db, "run", "")
    call(db, "exclude", clerk.role, "g/sub", "run")
    delete(db, "g/earlier")
    ended = db.complete("g")
    db.insert("scheduled_jobs", job_name="g/sub", repeat="daily")
    pending, before = db.submit("g/a"), definitions(db)

    delete(db, *paths, "other")
    assert menu(db) == []
    assert db.rows("select path, deleted_with from batchwork.recycle_bin") == [
        *[(path, "g") for path in ("g", "g/a", "g/sub", "g/sub/b")],
        ("other", "other"),
        ("g/earlier", "g/earlier"),
    ]
    assert (db.run(pending).status, db.run(ended.run_id)) == ("canceled", ended)
    with pytest.raises(psycopg.Error, match='parent "g" does not exist'):
        call(db, "restore", "g/a")

    call(db, "restore", "g")
    call(db, "restore", "other")
    assert definitions(db) == before
    assert menu(clerk) == ["g", "g/a", "other"]
    assert db.rows("select from batchwork.scheduled_jobs") == []
    assert db.complete("g").result == "success"
    call(db, "empty_recycle_bin")
    assert db.rows("select from batchwork.recycle_bin") == []


def test_restore_takes_the_latest_and_overwrites_nothing(db):
    for body in ("select 1", "select 2"):
        db.define("p", body)
        delete(db, "p")
    call(db, "restore", "p")
    with pytest.raises(psycopg.Error, match="already exists"):
        call(db, "restore", "p")
    assert db.value("select body from batchwork.processes") == "select 2"
