"""Trial balances and profit statements as accounting systems export them. Lines are joined by " / "."""

from decimal import Decimal

import pytest

from support.files import JANUARY, cells

BOTH = {"1210": 480, "8410": -480}
LOADS = {
    "debit and credit": ("Account,Debit,Credit / 1210,480.00, / 8410,,480.00", {}, BOTH),
    "in German": ("Account;Soll;Haben / 1210;500,00;20,00 / 8410;0,00;480,00", {}, BOTH),
    "with a currency": ("Account,Debit (EUR),Credit (EUR) / 1210,480, / 8410,-,480", {}, BOTH),
    "credits that say so": ("Account,Debit,Credit / 1210,480 DR, / 8410,,480.00 CR", {}, BOTH),
    "a doctor": ("Account,Title,Amount / 1210,Dr,480 / 8410,,-480", {}, BOTH),
    "and a balance": ("Account,Dr,Cr,Balance / 1210,480,,480 / 8410,,480,-480", {}, BOTH),
    "a sign column": ("Account;Amount;S/H / 1210;480,00;S / 8410;480,00;H", {}, BOTH),
    "signs in words": ("Account,Dr/Cr,Amount / 1210,Debit,480 / 8410,Credit,480", {}, BOTH),
    "a description": ("Account,Description,Balance / 1210,Bank,480.00", {}, {"1210": 480}),
    "one without a header": ("1210,Bank,480 / 8410,Sales,-480", {}, BOTH),
    "a blank header": ("Trial balance / ,Debit,Credit / 1210,480.00, / 8410,,480.00", {}, BOTH),
    "headings and totals": (
        "Account,Debit,Credit / Assets / 1210,480, / Income,, / 8410,,480 / TOTAL,480,480",
        {},
        BOTH,
    ),
    "a currency code": ('Account,Amount / 1210,"480,00 EUR" / 8410,-480 €', {}, BOTH),
    "one currency": ("Account,Currency,Amount / 1210,EUR,400 / 1210,EUR,80", {}, {"1210": 480}),
    "ignore_columns": (
        "Account,Memo,Amount / 1210,a,400 / 1210,b,80",
        {"ignore_columns": ["memo"]},
        {"1210": 480},
    ),
    "columns by header": (
        "Code,Opening,In,Out / 1210,5,480, / 8410,6,,480",
        {"columns": {"account": "code", "debit": "In", "credit": "Out"}},
        BOTH,
    ),
    "columns by place": (
        "No,Way,Value / 1210,,480 / 8410,C,480",
        {"columns": {"account": 1, "sign": 2, "amount": 3}},
        BOTH,
    ),
    "one of two pairs": (
        "Account,Debit,Credit,YTD Debit,YTD Credit / 1210,1,,480, / 8410,,1,,480",
        {"columns": {"debit": "YTD Debit", "credit": "YTD Credit"}},
        BOTH,
    ),
    "a stated amount beside turnover": (
        "Account;Opening;Soll;Haben;Saldo;S/H / 1210;1,00;50,00;20,00;480,00;S / 8410;;5,00;;480,00;H",
        {"columns": {"amount": "Saldo"}},
        BOTH,
    ),
    "only a total's header": (
        "Acme Ltd / Profit and loss / ,Total / 1210,480 / 8410,-480",
        {},
        BOTH,
    ),
    "a month and a total": ("Acme / ,Jan 2004,Total / 1210,480,480 / 8410,-480,-480", {}, BOTH),
    "header_line": ("10,20 / Account,Amount / 1210,480 / 8410,-480", {"header_line": 2}, BOTH),
    "footer_lines": ("1210,480 / 8410,-480 /  / Page,1 / Run 7 / ", {"footer_lines": 2}, BOTH),
    "skip_rows": (
        "Opening 1,5 / 1210,480 / 8410,-480 / Printed on 1 May",
        {"skip_rows": ["opening ?", "Printed*"]},
        BOTH,
    ),
    "another delimiter": ("Account§Amount / 1210§480 / 8410§-480", {"delimiter": "§"}, BOTH),
    "fixed_width": (
        "1100  Till float   12,450.75 / 2300  Accruals    -12,450.75",
        {"fixed_width": [6, 12, 10]},
        {"1100": "12450.75", "2300": "-12450.75"},
    ),
}

