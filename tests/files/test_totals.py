"""A row is a total when its label says so and its figures are the sum of rows before it."""

import pytest

from files.test_layouts import text
from support.files import JANUARY

ADD_UP = {
    "in a description": ("1010,Till,100 / 1020,Bank,50 / 1099,Total cash,150", [4]),
    "a profit statement": (
        "Fees,,500 / Materials,,-200 / Gross profit,,300 / Rent,,-100 / Net income,,200",
        [4, 6],
    ),
    "with positive costs": (
        "Fees,,500 / Total income,,500 / Rent,,150 / Wages,,50 / Total costs,,200 / Net profit,,300",
        [3, 6, 7],
    ),
    "nested": ("A,,1 / B,,2 / Summe A,,3 / C,,4 / Zwischensumme,,4 / Gesamt,,7", [4, 6, 7]),
    "in French and Spanish": ("A,,1 / B,,2 / Sous-total,,3 / C,,4 / Suma,,7", [4, 6]),
    "without a label": ("A,,1 / B,,2 / ,,3", [4]),
    "far below": (" / ".join(f"{n},,1" for n in range(5000)) + " / Total,,5000", [5002]),
}


@pytest.fixture(params=["open_batch", "import"])
def load(request, site):
    """Returns the run, and how many rows the table then has."""
    site.db.execute("create table t (account text, description text, amount numeric)")

    def load(lines, **options):
        content = text(f"Account,Description,Amount / {lines}")
        is_import = request.param == "import"
        run = (site.take_in if is_import else site.january)(content, **options)
        return run, site.db.value(f"select count(*) from {'t' if is_import else 'ledger'}")

    return load


@pytest.mark.parametrize(("lines", "totals"), ADD_UP.values(), ids=ADD_UP)
def test_one_that_adds_up_is_passed_over(site, load, lines, totals):
    run, count = load(lines)
    assert (run.result, count) == ("success", lines.count(" / ") + 1 - len(totals)), run.message
    assert site.skipped(run) == dict.fromkeys(totals, "a total")


def test_one_that_does_not_refuses_the_file_unless_a_setting_says_otherwise(site, load):
    lines = "A,,1 / Total Rewards scheme,,5 / B,,2"
    run, count = load(lines)
    assert ("line 3:" in run.message, "total_rows" in run.message, count) == (True, True, 0)
    run, count = load(lines, total_rows="skip")
    assert (run.result, "Total Rewards" in run.message, count) == ("warning", True, 2)
    assert site.db.rows(
        "select file in ('a.csv', %s) as named, line, text from batchwork.skipped_rows where run_id = %s",
        *(JANUARY, run.run_id),
    ) == [(True, 3, "Total Rewards scheme,,5")]
    site.db.execute("delete from t")
    assert load(lines, total_rows="load", allow_repeats=True)[1] == 3


def test_refuse_takes_none(load):
    run, count = load("A,,1 / Total,,1", total_rows="refuse")
    assert ("line 3:" in run.message, count) == (True, 0)


def test_both_sides_of_a_trial_balance_must_add_up(site):
    lines = "Account,Debit,Credit / A,480, / B,,480 / Total,500,500"
    assert "line 4:" in site.january(text(lines)).message
    netted = "Account,Debit,Credit / A,480, / B,,80 / Total,400,"
    assert site.january(text(netted)).result == "success"


def test_a_total_for_each_period(site):
    lines = "account,period,amount / A,Jan-04,1 / A,Feb-04,5 / B,Jan-04,2 / Total,Jan-04,3 / Total,Feb-04,5"
    run = site.load({JANUARY.replace("Jan-2004_RR", "Feb-2004_RR"): text(lines)})
    assert list(site.skipped(run)) == [5, 6], run.message


def test_an_imports_ordinary_rows_are_not_taken_for_totals(site):
    site.db.execute("create table t (id int, day date, payee text, amount numeric)")
    lines = "id,day,payee,amount / 1,2027-01-01,A,5 / 2,2027-01-02,Total Gas,5 / 3,,, / ,,,7 / Total,,,17"
    run = site.take_in(text(lines))
    assert site.db.column("select id from t") == [1, 2, 3, None], run.message


def test_a_bad_row_is_named_rather_than_the_total_that_it_spoils(site):
    run = site.january(text("Account,Amount / A,1 / B,x2 / Total,3"))
    assert 'line 3: "x2"' in run.message


def test_all_that_is_passed_over_is_listed_and_goes_with_its_run(site):
    run = site.january(
        text("Acme Ltd /  / Account,Amount / Assets / 1210,5 / 1220, / ---,--- / Total,5")
    )
    assert site.skipped(run) == {
        1: "above the header",
        4: "a heading",
        6: "it has no amount",
        7: "a ruled line",
        8: "a total",
    }
    site.db.execute("select batchwork.clear_finished(%s)", run.run_id)
    assert site.db.rows("select from batchwork_private.skipped where run_id = %s", run.run_id) == []
