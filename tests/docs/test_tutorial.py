"""The tutorial, as written."""

from datetime import date

from support.docs import follow


def test_the_tutorial(db, empty_db, smtp):
    output = follow(db, "docs/tutorial.md", PRODUCTION=empty_db.url, BATCHWORK_SMTP=smtp.url)
    assert "there is no account 99999" in output
    assert "no files were waiting" in output

    assert db.rows("select path, result from batchwork.task_log order by run_id") == [
        ("finance/payments", "warning"),
        ("finance/bill_run", "success"),
        ("finance/close", "error"),
        ("finance/close", "error"),
        ("finance/payments/post", "success"),
        ("finance/close", "success"),
    ]
    assert db.value("select sum(balance) from accounts") == 10_000 * 20 - 1305.5
    assert db.column("select period from closed_periods") == [date(2027, 1, 1)]
    assert db.value("select count(*) from batchwork.loaded_files") == 4

    assert len(smtp.messages) == 3
    assert '"reference": "P-1002"' in smtp.messages[1].get_body().get_content()
    (attachment,) = smtp.messages[-1].iter_attachments()
    (saved,) = db.folder.glob("Trial*.html")
    assert "200,000.00" in attachment.get_content() and "200,000.00" in saved.read_text()

    query = "select batchwork.dump('finance')"
    assert empty_db.value(query) == db.value(query)
    assert empty_db.value("select count(*) from batchwork.upcoming") == 3
