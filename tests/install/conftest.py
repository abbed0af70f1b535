import re
import subprocess

import pytest


@pytest.fixture
def dump(postgres_bin):
    def dump(db, *options):
        command = [postgres_bin / "pg_dump", "-s", *options, db.url]
        text = subprocess.check_output(command, text=True)
        # Newer servers add a random key, and stamp columns with a number of their own.
        return re.sub(r"(?m)^(\\(un)?restrict .*|.* SET \(pg_attver=\d+\);)\n", "", text)

    return dump
