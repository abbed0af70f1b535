import pytest

from batchwork.errors import BatchworkError
from batchwork.files.confine import inside


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "files"
    (root / "in").mkdir(parents=True)
    (root / "way_out").symlink_to(tmp_path)
    (root / "alias").symlink_to(root / "in")
    return root


@pytest.mark.parametrize("path", ["in/a.csv", "alias/a.csv", "new/../in/a.csv"])
def test_a_path_that_stays_inside_is_resolved(root, path):
    assert inside(root, path) == root.resolve() / "in/a.csv"


@pytest.mark.parametrize("path", ["../a.csv", "/a.csv", "way_out/a.csv", "../files2/a", "a\0"])
def test_a_path_that_leads_out_is_refused(root, path):
    with pytest.raises(BatchworkError, match="outside"):
        inside(root, path)
