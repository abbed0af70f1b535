import pytest


@pytest.fixture
def files(tmp_path):
    """The runner's --files folder."""
    (tmp_path / "files").mkdir()
    return tmp_path / "files"
