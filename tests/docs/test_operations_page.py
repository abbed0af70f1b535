"""The examples of docs/operations.md, on what the demo leaves."""

from support.docs import follow


def test_the_examples_work(db):
    assert db.cli("demo").returncode == 0
    db.start_runner("--workers", 1)
    db.wait_until("select workers = 1 from batchwork.runners")
    db.execute("""
        update batchwork_demo.accounts set balance = 100 where (balance > 0) is not true;
        create table late_bills (like batchwork_demo.bills);
        create rule keep as on insert to batchwork_demo.bills do also insert into late_bills select new.*
    """)
    follow(db, "docs/operations.md")
    assert db.value("select count(*) from late_bills") == 3  # what the resumed run did
    assert db.rows("select * from batchwork.task_log") == []
    assert db.rows("select * from batchwork.menu") == []