REFUSED = {
    "aligned": (
        "1100  Till float   12,450.75 / 2300  Accruals    -12,450.75",
        {},
        1,
        "fixed_width",
    ),
    "aligned without commas": ("Account   Amount / 1100      450.75", {}, 2, "fixed_width"),
    "a cut figure": ("1100   12450.75", {"fixed_width": [8, 7]}, 1, "fixed_width"),
    "an overflow": ("4000    Sales 1234567.00", {"fixed_width": [8, 8, 8]}, 1, "fixed_width"),
    "past the widths": ("1100  12450.75", {"fixed_width": [6, 5]}, 1, "fixed_width"),
    "a lone credit": ("Account,Amount,Credit / 1210,$480.00, / 8410,,$480.00", {}, 1, "columns"),
    "figures in a remark": (
        "Account,Amount,More / 1210,$480.00, / 8410,,$480.00",
        {},
        3,
        "ignore_columns",
    ),
    "two currencies": (
        "Account,Currency,Amount / 1210,EUR,300 / 1210,JPY,45000",
        {},
        3,
        "ignore_columns",
    ),
    "two currency codes": ("Account,Amount / 1210,300 EUR / 1220,45000 JPY", {}, 3, "not in EUR"),
    "a unit": ("Account,Amount / 1210,3 MIO", {}, 2, "not a number"),
    "signs under another name": ("Account,Amount,Kz / 1210,480,S / 8410,480,H", {}, 2, "columns"),
    "a missing sign": ("Account,Amount,S/H / 1210,480, / 8410,480,H", {}, 2, "columns"),
    "a negative credit": ("Account,Amount,D/C / 1210,480,D / 8410,-480,C", {}, 3, "reversal"),
    "all credits negative": ("Account,Debit,Credit / 1210,480, / 8410,,-480", {}, 3, "columns"),
    "a running balance": ("Account,Debit,Credit,Balance / 1210,480,,500", {}, 2, "ignore_columns"),
    "two pairs": ("Account,Debit,Credit,YTD Debit,YTD Credit / 1210,1,,480,", {}, 1, "columns"),
    "two amounts": ("Account,Actual,Budget / 1210,1,2", {}, 1, "columns"),
    "codes above the header": ("10,20 / Account,Amount / 1210,480", {}, 1, "header_line"),
    "an account above the header": (
        "Bank,100.00 / Account,Amount / Loan,-100.00",
        {},
        1,
        "header_line",
    ),
    "another amount's sign": (
        "Account;Opening;S/H;Saldo / 1200;100,00;H;130,00",
        {"columns": {"amount": "Saldo"}},
        2,
        "ignore_columns",
    ),
    "sides in two currencies": ("Account,Debit USD,Credit EUR / 1210,1,", {}, 1, "columns"),
    "signs in Dutch": ("Account,Af Bij,Amount / 1210,Af,1 / 8410,Bij,1", {}, 2, "columns"),
    "no account, but a memo": ("Account,Memo,Amount / 1000,a,10 / ,b,10", {}, 3, "total_rows"),
    "a footer": ("Account,Amount / 1210,480 / Downloaded on 1 February", {}, 3, "footer_lines"),
    "a header that is not there": (
        "Account,Amount / 1210,480",
        {"columns": {"amount": "Net"}},
        1,
        "columns",
    ),
    "lost digits": ("Account,Amount / 4.11111E+15,480", {}, 2, "round"),
}


def text(lines):
    return lines.replace(" / ", "\n") + "\n"


def amounts(figures):
    return cells(**{account: [amount] for account, amount in figures.items()})


@pytest.mark.parametrize(("lines", "options", "figures"), LOADS.values(), ids=LOADS)
def test_a_ledger_loads(site, lines, options, figures):
    run = site.january(text(lines), **options)
    assert (run.result, site.ledger()) == ("success", amounts(figures)), run.message


@pytest.mark.parametrize(("lines", "options", "line", "setting"), REFUSED.values(), ids=REFUSED)
def test_a_doubt_is_refused_with_its_line_and_setting(site, lines, options, line, setting):
    run = site.january(text(lines), **options)
    assert (run.result, site.ledger()) == ("error", {})
    assert (f"line {line}:" in run.message, setting in run.message) == (True, True), run.message


@pytest.mark.parametrize(
    "name",
    [
        *("debit and credit", "in German", "and a balance", "a sign column", "a description"),
        *("a blank header", "a currency code", "columns by header", "columns by place"),
        *("header_line", "footer_lines", "another delimiter"),
    ],
)
def test_an_import_reads_them_alike(site, name):
    lines, options, figures = LOADS[name]
    site.db.execute("create table t (account text, amount numeric(12, 2))")
    run = site.take_in(text(lines), **options)
    assert dict(site.db.rows("table t")) == figures, run.message


@pytest.mark.parametrize(
    "name", ["aligned", "a lone credit", "signs under another name", "a footer"]
)
def test_an_import_refuses_them_alike(site, name):
    lines, options, line, setting = REFUSED[name]
    site.db.execute("create table t (account text, amount numeric(12, 2))")
    run = site.take_in(text(lines), **options)
    assert (f"line {line}:" in run.message, setting in run.message) == (True, True), run.message
    assert site.db.rows("table t") == []


@pytest.mark.parametrize("columns", [["Debit", "Credit"], ["1", "2"]])
def test_a_debit_and_a_credit_that_are_mapped_to_one_period_are_netted(site, columns):
    site.db.insert(
        "data_rules",
        name="Texas_Actual",
        target_application="fin",
        location="Texas",
        category="Actual",
    )
    for column in columns:
        site.db.insert(
            "period_mappings", rule="Texas_Actual", amount_column=column, period="Jan-2004"
        )
    run = site.january(text("Account,Debit,Credit / 1210,500,20 / 8410,,480"))
    assert site.ledger() == amounts(BOTH), run.message


