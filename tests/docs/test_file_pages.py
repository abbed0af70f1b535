import pytest

from support.docs import code_blocks, follow


@pytest.mark.parametrize(
    "page", ["docs/import.md", "docs/open-batches.md", "docs/reading-files.md"]
)
def test_the_example_prints_what_the_page_shows(db, page):
    output = follow(db, page)
    _, shown = code_blocks(page, "text")[0]
    for line in shown.splitlines():
        assert line in output
