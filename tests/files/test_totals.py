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
    "a total less the rows since": (
        "Fees,,900 / Total income,,900 / Costs,,400 / Gross profit,,500",
        [3, 5],
    ),
    "results": ("A,,1 / B,,2 / EBIT,,3 / C,,4 / Profit before taxation,,7", [4, 6]),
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


def test_the_net_income_of_a_balance_sheet_is_not_lost(load):
    run, count = load(
        "Bank,,500 / Total assets,,500 / Loan,,200 / Total liabilities,,200 / Equity,,"
        " / Reserves,,0 / Net income,,300 / Total equity,,300"
    )
    assert ("line 8:" in run.message, "total_rows" in run.message, count) == (True, True, 0)


@pytest.fixture
def payments(site):
    site.db.execute("create table t (id int, day date, payee text, amount numeric)")
    return lambda lines, **options: site.take_in(text(f"id,day,payee,amount / {lines}"), **options)


def test_a_dated_payment_is_no_total_by_chance(site, payments):
    amounts = [
        ("A", 0),
        ("B", 0),
        ("Total Gym", 0),
        ("A", 5),
        ("B", 10),
        ("C", 20),
        ("Total Gas", 30),
    ]
    payments(" / ".join(f"{n},2027-01-02,{who},{paid}" for n, (who, paid) in enumerate(amounts)))
    assert site.db.value("select count(*) from t") == len(amounts)


@pytest.mark.parametrize("second", ["2,,Total Gas,50.00", ",,,50.00"])
def test_a_row_that_equals_the_one_above_may_be_either(site, payments, second):
    lines = f"1,,Acme,50.00 / {second}"
    assert "line 3:" in payments(lines).message
    payments(lines, total_rows="skip")
    assert site.db.column("select id from t") == [1]


def test_a_total_under_ids_alone_is_passed_over(site):
    site.db.execute("create table t (id int, amount numeric)")
    site.take_in(text("id,amount / 1,20.00 / 2,30.00 / ,50.00"))
    assert site.db.column("select id from t") == [1, 2]


def test_a_table_without_amounts_has_no_totals(site):
    site.db.execute("create table t (id int, name text, region text)")
    site.take_in(text("id,name,region / 1,Lille,Nord / 2,Amiens,Somme"))
    assert site.db.column("select id from t") == [1, 2]


@pytest.mark.parametrize("rows", [2, 999, 1500])
def test_a_subtotal_with_some_of_its_labels_is_not_added(site, rows):
    site.db.execute("alter table ledger add dept text")
    lines = "".join(f" / East,{n},1" for n in range(rows))
    lines = f"Dept,Account,Amount / West,1,9{lines} / East,,{rows}"
    assert f"line {rows + 3}:" in site.january(text(lines)).message
    site.january(text(lines), total_rows="skip")
    assert site.db.value("select sum(amount) from ledger") == rows + 9


def test_a_dimension_may_be_empty_but_not_for_the_label_above(site):
    site.db.execute("alter table ledger add dept text")
    grouped = text("Dept,Account,Amount / East,a,1 / ,b,2 / West,a,3 / ,b,4")
    assert "line 3: column 1 is empty" in site.january(grouped).message
    headed = text("Dept,Account,Amount / East,, / ,Rent,1 / East,, / ,Rent,3")
    assert "line 3: column 1 is empty" in site.january(headed).message
    assert site.january(grouped, columns={"dept": "Dept"}).result == "success"
    assert (
        site.january(text("Account,Dept,Amount / a,East,1 / a,West,2 / a,,4")).result == "success"
    )
