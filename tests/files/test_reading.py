"""Files as people save them load like clean ones, or are refused with the cause."""

import datetime
from decimal import Decimal

import pytest

from support.files import cells, month, workbook

NAME = "a_Texas_Actual_Jan-2004_Feb-2004_RR.txt"
HEADER = "account,Jan-2004,Feb-2004\n"
CLEAN = HEADER + "0010,1234.50,-12\nZoë,0,\n"
EXPECTED = cells(**{"0010": ["1234.5", -12], "Zoë": [0]})
ROWS = [["0010", 1234.5, -12], ["Zoë", 0]]

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": "account;Jan-2004;Feb-2004\n0010;1.234,50;12-\nZoë;0,00;\n",
    "crlf and a byte order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r").rstrip(),
    "utf-16": CLEAN.encode("utf-16"),
    "decomposed accent": CLEAN.replace("ë", "e\u0308"),
    "title": "Trial balance, Texas\nYear:,2004\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "padding": ' ACCOUNT , jan 04 , 2004-02 \n 0010 , "1,234.50" , (12) \nZoë\xa0,0, \n',
    "angle brackets": HEADER + "0010,1 234.50,<12>\nZoë,0,\n",
    "credit": HEADER + "0010,1234.5 DR,12 CR\nZoë,0,\n",
    "accounting format": HEADER + '0010," $1,234.50 ", $(12.00)\nZoë, $-   ,\n',
    "euros": "0010;1.234,50 €;-12 €\nZoë;-;\n",
    "no header": CLEAN.removeprefix(HEADER),
    "other order": "Feb-2004,account,Jan-2004\n-12,0010,1234.5\n,Zoë,0\n",
    "months without a year": CLEAN.replace("-2004", ""),
    "numbered amounts": CLEAN.replace(HEADER, "account,P1,P2\n"),
    "remarks and row totals": "account,note,Jan-04,Feb-04,Total\n0010,x,1234.5,-12,1222.5\nZoë,,0,,0\n",
    "long": "account,period,amount\n0010,Jan-04,1234.5\n0010,2004-02-29,-12\nZoë,January 2004,0\n",
    "long without a header": "0010,Jan-04,1234.5\n0010,Feb-04,-12\nZoë,Jan-04,0\n",
    "a ruled line": HEADER + ",-,-\n-----,=====,=====\n" + CLEAN.removeprefix(HEADER),
    "days as periods": CLEAN.replace(HEADER, "account,31-Jan-04,1 February 2004\n"),
    "short days as periods": CLEAN.replace(HEADER, "account,1/31/04,2/1/04\n"),
    "long with other periods": 'account,period,amount\n0010,200401,1234.5\n0010,"Feb 29, 2004",-12\n'
    "Zoë,2004-01-01 00:00:00,0\n",
    "workbook": workbook(["account", "Jan-2004", "Feb-2004"], *ROWS),
    "workbook with formats": workbook(
        Notes=[["nothing here"]],
        Data=[["Title"], [], ["account", month(1), month(2)], [(10, "0000"), 1234.5, -12], ROWS[1]],
    ),
}

