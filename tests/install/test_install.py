"""Creating and upgrading the schema."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchwork import schema
from batchwork.errors import BatchworkError
from batchwork.install import INSTALL_LOCK, install
from support.database import TESTS

ROW_VERSIONS = """
select oid, xmin::text from pg_proc where pronamespace::regnamespace::text like 'batchwork%'
union all
select oid, xmin::text from pg_class where relnamespace::regnamespace::text like 'batchwork%'
order by 1
"""


def alembic(db, *args, **env):
    command = [sys.executable, "-m", "alembic", *args]
    return subprocess.run(
        command, cwd=TESTS.parent, env=db.environment(**env), capture_output=True, text=True
    )


def test_an_ordinary_role_installs_with_no_extension(empty_db):
    result = empty_db.cli("install")
    assert result.returncode == 0, result.stderr
    assert empty_db.value("select count(*) from batchwork.settings") == 1
    assert empty_db.column("select extname from pg_extension") == ["plpgsql"]


def test_a_role_that_may_not_create_is_told_so(empty_db):
    result = empty_db.cli("install", "--db", empty_db.new_role("guest").url)
    assert result.returncode == 1
    assert "permission denied for database" in result.stderr and "Traceback" not in result.stderr


def test_installing_again_changes_nothing(db):
    db.execute("update batchwork.settings set lease = '1 minute'")
    before = db.rows(ROW_VERSIONS)
    install(db.url)
    assert db.rows(ROW_VERSIONS) == before
    assert db.value("select lease = '1 minute' from batchwork.settings")


def test_two_installs_at_once_both_succeed(empty_db):
    empty_db.execute("select pg_advisory_lock(%s)", INSTALL_LOCK)
    with ThreadPoolExecutor() as pool:
        results = pool.map(empty_db.cli, ["install"] * 2)
        empty_db.wait_until(
            "select count(*) = 2 from pg_stat_activity"
            " where datname = current_database() and wait_event = 'advisory'"
        )
        empty_db.execute("select pg_advisory_unlock_all()")
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2
    schema.require_current(empty_db.connection)


def test_alembic_makes_the_same_schema_and_leaves_the_applications_alone(db, empty_db, dump):
    for database in db, empty_db:
        database.execute("create table alembic_version as select 'theirs' as version_num")
    result = alembic(empty_db, "upgrade", "head")
    assert result.returncode == 0, result.stderr
    assert dump(empty_db) == dump(db)
    assert empty_db.column("table alembic_version") == ["theirs"]
    schema.require_current(empty_db.connection)


def test_an_upgrade_from_the_first_revision_equals_a_fresh_install(db, empty_db, dump):
    assert alembic(db, "-x", f"db={empty_db.url}", "upgrade", "0001").returncode == 0
    install(empty_db.url)
    assert dump(empty_db) == dump(db)


def test_alembic_reports_a_mistake_without_a_traceback(db):
    result = alembic(db, "upgrade", "head", BATCHWORK_DB="nonsense")
    assert result.returncode != 0
    assert "address is not valid" in result.stdout and "Traceback" not in result.stderr


def test_asking_alembic_for_the_revision_changes_nothing(empty_db):
    assert alembic(empty_db, "current").returncode == 0
    assert empty_db.value("select to_regnamespace('batchwork_private')") is None


def test_a_missing_schema_is_refused(empty_db):
    with pytest.raises(BatchworkError, match=f"not installed in .*{empty_db.name}.*install"):
        schema.require_current(empty_db.connection)


def test_an_older_schema_is_refused_until_it_is_upgraded(db, dump):
    db.execute(
        "create view mine as select lease, batchwork_private.clock() from batchwork.settings"
    )
    before = dump(db)
    db.execute(  # stands for a function's older definition
        "create or replace function batchwork_private.clock() returns timestamptz return now()"
    )
    db.execute("update batchwork_private.installation set version = '0.0.1', digest = 'old'")
    with pytest.raises(BatchworkError, match=r"older.*`batchwork install`"):
        schema.require_current(db.connection)

    install(db.superuser().url)
    schema.require_current(db.connection)
    assert dump(db) == before


def test_a_newer_schema_is_neither_used_nor_downgraded(db):
    db.execute("update batchwork_private.installation set version = '99.0.0', digest = 'new'")
    db.execute("update batchwork_private.alembic_version set version_num = 'future'")
    with pytest.raises(BatchworkError, match=r"99\.0\.0.*newer"):
        schema.require_current(db.connection)
    with pytest.raises(BatchworkError, match=r"99\.0\.0.*newer"):
        install(db.url)
