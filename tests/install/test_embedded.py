"""The embedded database, through the command line."""

import contextlib
import os
import pwd
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from batchwork.embedded import DEFAULT_VERSION, programs
from batchwork.embedded.cluster import Cluster
from batchwork.errors import BatchworkError
from support.database import TESTS, wait_for
from support.server import DOWNLOADS


class Home:
    """A BATCHWORK_HOME, and commands that are given no other database."""

    def __init__(self, path):
        self.path = path
        self.cluster = Cluster(path / "server")
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PG", "BATCHWORK_"))
        } | {"BATCHWORK_HOME": str(path), "PYTHONPATH": str(TESTS.parent / "runner")}

    def share_downloads(self):
        self.path.mkdir(parents=True)
        self.bin = programs.fetch(DEFAULT_VERSION, DOWNLOADS)
        (self.path / self.bin.parent.name).symlink_to(self.bin.parent)

    def cli(self, *args, **env):
        command = [sys.executable, "-m", "batchwork", *args]
        return subprocess.run(command, env=self.env | env, capture_output=True, text=True)

    def output(self, *args, **env):
        result = self.cli(*args, **env)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def query(self, sql, *args, **env):
        return self.output("psql", "-XAtc", sql, *args, **env)

    def postmaster(self):
        return psutil.Process(int((self.cluster.data / "postmaster.pid").read_text().split()[0]))


@contextlib.contextmanager
def new_home(path):
    home = Home(path)
    home.share_downloads()
    try:
        yield home
    finally:
        home.cluster.stop()


@pytest.fixture
def home(tmp_path):
    with new_home(tmp_path / "home") as home:
        yield home


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """In a folder that only its owner may enter, with a name too long for a socket."""
    private = tmp_path_factory.mktemp("private")
    with new_home(private / ('it\'s my "data", $HOME é ' + "x" * 100)) as home:
        home.output("install")
        assert private.stat().st_mode & 0o777 == 0o700
        yield home


def test_only_install_creates_it(tmp_path):
    home = Home(tmp_path / "home")
    result = home.cli("psql", "-c", "select 1")
    assert result.returncode == 1
    assert "--db" in result.stderr and "`batchwork install`" in result.stderr
    assert "not running" in home.output("stop")
    assert not home.path.exists()


def test_a_home_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = Home(tmp_path / "file").cli("install")
    assert result.returncode == 1
    assert "BATCHWORK_HOME" in result.stderr and "Traceback" not in result.stderr


def test_it_stops_and_starts_on_demand_with_its_data(installed):
    installed.query("create table kept as select 'É' as word")
    assert "has stopped" in installed.output("stop")
    assert not installed.cluster.is_ready()
    assert "not running" in installed.output("stop")
    assert installed.query("select lower(word) from kept", PATH="") == "é"


def test_any_role_logs_in_without_a_password(installed):
    installed.query("create role clerk login")
    assert installed.query("select current_user", "-U", "clerk") == "clerk"


def test_it_is_private_and_durable(installed):
    settings = "select current_setting('listen_addresses'), current_setting('fsync')"
    assert installed.query(settings) == "|on"
    assert installed.cluster.folder.stat().st_mode & 0o077 == 0
    assert installed.cluster.socket.stat().st_mode & 0o077 == 0
    others = {account.pw_uid for account in pwd.getpwall()} - {os.geteuid()}
    assert installed.postmaster().uids().real not in others


def test_finding_it_does_not_load_the_downloader(installed):
    result = installed.cli("psql", "-c", "select 1", PYTHONPROFILEIMPORTTIME="1")
    assert "psycopg" in result.stderr and "rattler" not in result.stderr


def test_it_recovers_from_a_kill_although_its_pid_was_reused(installed):
    installed.query("create table survivor as select 7")
    installed.postmaster().send_signal(signal.SIGKILL)
    wait_for(lambda: not installed.cluster.is_ready())
    installed.cluster.stop()  # waits for the orphans
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        pid_file = installed.cluster.data / "postmaster.pid"
        _, rest = pid_file.read_text().split("\n", 1)
        pid_file.write_text(f"{bystander.pid}\n{rest}")
        assert "not running" in installed.output("stop")
        assert installed.query("table survivor") == "7"
        assert bystander.poll() is None


def test_commands_race_to_create_it_after_an_interrupted_attempt(home):
    command = [sys.executable, "-m", "batchwork", "install"]
    with subprocess.Popen(command, env=home.env, start_new_session=True) as interrupted:
        wait_for((home.cluster.folder / "unfinished" / "PG_VERSION").exists)
        os.killpg(interrupted.pid, signal.SIGKILL)
    assert "no embedded one" in home.cli("psql").stderr

    with ThreadPoolExecutor() as pool:
        assert all("is installed" in text for text in pool.map(home.output, ["install"] * 3))
    assert home.query("select count(*) from batchwork.settings") == "1"
    assert home.cluster.log.read_text().count("ready to accept connections") == 1


def test_a_server_that_cannot_start_says_why(home):
    home.cluster.create(home.bin)
    with (home.cluster.data / "postgresql.conf").open("a") as settings:
        settings.write("shared_buffers = plenty\n")
    result = home.cli("psql")
    assert result.returncode == 1
    assert "shared_buffers" in result.stderr and "Traceback" not in result.stderr


def test_an_interrupted_fetch_is_done_again_and_only_once(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(programs, "ROOTS_FOLDER", tmp_path)
    truncated = tmp_path / f"postgresql-{DEFAULT_VERSION}" / "bin" / "postgres"
    truncated.parent.mkdir(parents=True)
    truncated.touch()
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(programs.fetch, [DEFAULT_VERSION] * 2, [tmp_path] * 2))
    assert capfd.readouterr().err.count("Fetching") == 1
    version = subprocess.check_output([folder / "postgres", "--version"], text=True)
    assert f" {DEFAULT_VERSION}." in version


def test_a_path_that_postgresql_would_misread_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "ROOTS_FOLDER", tmp_path / "a$b")
    with pytest.raises(BatchworkError, match="BATCHWORK_HOME without"):
        programs.fetch(DEFAULT_VERSION, tmp_path / "a$b")
