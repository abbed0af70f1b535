"""The examples in the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def code_blocks(page, *languages):
    """A page's fenced blocks in these languages, as (language, text)."""
    blocks = re.findall(
        r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )
    return [(language, text) for language, text in blocks if language in languages]
