"""The examples in the documentation."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KEEPING_VARIABLES = "set -a; touch .variables; . ./.variables\n{}\nexport -p > .variables"


def code_blocks(page, *languages):
    """A page's fenced blocks in these languages, as (language, text)."""
    blocks = re.findall(
        r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL
    )
    return [(language, text) for language, text in blocks if language in languages]


def follow(db, page, **env):
    """Does what a page says, as its reader would, and returns the output.

    SQL goes to psql, shell blocks to bash, and Python into the file that its first line names.
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    commands = {"sql": ["batchwork", "psql", "-X", "-v", "ON_ERROR_STOP=1"], "sh": ["bash", "-e"]}
    output = ""
    for language, text in code_blocks(page, "python", *commands):
        if language == "python":
            (db.folder / text.split()[1]).write_text(text)
            continue
        result = subprocess.run(
            commands[language],
            input=KEEPING_VARIABLES.format(text) if language == "sh" else text,
            cwd=db.folder,
            env=db.environment(PATH=path, **env),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        output += result.stdout
        assert result.returncode == 0 and "Traceback" not in result.stdout, f"{text}\n{output}"
    return output
