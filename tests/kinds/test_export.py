"""The export kind."""

import csv
import json
from decimal import Decimal

import openpyxl
import pytest

from support.database import wait_for
from support.outside import run_all, sleepers

ROWS = r"""select * from (values
    (1, -1.50, e'é,"x"\n\\', '{"a":
    1}'::json), (2, null, '=1+1', null), (3, 0.1234567890123456789, '', null)) t (id, amount, note, extra);"""
STALLS = "select i, pg_sleep(600 * (i / 50000)) from generate_series(1, 50000) i"


def export(file, query=ROWS, **options):
    return {"body": query, "options": {"file": file, **options}}


def test_each_format(db, files):
    runs = run_all(
        db,
        "export",
        "--files",
        files,
        params={"month": "2027-01", "least": 2},
        csv=export("out/{month}/rows.csv"),
        raw=export("raw.txt", delimiter=";", header=False, escape_formulas=False),
        jsonl=export("rows.jsonl"),
        xlsx=export("rows.XLSX"),
        bound=export(
            "{run_id}.tsv",
            "select i, param.month from generate_series(3, 1, -1) i where i >= param.least",
        ),
        empty=export("empty.csv", "select 1 as a, 2 as a where false"),
    )
    assert (runs.csv.result, runs.csv.items_done) == ("success", 3)
    with (files / "out/2027-01/rows.csv").open(newline="") as file:
        assert [row[:3] for row in csv.reader(file)] == [
            ["id", "amount", "note"],
            ["1", "-1.50", 'é,"x"\n\\'],
            ["2", "", "'=1+1"],
            ["3", "0.1234567890123456789", ""],
        ]
    assert (files / "raw.txt").read_text().endswith('\n2;;=1+1;\n3;0.1234567890123456789;"";\n')
    lines = [
        json.loads(line, parse_float=Decimal)
        for line in (files / "rows.jsonl").read_text().splitlines()
    ]
    assert lines[0] == {"id": 1, "amount": Decimal("-1.50"), "note": 'é,"x"\n\\', "extra": {"a": 1}}
    assert lines[2]["amount"] == Decimal("0.1234567890123456789")
    assert list(openpyxl.load_workbook(files / "rows.XLSX").active.values)[2] == (
        2,
        None,
        "=1+1",
        None,
    )
    assert (files / f"{runs.bound.run_id}.tsv").read_text() == "i\tmonth\n3\t2027-01\n2\t2027-01\n"
    assert (files / "empty.csv").read_text() == "a,a\n"


def test_a_failure_leaves_the_old_file_and_nothing_leaves_the_folder(db, files, tmp_path):
    (files / "old.csv").write_text("old")
    (tmp_path / "outside").mkdir()
    (files / "link").symlink_to(tmp_path / "outside")
    breaks = "select 1 / (50000 - i) from generate_series(1, 60000) i"
    runs = run_all(
        db,
        "export",
        "--files",
        files,
        params={"name": "../outside/x"},
        csv=export("old.csv", breaks),
        xlsx=export("new.xlsx", "select repeat('x', 40000) as note from generate_series(1, 1500)"),
        jsonl=export("new.jsonl", "select 1 as a, 2 as a"),
        blocked=export("old.csv/x.csv"),
        up=export("../outside/x.csv"),
        absolute=export(str(tmp_path / "outside/x.csv")),
        linked=export("link/x.csv"),
        named=export("{name}.csv"),
    )
    assert runs.csv.message == "division by zero"
    assert 'column "note" of row 2 is longer' in runs.xlsx.message
    assert 'columns named "a"' in runs.jsonl.message
    assert runs.blocked.message.startswith("cannot write old.csv/x.csv")
    for run in (runs.up, runs.absolute, runs.linked, runs.named):
        assert (run.result, "outside" in run.message) == ("error", True)
    assert sorted(path.name for path in files.iterdir()) == ["link", "old.csv"]
    assert ((files / "old.csv").read_text(), list((tmp_path / "outside").iterdir())) == ("old", [])


@pytest.mark.parametrize(("how", "name"), [("cancel", "a.csv"), ("timeout", "a.xlsx")])
def test_a_stopped_export_leaves_no_file(db, files, how, name):
    db.define("job", kind="export", timeout="1 hour", **export(name, STALLS))
    db.start_runner("--files", files, "--workers", 1)
    run_id = db.submit("job")
    wait_for(lambda: sleepers(db))
    assert not (files / name).exists()
    if how == "cancel":
        db.execute("select batchwork.cancel(%s)", run_id)
    else:
        db.execute("update batchwork_private.steps set deadline = now(); notify batchwork_tick")
    assert {"cancel": "canceled", "timeout": "timed out"}[how] in db.wait_for_end(run_id).message
    wait_for(lambda: not sleepers(db) and not list(files.iterdir()))


def test_an_export_starts_again_after_a_crash_and_clears_its_draft(db, files):
    db.execute("select pg_advisory_lock(1)")
    query = "select i, case when i = 50000 then pg_advisory_xact_lock(1) end from generate_series(1, 50000) i"
    db.define("job", kind="export", **export("a.csv", query))
    runner = db.start_runner("--files", files, "--workers", 1)
    run_id = db.submit("job")
    wait_for(lambda: any(path.stat().st_size for path in files.iterdir()))
    runner.signal_family(9)
    db.execute("select pg_advisory_unlock(1)")
    db.drain("--files", files)
    assert db.run(run_id).result == "success"
    assert [(p.name, len(p.read_text().splitlines())) for p in files.iterdir()] == [
        ("a.csv", 50001)
    ]


def test_decimal_commas_another_encoding_and_a_sheets_name(db, files):
    def export(file, **options):
        return {
            "body": "select 'Zoë 1.5' as name, -1234.5 as amount",
            "options": {"file": file, **options},
        }

    runs = run_all(
        db,
        "export",
        *("--files", files),
        german=export("a.csv", decimal_mark=",", encoding="windows-1252"),
        narrow=export("b.csv", encoding="ascii"),
        named=export("c.xlsx", sheet="Januar"),
    )
    assert (files / "a.csv").read_bytes() == "name;amount\nZoë 1.5;-1234,5\n".encode("cp1252")
    assert ('has no "ë"' in runs.narrow.message, (files / "b.csv").exists()) == (True, False)
    assert openpyxl.load_workbook(files / "c.xlsx").sheetnames == ["Januar"]


def test_a_moment_past_a_spreadsheets_last_stays_text(db, files):
    moments = [f"9999-12-31 23:59:{second}" for second in ("59", "59.5", "59.999999")]
    query = f"select unnest(array{moments}::timestamp[]) as until"
    run_all(db, "export", "--files", files, ends=export("ends.xlsx", query))
    _, *cells = (cell for (cell,) in openpyxl.load_workbook(files / "ends.xlsx").active.rows)
    assert [(cell.is_date, str(cell.value)) for cell in cells] == list(
        zip([True, False, False], moments, strict=True)
    )
