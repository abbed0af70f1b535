import shutil
import subprocess
import sys

from batchwork import schema
from support.database import TESTS


def build(target, source, output):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", output]
    subprocess.run(command, cwd=source, check=True)
    (archive,) = output.iterdir()
    return archive


def test_a_wheel_built_from_the_sdist_installs_the_whole_schema(empty_db, tmp_path):
    shutil.unpack_archive(build("sdist", TESTS.parent, tmp_path / "sdist"), tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()
    site = tmp_path / "site"
    shutil.unpack_archive(build("wheel", source, tmp_path / "wheel"), site, "zip")
    shutil.rmtree(source)

    assert (site / "batchwork" / "sql").is_dir()
    result = empty_db.cli("install", env={"PYTHONPATH": str(site)}, cwd=site)
    assert result.returncode == 0, result.stderr
    schema.require_current(empty_db.connection)  # compares a digest of every file
