"""Files that come twice, or not at all."""

import pytest

from support.files import JANUARY, cells

ROWS = "id,amount\n1,5\n2,6\n"


@pytest.fixture(autouse=True)
def table(site):
    site.db.execute("create table t (id int, amount numeric)")


def test_a_mended_file_loads_once(site):
    assert site.take_in(ROWS + "Downloaded on 1 February\n").result == "error"
    assert site.take_in(ROWS).result == "success"
    assert site.db.column("select id from t") == [1, 2]


def test_the_same_bytes_under_another_name_are_a_repeat(site):
    site.take_in(ROWS, "stmt.csv")
    assert "allow_repeats" in site.take_in(ROWS, "stmt (1).csv").message
    assert site.take_in(ROWS, "stmt (1).csv", allow_repeats=True).result == "success"
    assert [site.take_in("id,amount\n").result for _ in range(2)] == ["success"] * 2


def test_a_ledger_file_is_a_repeat_only_for_its_point_of_view(site):
    def result(name, content="A,5\n"):
        return site.load({f"{name}.txt": content}).result

    assert result("a_Texas_Actual_Jan-04_Jan-04_AA") == "success"
    assert result("b_Texas_Actual_Jan-04_Jan-04_AA") == "error"
    assert result("a_Texas_Actual_Feb-04_Feb-04_AA") == "success"
    assert result("a_Ohio_Actual_Jan-04_Jan-04_AA") == "success"
    assert result("a_Texas_Actual_Jan-04_Jan-04_RR", "A,1\n") == "success"
    assert result("b_Texas_Actual_Jan-04_Jan-04_AA") == "success"
    assert site.ledger() == cells(A=[6, 5])


def in_a_group(site, name, kind, **options):
    site.db.define(name, kind="group")
    site.db.define(f"{name}/load", kind=kind, options=options)
    return name


def test_a_resumed_step_stays_failed_until_a_file_loads(site):
    def resume(run):
        return site.db.wait_for_end(site.db.value("select batchwork.resume(%s)", run.run_id))

    site.put("a.csv", "id,amount\n1,x\n", "in")
    run = site.run(
        in_a_group(site, "night", "import", file="in/*", table="t", if_missing="warning")
    )
    for _ in range(2):
        run = resume(run)
        assert (run.result, "has not come again" in run.message) == ("error", True)
    site.put("a.csv", ROWS, "in")
    assert resume(run).result == "success"
    assert site.run("night").result == "warning"


def test_an_empty_inbox_stops_a_group_and_the_other_inbox_is_mentioned(site):
    site.put("a_Texas_Actual_Jan-04_RR.txt", "A,1\n", "inbox/batches/openbatch")
    run = site.run(in_a_group(site, "close", "open_batch", target_application="fin"))
    assert (run.result, "a_Texas_Actual_Jan-04_RR.txt" in run.message) == ("error", True)
    assert site.run("close/load").result == "success"
    assert site.run(site.open_batch(if_missing="warning")).result == "warning"
    lenient = in_a_group(
        site, "lenient", "open_batch", target_application="fin", if_missing="success"
    )
    assert site.run(lenient).result == "success"


def test_ar_warns_of_rows_that_no_file_had_loaded(site):
    site.load({JANUARY: "A,1\n", "b" + JANUARY.replace("RR", "RA"): "B,2\n"})
    site.db.execute(
        "insert into ledger select 'Texas', 'Actual', '2004-01-01', unnest('{B,C}'::text[]), 9"
    )
    run = site.load({JANUARY.replace("RR", "AR"): "C,3\n"})
    assert (run.result, "removed 2 rows" in run.message) == ("warning", True)
    assert site.ledger() == site.staged() == cells(B=[2], C=[3])


def test_two_applications_share_a_location_and_category(site):
    site.db.execute("create table plan (like ledger)")
    site.db.insert("target_applications", name="plan", target_table="plan")
    for amount, application in enumerate(["fin", "plan"] * 2):
        run = site.january(f"A,{amount}\n", target_application=application)
        assert run.result == "success", run.message
    assert site.db.column("select amount from ledger union all select amount from plan") == [2, 3]
    assert site.db.value("select count(*) from batchwork.data_rules") == 2
