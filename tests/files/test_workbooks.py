"""A cell loads as the spreadsheet shows it."""

from decimal import Decimal

import pytest

from support.files import ABOVE, Formula, cells, rewritten, workbook

ODDITIES = {
    "strict": lambda name, text: (
        name,
        text.replace(
            "schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"
        ).replace(
            "schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument"
        ),
    ),
    "a part's letter case": lambda name, text: (name.replace("sharedS", "SharedS"), text),
    "an empty style": lambda name, text: (name, text.replace('<c r="A2"', '<c r="A2" s=""')),
}


@pytest.mark.parametrize("oddity", ODDITIES.values(), ids=ODDITIES)
def test_what_other_programs_write(site, oddity):
    site.db.execute("create table t (id text, name text)")
    run = site.take_in(rewritten(workbook(["id", "name"], [1, "Marlow"]), oddity), "a.xlsx")
    assert site.db.rows("table t") == [("1", "Marlow")], run.message


def test_a_merged_label_holds_for_each_row_and_a_merged_amount_counts_once(site):
    site.db.execute("alter table ledger add cost_centre text")
    rows = [
        ["Harbour", "6100", 10],
        [ABOVE, "6200", 20],
        [(7, "000"), "6100", 30],
        [ABOVE, "6200", ABOVE],
    ]
    run = site.january(workbook(["Cost centre", "Account", "Amount"], *rows, [None, None, 60]))
    assert site.db.rows("select cost_centre, account, amount from ledger order by amount") == [
        ("Harbour", "6100", 10),
        ("Harbour", "6200", 20),
        ("007", "6100", 30),
    ], run.message


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (Formula("=160*3"), "open the workbook and save it"),
        (Formula("=160*3", ""), "open the workbook and save it"),
        (Formula("=1/0", "#DIV/0!"), "the error #DIV/0!"),
        (12345678901234567, "lost digits"),
    ],
)
def test_a_cell_without_its_value_is_refused(site, cell, cause):
    run = site.january(workbook(["Account", "Amount"], ["1200", 1], ["1210", cell]))
    assert ("line 3:" in run.message, cause in run.message, site.ledger()) == (True, True, {})


def test_a_calculated_zero_loads(site):
    book = workbook(["Account", "Amount"], ["A", Formula("=1-1")])
    site.january(
        rewritten(book, lambda name, text: (name, text.replace(' fullCalcOnLoad="1"', "")))
    )
    assert site.ledger() == cells(A=[0])


@pytest.mark.parametrize("column", ["numeric", "numeric(14, 2)"])
def test_binary_noise_is_not_a_decimal(site, column):
    site.db.execute(f"alter table ledger alter amount type {column}")
    noisy = {
        "A": 845210.37 - 845100,
        "B": 110.369999999995,
        "C": 0.1 + 0.2 - 0.3,
        "D": 1e9 + 0.37 - 1e9,
    }
    run = site.january(workbook(["Account", "Amount"], *noisy.items()))
    assert site.ledger() == cells(A=["110.37"], B=["110.37"], C=[0], D=["0.37"]), run.message


def test_real_decimals_stay(site):
    site.db.execute("create table t (n numeric)")
    site.take_in(workbook(["n"], [1 / 3], [0.12340001], [1.23456789012345e-9]), "a.xlsx")
    assert site.db.column("table t") == list(
        map(Decimal, ["0." + "3" * 15, "0.12340001", "1.23456789012345e-9"])
    )


def test_a_line_break_is_no_escape_sequence(site):
    site.db.execute("create table t (memo text)")
    site.take_in(workbook(["memo"], ["Unit 4\r\nMill Lane"], ["_x000D_"]), "a.xlsx")
    assert site.db.column("table t") == ["Unit 4\r\nMill Lane", "_x000D_"]


def test_a_far_off_cell_is_refused_before_it_fills_the_memory(site):
    book = workbook(["Account", "Amount"], ["A", 1])
    far = '<row r="999999"><c r="XFD999999"><v>1</v></c></row></sheetData>'
    run = site.january(
        rewritten(book, lambda name, text: (name, text.replace("</sheetData>", far)))
    )
    assert "spans over 20,000,000 cells" in run.message


def test_a_rate_that_is_nearly_round_is_no_noise(site):
    site.db.execute("create table t (n numeric)")
    site.take_in(workbook(["n"], [1.09000022890005], [1.0000012345678]), "a.xlsx")
    assert site.db.column("select n::text from t") == ["1.09000022890005", "1.0000012345678"]


def test_a_number_format_may_give_the_side_or_the_currency(site):
    header, both = ["Account", "Amount"], '0.00" Dr";[Red]0.00" Cr"'
    rows = {"A": (1, '""0.00" Dr"'), "B": (2, '""0.00" Cr"'), "C": (-3, both), "D": (4, both)}
    site.january(workbook(header, *rows.items()))
    assert site.ledger() == cells(A=[1], B=[-2], C=[-3], D=[4])
    sides = [["A", rows["A"], None], ["B", None, rows["B"]]]
    site.january(workbook(["Account", "Debit", "Credit"], *sides))
    assert site.ledger() == cells(A=[1], B=[-2])
    mixed = workbook(header, ["A", (1, '"$"#,##0.00')], ["A", (1, "[$€-407]#,##0.00")])
    assert "line 3: 1 EUR in column Amount is not in $" in site.january(mixed).message


def test_rows_under_one_merged_label_are_no_totals(site):
    site.january(workbook(["Account", "Amount"], ["Rent", 500], [ABOVE, 500]))
    assert site.ledger() == cells(Rent=[1000])


def test_a_sheet_that_may_continue_the_table_is_not_dropped(site):
    site.db.execute("create table t (id int, payee text, amount numeric)")
    first = [["id", "payee", "amount"], [1, "a", 5]]
    assert "set sheet" in site.take_in(workbook(a=first, b=[[2, "b", 6]]), "a.xlsx").message
    run = site.take_in(workbook(a=first, notes=[["Year", 2004], ["By", "Ann"]]), "a.xlsx")
    assert (site.db.column("select id from t"), 'ignored sheet "notes"' in run.message) == (
        [1],
        True,
    )