def test_each_period_may_have_its_debit_and_credit(site):
    lines = "Account,Jan-04 Debit,Jan-04 Credit,Feb-04 Dr,Feb-04 Cr / A,5,1,,7"
    run = site.load({JANUARY.replace("Jan-2004_RR", "Feb-2004_RR"): text(lines)})
    assert site.ledger() == cells(A=[4, -7]), run.message


def test_a_rule_has_the_settings_too_and_both_are_checked(site):
    rule = {
        "name": "Texas_Actual",
        "target_application": "fin",
        "location": "Texas",
        "category": "Actual",
    }
    for setting in [
        *({"delimiter": "ab"}, {"fixed_width": [0]}, {"header_line": 0}, {"footer_lines": -1}),
        *({"columns": {"amount": 0}}, {"columns": {"debit": 1, "credit": 1}}),
    ]:
        with pytest.raises(Exception, match=next(iter(setting))):
            site.db.insert("data_rules", **rule, **setting)
        with pytest.raises(Exception, match=next(iter(setting))):
            site.importer(**setting)
    layout = {"fixed_width": [4, 3, 4], "columns": {"account": 1, "amount": 3}, "footer_lines": 1}
    site.db.insert("data_rules", **rule, **layout, skip_rows=["99*"], must_balance=True)
    run = site.january(text("1210007 480 / 9900007   1 / 8410007-480 / end 2"))
    assert site.ledger() == amounts(BOTH), run.message
    assert site.skipped(run) == {2: "skip_rows", 4: "footer_lines"}


def test_a_mistake_in_columns_leaves_the_file_waiting(site):
    run = site.january("Account,Amount,X\nA,1,b\n", columns={"acount": "X", "amount": 2})
    assert ('"acount"' in run.message, site.listing()) == (True, [JANUARY])


def test_an_import_with_awkward_headers(site):
    site.db.execute("create table t (day date, currency text, amount numeric)")
    content = text(
        "Posting Date,Currency,Amount ($),Currency / 31012027,USD,-,EUR / 00.00.0000,USD,5,EUR"
    )
    assert "columns" in site.take_in(content).message
    run = site.take_in(content, columns={"day": "Posting Date", "currency": 2})
    assert site.db.rows("select day::text, currency, amount from t") == [
        ("2027-01-31", "USD", 0),
        (None, "USD", 5),
    ], run.message


@pytest.mark.parametrize(
    ("cell", "column", "rounded"),
    [
        ("0.004", "numeric(12, 2)", "0.00"),
        ("2.5", "int", 3),
        ("1.23457E+11", "bigint", 123457000000),
    ],
)
def test_an_import_loses_no_digit_unless_told_to_round(site, cell, column, rounded):
    site.db.execute(f"create table t (n {column})")
    assert "set round" in site.take_in(f"n\n{cell}\n").message
    site.take_in(f"n\n{cell}\n", round=True)
    assert site.db.column("table t") == [Decimal(rounded)]


def test_two_digit_years_may_come_first(site):
    site.db.execute("create table t (day date)")
    content = "day\n27/01/15\n27/01/31\n"
    assert 'line 2: "27/01/15" may start with its year' in site.take_in(content).message
    site.take_in(content, date_order="ymd")
    site.take_in("day\n31.01.24\n31.12.23\n")
    assert site.db.column("select day::text from t") == [
        "2027-01-15",
        "2027-01-31",
        "2024-01-31",
        "2023-12-31",
    ]


def test_a_line_break_inside_quotes_is_kept(site):
    site.db.execute("create table t (id int, memo text)")
    site.take_in('id,memo\r\n1,"Unit 4\r\nMill Lane"\r\n2,"a\nb"\r\n3,c\r\n')
    assert site.db.column("select memo from t") == ["Unit 4\r\nMill Lane", "a\nb", "c"]


def test_a_running_balance_is_not_taken_for_the_amount(site):
    site.db.execute("create table t (memo text, amount numeric)")
    content = text("Memo,Money in,Money out,Balance / Acme,,20.00,80.00")
    assert "set columns" in site.take_in(content).message
    assert "would stay empty" in site.take_in(content, columns={"memo": "Memo"}).message
    sides = {"debit": "Money in", "credit": "Money out"}
    site.take_in(content, columns=sides)
    site.take_in(text("Text;Betrag;Saldo / Bolt;-5,00;75,00"), columns={"memo": "Text"})
    assert site.db.rows("table t") == [("Acme", -20), ("Bolt", -5)]


def test_each_column_of_an_import_has_its_own_currency(site):
    site.db.execute("create table t (eur numeric, usd numeric)")
    site.take_in(text("eur,usd / €5.00,$6.00"))
    assert site.db.rows("table t") == [(5, 6)]


def test_a_code_that_a_spreadsheet_has_cut_is_refused(site):
    site.db.execute("create table t (code text, name text)")
    assert "lost digits" in site.take_in(text("code,name / 4.11111E+15,a")).message
