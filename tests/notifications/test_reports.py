"""Reports that follow a process, and the report kind."""

import csv
import io
import json
from datetime import datetime

import openpyxl

from support.outside import files_of, text_of


def add_report(db, path, name, query, format="csv", attach=False):
    db.insert("reports", name=name, query=query, format=format)
    db.insert("process_reports", path=path, report=name, attach=attach)


def kept(db, run_id):
    rows = db.rows("select * from batchwork.run_reports where run_id = %s", run_id)
    return {row.report: row for row in rows}


def test_a_failed_run_has_its_reports_as_its_owner_with_its_parameters(db, tmp_path):
    ann = db.new_role("ann")
    db.define("job", "select 1/0")
    db.insert("process_parameters", path="job", name="rate", type="numeric", default_value="0.10")
    db.insert(
        "process_parameters",
        path="job",
        name="day",
        type="date",
        default_sql="select date '2027-01-31'",
    )
    db.execute("select batchwork.permit(%s, 'job', 'run')", ann.role)
    query = "select session_user, param.rate * 2, param.day + 1, batchwork.run_id() -- 100%"
    add_report(db, "job", "../who", query)
    run_id, other = ann.submit("job"), db.submit("job")
    db.drain()
    assert (db.run(run_id).result, list(db.steps(run_id))) == ("error", ["job"])
    saved = db.cli("report", run_id, "--db", ann.url, "-o", tmp_path / "out")
    (file,) = (tmp_path / "out").iterdir()
    assert saved.stdout == f"{file}\n"
    assert file.read_text().splitlines()[1] == f"{ann.role},0.20,2027-02-01,{run_id}"
    assert kept(ann, other) == {}
    assert "is not yours" in db.cli("report", other, "--db", ann.url).stderr


def test_a_report_that_fails_changes_no_result_and_the_message_says_so(db, smtp, tmp_path):
    db.insert("contacts", name="finance", address="finance@example.com")
    db.define("job", "select 1", notify_when="always", notify_to=["finance"])
    add_report(
        db, "job", "broken", "select 1/(5000-i) from generate_series(1, 9000) i", attach=True
    )
    add_report(db, "job", "huge", "select repeat('x', 100000) from generate_series(1, 1e6)")
    add_report(db, "job", "heavy", "select repeat('x', 11000000)", attach=True)
    add_report(db, "job", "good", "select 1 as n", attach=True)
    add_report(db, "job", "private", "select 2 as n")
    run = db.complete("job", "--smtp", smtp.url)
    assert run.result == "success"
    (mail,) = smtp.messages
    assert list(files_of(mail)) == [f"good-{run.run_id}.csv"]
    assert '"broken" is not attached: it failed: division by zero' in text_of(mail)
    assert '"heavy" is not attached: a message carries at most 10 MB' in text_of(mail)
    saved = db.cli("report", run.run_id, "--json", cwd=tmp_path)
    written = [(tmp_path / each["file"]).exists() for each in json.loads(saved.stdout)]
    assert (saved.returncode, written) == (1, [True] * 3)
    assert "at most 50 MB" in saved.stderr


def test_a_cell_stays_text_in_every_format(db):
    texts = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(1)",
        "\t=1",
        "{=1}",
        "<script>x</script>",
        "<r><t>x</t></r>",
    ]
    texts += ["-12.50", "0010", 'é,"\n', "https://example.com"]
    db.execute("create table notes as select * from unnest(%s::text[]) note", texts)
    db.define("job", "select 1")
    for format in ("csv", "xlsx", "html"):
        add_report(db, "job", f"<i>{format}", 'select note as "=<b>", param.p from notes', format)
    reports = kept(db, db.complete("job", p="=<u>").run_id)

    rows = list(csv.reader(io.StringIO(reports["<i>csv"].content.decode("utf-8-sig"))))
    assert [row[0] for row in rows] == ["'=<b>", *(f"'{text}" for text in texts[:5]), *texts[5:]]
    assert rows[1][1] == "'=<u>"
    cells = openpyxl.load_workbook(io.BytesIO(reports["<i>xlsx"].content)).active["A"]
    assert [cell.value for cell in cells] == ["=<b>", *texts]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}
    page = reports["<i>html"].content.decode()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script", "<b>", "<i>", "<u>", "<r>"))


def test_numbers_and_dates_keep_their_values(db):
    query = """select * from (values
        (20270001, -1234567.5, date '2027-01-31', true),
        (9007199254740993, 0.125, 'infinity', null),
        (null, 'NaN', '1800-01-01', false)) t (id, amount, day, paid)"""
    db.define("job", "select 1")
    add_report(db, "job", "sheet", query, "xlsx")
    add_report(db, "job", "page", query, "html")
    add_report(db, "job", "empty", f"{query} where false", "html")
    reports = kept(db, db.complete("job").run_id)
    assert list(openpyxl.load_workbook(io.BytesIO(reports["sheet"].content)).active.values)[1:] == [
        (20270001, -1234567.5, datetime(2027, 1, 31), True),
        ("9007199254740993", 0.125, "infinity", None),
        (None, "NaN", "1800-01-01", False),
    ]
    for cell in ("20270001", "-1,234,567.500", "0.125", "NaN", "2027-01-31", "3 rows"):
        assert f">{cell}<" in reports["page"].content.decode()
    assert b">0 rows<" in reports["empty"].content


def test_the_report_kind_succeeds_fails_times_out_and_is_canceled(db):
    db.insert("reports", name="good", query="select generate_series(1, 3) n")
    db.insert("reports", name="slow", query="select pg_sleep(600)")
    db.insert("reports", name="ambiguous", query="select param.p from (select 1 as p) param")
    for name in ("good", "slow", "missing", "ambiguous"):
        db.define(name, name, kind="report")
    db.define("timed", "slow", kind="report", timeout="200 ms")
    db.start_runner()
    good, missing, ambiguous, timed = [
        db.wait_for_end(db.submit(path, p=1)) for path in ("good", "missing", "ambiguous", "timed")
    ]
    assert (good.items_done, kept(db, good.run_id)["good"].content) == (3, b"n\n1\n2\n3\n")
    assert missing.message == 'report "missing" does not exist'
    assert "ambiguous" in ambiguous.message
    assert "timed out" in timed.message
    sleeping = """select count(*) = %s from pg_stat_activity
                  where wait_event = 'PgSleep' and datname = current_database()"""
    db.wait_until(sleeping, 0)
    slow = db.submit("slow")
    db.wait_until(sleeping, 1)
    db.execute("select batchwork.cancel(%s)", slow)
    db.wait_until(sleeping, 0)
    assert (db.run(slow).status, kept(db, slow)) == ("canceled", {})


def test_report_parameters_sets_what_is_read_beside_what_is_offered(db):
    db.define("job", "select 1")
    db.insert("process_parameters", path="job", name="rate", type="numeric")
    db.insert("process_parameters", path="job", name="day", type="date")
    add_report(db, "job", "r", "select Param.Rate, param.typo, 'param.quoted' -- param.remark")
    assert db.rows("select * from batchwork.report_parameters order by name") == [
        ("r", "job", "day", "date", False, True),
        ("r", "job", "rate", "numeric", True, True),
        ("r", "job", "typo", None, True, False),
    ]
