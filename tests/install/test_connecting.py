"""Choosing a database, failing to reach it, and `batchwork psql`."""

import socket
import time

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from batchwork import database
from batchwork.errors import BatchworkError
from support.server import free_port

WHERE = ("-XAtc", "select current_database()")


def test_the_option_outranks_batchwork_db_which_outranks_libpq(db, empty_db):
    settings = conninfo_to_dict(empty_db.url)
    libpq = {f"PG{key.replace('dbname', 'database').upper()}": settings[key] for key in settings}
    assert db.cli("psql", *WHERE, env=libpq | {"BATCHWORK_DB": ""}).stdout.strip() == empty_db.name
    assert db.cli("psql", *WHERE, env=libpq).stdout.strip() == db.name
    assert db.cli("psql", *WHERE, "--db", empty_db.url).stdout.strip() == empty_db.name
    assert db.cli("--db", empty_db.url, "psql", *WHERE).stdout.strip() == empty_db.name


def test_psql_gets_its_arguments_its_input_and_gives_its_status(db):
    script = "select :'word';\nselect 1 / 0;"
    result = db.cli("psql", "-XAt", "-v", "word=a b", "--set=ON_ERROR_STOP=1", input=script)
    assert (result.returncode, result.stdout) == (3, "a b\n")


def test_psql_follows_a_service_and_its_overrides_and_shows_no_password(db, tmp_path):
    settings = conninfo_to_dict(db.url) | {"dbname": "elsewhere"}
    del settings["password"]
    services = tmp_path / "services"
    services.write_text("[main]\n" + "".join(f"{k}={v}\n" for k, v in settings.items()))
    url = make_conninfo(service="main", dbname=db.name, password=db.role, keepalives_idle=9)
    result = db.cli(
        *("psql", "--db", url, *WHERE, "-c", r"\! cat /proc/$PPID/cmdline || ps -o args= $PPID"),
        env={"PGSERVICEFILE": str(services)},
    )
    assert db.name in result.stdout.splitlines()
    assert "keepalives_idle=9" in result.stdout and "password" not in result.stdout


def test_a_refused_connection_is_one_line_without_the_password(db):
    result = db.cli("install", "--db", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/shop")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "cannot connect" in line and "127.0.0.1" in line and "hunter2" not in line


def test_a_silent_host_fails_within_seconds():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        started = time.monotonic()
        with pytest.raises(BatchworkError, match=r"no answer from 127\.0\.0\.1"):
            database.connect(f"postgresql://127.0.0.1:{silent.getsockname()[1]}/shop")
    assert time.monotonic() - started < 15


@pytest.mark.parametrize(
    "url",
    [
        "postgres:/me:hunter2@127.0.0.1/shop",
        "mysql://me:hunter2@127.0.0.1/shop",
        "postgresql://me:hunter2%zz@127.0.0.1/shop",
        "postgresql://me:a@hunter2@127.0.0.1/shop",
        "postgresql://me:hunter2/a@127.0.0.1/shop",
        "postgresql://me:hunter2@[::1/shop",
        "host=127.0.0.1 password=my hunter2",
    ],
)
def test_a_malformed_address_is_refused_without_its_password(url):
    with pytest.raises(BatchworkError, match="address is not valid") as refusal:
        database.locate(url)
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__context__ is None


def test_a_misspelt_setting_is_named():
    with pytest.raises(BatchworkError, match='"hots"'):
        database.locate("hots=127.0.0.1")
