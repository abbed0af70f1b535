"""The last release, taken from git's history."""

import os
import subprocess

from support.database import TESTS

COMMIT = "9a23485"


def install_release(db):
    """Returns the `env` with which `db.cli`, `db.drain` and `db.start_runner` run that release."""
    folder = db.folder / "release"
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=TESTS.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    env = {"PYTHONPATH": os.pathsep.join(map(str, [folder / "runner", TESTS]))}
    result = db.cli("install", env=env)
    assert result.returncode == 0, result.stderr
    # Today's program refuses the schema, so it was not today's program that installed it.
    assert "run `batchwork install`" in db.cli("log").stderr
    return env
