import shutil

import pytest

from support.database import Database
from support.files import LEDGER, Site

CLEAR = """
    drop schema public cascade;
    create schema public;
    grant usage on schema public to public;
    delete from batchwork_private.files;
    delete from batchwork_private.staged_cells;
    delete from batchwork.data_rules;
    delete from batchwork.member_mappings;
    delete from batchwork.periods;
    delete from batchwork.target_applications;
"""


@pytest.fixture(scope="package")
def served_site(server, template, tmp_path_factory):
    with Database(server, template, template, tmp_path_factory.mktemp("site")) as db:
        site = Site(db)
        site.start_runner()
        yield site


@pytest.fixture
def site(served_site):
    """An empty site whose runner is already up, because starting one takes longer than most tests."""
    served_site.db.execute(CLEAR + LEDGER)
    for folder in served_site.root.iterdir():
        shutil.rmtree(folder)
    return served_site


@pytest.fixture
def own_site(db):
    """A site with no runner yet."""
    return Site(db)