REFUSED = {
    "thousands or decimals": (HEADER + 'A,"1,234",5\n', "line 2", "Set decimal_mark"),
    "points among semicolons": ("A;1.234;5\n", "line 1", "Set decimal_mark"),
    "points among commas": (HEADER + "A,1.234,5.000\n", "line 2", "Set decimal_mark"),
    "two decimal marks": ("A;1.5;2.5\nB;1,5;1\n", "line 2", 'decimal_mark is "."'),
    "latin-1": (CLEAN.encode("latin-1"), "line 3", "set encoding"),
    "unquoted thousands": (HEADER + "A,1,2\nB,1,234.50,\n", "line 3", "4 columns"),
    "a short row": (HEADER + "A,1,2\nB,1\n", "line 3", "2 columns"),
    "an open quote": (HEADER + '"A,1,2\nB,1,2\n', "line 2", "not closed"),
    "not a number": (HEADER + "A,NaN,2\n", "line 2", "not a number"),
    "two currencies": (HEADER + "A,$1,2\nB,€1,2\n", "line 3", "not in $"),
    "a sign between digits": (HEADER + "A,1$50,2\n", "line 2", "not a number"),
    "two signs": (HEADER + "A,(-1),2\n", "line 2", "not a number"),
    "a total": (CLEAN + "Total,1234.5,-13\n", "line 4", "total_rows"),
    "a labelled total": (CLEAN + "Total assets,1,\n", "line 4", "total_rows"),
    "a spreadsheet's subtotal": (CLEAN + "0010 Total,1,1\n", "line 4", "total_rows"),
    "an unlabelled total": (CLEAN + ",1234,-12\n", "line 4", "total_rows"),
    "too few amounts": ("A,1\n", "line 1", "wrong number of amount columns"),
    "too many amounts": ("A,1,2,3\n", "line 1", "wrong number of amount columns"),
    "a missing period": ("account,Jan-2004\nA,1\n", "line 1", "none for period 2004-02-01"),
    "another period": ("account,Jan-04,Mar-04\nA,1,2\n", "line 1", "outside the name's range"),
    "a row of another period": ("account,period,amount\nA,Mar-04,1\n", "line 2", "outside"),
    "months out of order": ("account,Feb,Jan\nA,1,2\n", "line 1", '"Feb" is where period'),
    "debit and credit": ("account,Debit,Credit\nA,1,2\n", "line 1", '"Debit" is where period'),
    "a row that looks like a header": ("Account,5,6\nB,1,2\n", "line 1", '"5" is where period'),
    "a column of signs": ("account,period,amount,type\nA,Jan-04,1,CR\n", "line 2", "its sign"),
    "late figures in an unknown column": (
        "account,Jan-04,Feb-04,extra\n" + "A,1,2,\n" * 99 + "A,1,2,3\n",
        "line 101",
        "ignore_columns",
    ),
    "another location": ("location,account,Jan-04,Feb-04\nOhio,A,1,2\n", "line 2", '"Texas"'),
    "rows above the header": ("A,1,2\n" + CLEAN, "line 1", "looks like data"),
    "two sheets": (workbook(One=ROWS, Two=ROWS), "", "set sheet"),
    "a cut workbook": (workbook(*ROWS)[:900], "", "not a sound xlsx"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_an_ordinary_file_loads_like_a_clean_one(site, content):
    run = site.load({NAME: content})
    assert run.result == "success", run.message
    assert site.ledger() == EXPECTED


@pytest.mark.parametrize(("content", "line", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_doubtful_file_is_refused_with_the_cause(site, content, line, cause):
    ((_, message),) = site.rejects(site.load({NAME: content}))
    assert f"{line}:" in message
    assert cause in message
    assert site.ledger() == site.staged() == {}


@pytest.mark.parametrize(
    ("content", "setting", "amount"),
    [
        ("A;1,234;\n", {"decimal_mark": ","}, "1.234"),
        ("A;1,234;\n", {"decimal_mark": "."}, "1234"),
        ("A;1;\n;;\né;;\n".encode("cp1252"), {"encoding": "windows-1252"}, "1"),
        ("A,1,\nTotal,1,\nSubtotal cash,1,\n", {"total_rows": "skip"}, "1"),
        ("account,Jan-04,Feb-04,id\nA,1,,7\n", {"ignore_columns": ["ID"]}, "1"),
        (
            workbook(One=[["A", 1]], Two=[["account", "Jan", "Feb"], ["A", 2]]),
            {"sheet": "two"},
            "2",
        ),
    ],
    ids=range(6),
)
def test_a_rules_setting_settles_the_doubt(site, content, setting, amount):
    rule = {"target_application": "fin", "location": "Texas", "category": "Actual"}
    site.db.insert("data_rules", name="Texas_Actual", **rule, **setting)
    run = site.load({NAME: content})
    assert site.ledger() == cells(A=[amount]), run.message


@pytest.mark.parametrize(("last", "first"), [("0,5", 1234), ("0.5", "1.234")])
def test_a_cell_far_below_settles_the_decimal_mark(site, last, first):
    run = site.load({NAME: "A;1.234;\n" + "B;1;\n" * 20_000 + f"C;{last};\n"})
    assert site.ledger() == cells(A=[first], B=[20_000], C=["0.5"]), run.message


def test_amounts_are_exact_and_never_rounded(site):
    site.load({NAME: "A,12345678901234567890.01,0.1\nA,0.01,0.2\n"})
    assert site.ledger() == cells(A=["12345678901234567890.02", "0.3"])
    site.db.execute("alter table ledger alter amount type numeric(30, 2)")
    assert "more than the 2 decimals" in site.load({NAME: "A,0.005,1\n"}).message


def test_several_dimensions_of_any_type(site):
    site.db.execute("alter table ledger add unit int, add id bigserial")
    content = "unit,account,Jan-04,Feb-04\n7,A,1,\n07,A,2,\n,A,4,\n"
    run = site.load(
        {
            NAME: content,
            "b" + NAME.replace("RR", "AA"): content,
            "c" + NAME.replace("RR", "AR"): content,
        },
        allow_repeats=True,
    )
    assert run.result == "success", run.message
    assert site.db.rows("select unit, amount from ledger order by 1") == [(7, 9), (None, 12)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("day,amount\n2024-02-01,1234.5\n", {}),
        ('Day;Amount\n01.02.2024;"1.234,50"\n13.02.2024;\n', {}),
        ('day,amount\n2/1/24,"1,234.5"\n2/13/24,\n', {}),
        ("01/02/2024|1234.5\n", {"date_order": "dmy"}),
        ("day,remark,amount\n1 Feb 2024,x,1234.5\n", {}),
        (workbook(["day", "amount"], [datetime.date(2024, 2, 1), 1234.5]), {}),
    ],
    ids=range(6),
)
def test_an_import_reads_dates_and_numbers_as_they_were_meant(site, content, options):
    site.db.execute("create table t (day date, amount numeric)")
    run = site.take_in(content, **options)
    assert run.result == "success", run.message
    assert site.db.rows("select * from t where amount is not null") == [
        (datetime.date(2024, 2, 1), Decimal("1234.5"))
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("day,amount\n01/02/2024,1\n", "Set date_order"),
        ("day,amount\n24-01-31,1\n", "may start with its year"),
        ("day,amount\n2024-02-01,1.234\n2024-02-01,980\n", "Set decimal_mark"),
        ("day,amount\n45323,1\n", "not a date"),
        ("day,amount\nThu 01/02/2024,1\n", "not a date"),
        ("day,amount\ntoday,1\n", "not a date"),
        ("day,ammount\n2024-02-01,1\n", 'no column "ammount"'),
        ("day,amount,amount\n2024-02-01,1,2\n", "twice"),
        ("when,much\n2024-02-01,1\n", "set header to false"),
    ],
)
def test_an_import_refuses_what_it_would_have_to_guess(site, content, cause):
    site.db.execute("create table t (day date, amount numeric default 0)")
    assert cause in site.take_in(content).message
    assert site.db.value("select count(*) from t") == 0


def test_text_that_copy_gives_a_meaning_stays_text(site):
    site.db.execute("create table t (name text)")
    site.take_in("name\na\n\\.\n\\N\nb\n")
    assert site.db.column("select name from t") == ["a", "\\.", "\\N", "b"]


def test_plain_csv_has_three_decimals_where_the_column_keeps_them(site):
    site.db.execute("create table t (id int, rate numeric, price numeric(9, 2))")
    assert "Set decimal_mark" in site.take_in("id,price\n1,1.085\n").message
    site.take_in("id,rate\n1,1.085\n2,0\n")
    assert site.db.column("select rate from t") == [Decimal("1.085"), 0]


def test_what_only_resembles_a_total_or_a_period_is_loaded(site):
    run = site.load({NAME: "TotalEnergies,201012,1\nTotal assets,,\n"})
    assert site.ledger() == cells(TotalEnergies=[201012, 1]), run.message
