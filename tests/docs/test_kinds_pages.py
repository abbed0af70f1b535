"""The pages on kinds and notifications, and the view that lists kinds."""

import contextlib
import gzip
import re
import sqlite3

from support.docs import ROOT, follow
from support.outside import files_of


def test_the_kinds_page(db, smtp, web):
    with contextlib.closing(sqlite3.connect(db.folder / "erp.db")) as erp:
        erp.executescript("""create table orders (id, customer, amount, month);
            insert into orders values (1, ' Acme ', 12.5, '2027-01'), (2, 'Brown', 1, '2026-12')""")
    follow(
        db,
        "docs/kinds.md",
        BATCHWORK_SOURCE_ERP="sqlite:///erp.db",
        BATCHWORK_SECRET_LEDGER_URL=web.url,
        BATCHWORK_SECRET_LEDGER_TOKEN="hunter2",
        BATCHWORK_SMTP=smtp.url,
    )
    assert {(step.result, step.status) for step in db.steps(1).values()} == {
        ("success", "finished")
    }
    packed = (db.folder / "files/outbox/sales-2027-01.csv.gz").read_bytes()
    assert gzip.decompress(packed) == b"id,customer,amount\n1,ACME,12.50\n"
    assert [(r.path, r.body) for r in web.requests] == [("/periods/2027-01/close", '{"run": 1}')]
    assert smtp.received() == [("finance@example.com", "Month end")]


def test_the_notifications_page(db, smtp):
    follow(db, "docs/notifications.md", SMTP_URL=smtp.url)
    page = (db.folder / "Bills-1.html").read_bytes()
    assert files_of(smtp.messages[0]) == {"Bills-1.html": page}
    assert b"<tr class=total><td>Total</td><td class=n>1,720.00</td>" in page


def test_process_kinds_lists_the_documented_options_and_live_handlers(db):
    page = (ROOT / "docs/kinds.md").read_text()
    sections = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## )", page, re.MULTILINE | re.DOTALL))
    options = dict(db.rows("select kind, options from batchwork.process_kinds"))
    assert options.keys() - sections.keys() == {"category", "group", "import", "open_batch"}
    for kind, text in sections.items():
        assert [name for name in options[kind] if f"`{name}`" not in text] == []

    handlers = "select handlers from batchwork.process_kinds where kind = 'python'"
    assert db.value(handlers) == []
    (db.folder / "mine.py").write_text(
        "import batchwork\nbatchwork.handler('a/b')(lambda ctx: None)"
    )
    db.start_runner("--import", "mine", "--workers", 1)
    assert db.wait_until(handlers)
    assert db.value(handlers) == ["a/b"]
