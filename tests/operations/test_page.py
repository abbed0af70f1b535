"""The examples of docs/operations.md, on what the demo leaves."""

import shlex

from click.testing import CliRunner

from batchwork.cli import main
from support.docs import code_blocks


def test_the_examples_work(db):
    assert db.cli("demo").returncode == 0
    db.start_runner("--workers", 1)
    db.wait_until("select workers = 1 from batchwork.runners")
    db.execute("update batchwork_demo.accounts set balance = 100 where (balance > 0) is not true")
    for language, text in code_blocks("docs/operations.md", "sh", "sql"):
        if "clear_finished" in text:
            assert db.value("select count(*) from batchwork_demo.bills") == 50_000
        if language == "sql":
            db.execute(text)
            continue
        for line in text.splitlines():
            arguments = ["--db", db.url, *shlex.split(line, comments=True)[1:]]
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
    assert db.rows("select * from batchwork.task_log") == []
    assert db.rows("select * from batchwork.menu") == []
