"""member_mappings and must_balance."""

import psycopg
import pytest

from files.test_layouts import amounts, text
from support.files import JANUARY


def map_to(site, source, target=None, dimension="account", **columns):
    site.db.insert(
        "member_mappings",
        target_application="fin",
        dimension=dimension,
        source=source,
        target=target,
        **columns,
    )


def test_a_value_beats_a_range_beats_a_pattern_and_a_location_beats_all(site):
    for source, target in [
        *[
            ("4100", "value"),
            ("4000..4999", "range"),
            ("4500 .. 4599", "narrow"),
            ("4*", "pattern"),
        ],
        *[("4?_%", "longer"), ("A10..A19", "letters"), ("7", "general"), ("*", None)],
    ]:
        map_to(site, source, target)
    map_to(site, "7*", "own", location="TEXAS", flip_sign=True)
    map_to(site, "4100", "Ohio's", location="Ohio")
    map_to(site, "9*", ignore=True)
    codes = ["4100", "4200", "4550", "45000", "4x_%", "A15", "7", "other", "900"]
    run = site.january("".join(f"{code},{2**n}\n" for n, code in enumerate(codes)))
    figures = {"value": 1, "range": 2, "narrow": 4, "pattern": 8, "longer": 16, "letters": 32}
    assert site.ledger() == amounts(figures | {"own": -64, "other": 128}), run.message
    assert site.skipped(run) == {9: "a member mapping ignores it"}


def test_all_values_without_one_are_listed_at_once(site):
    site.db.execute("alter table ledger add centre text")
    map_to(site, "1", "one")
    map_to(site, "9", ignore=True)
    map_to(site, "a", "A", "Centre")
    run = site.january(text("account,centre,amount / 1,a,1 / 2,a,1 / 3,b,1 / 2,a,1 / 9,c,1 / 1,,1"))
    assert (
        'account "2" (line 3), account "3" (line 4), centre "b" (line 4), centre "" (line 7)'
        in run.message
    )
    assert ([line for line, _ in site.rejects(run)], site.ledger()) == ([3, 4, 4, 7], {})


def test_another_locations_mappings_ask_for_none(site):
    map_to(site, "1", "one", location="Ohio")
    site.january("2,5\n")
    assert site.ledger() == amounts({"2": 5})


def test_two_that_fit_equally_well_refuse_the_file(site):
    map_to(site, "4*", "a")
    map_to(site, "*0", "b")
    assert "equally well" in site.rejects(site.january("40,5\n"))[0].message


def test_a_figure_can_be_traced_back(site):
    site.db.execute("alter table ledger alter account type int using null")
    map_to(site, "K-*", "4000")
    site.january(text("Account,Name,Amount / K-1,Fees,5 / K-2,Rent,6 / K-2,Rent,1"))
    assert site.db.rows("select account, amount from ledger") == [(4000, 12)]
    one, two = site.db.rows("select * from batchwork.staged_data order by amount")
    assert (one.dimensions, one.source, one.file, one.line) == (
        {"account": "4000"},
        {"account": "K-1"},
        JANUARY,
        2,
    )
    assert [(part["line"], part["amount"]) for part in two.origins] == [(3, 6), (4, 1)]
    site.load({JANUARY.replace("RR", "AR"): "K-9,1\n"})
    assert site.db.rows("select account, amount from ledger") == [(4000, 13)]


def test_a_mapping_adds_no_currencies_together(site):
    map_to(site, "*", "cash")
    assert (
        "ignore_columns" in site.january(text("Account,Cur,Amount / 1,EUR,3 / 2,JPY,450")).message
    )


def test_a_target_that_the_table_refuses_is_named_and_never_cut(site):
    site.db.execute("alter table ledger alter account type varchar(4), add check (account <> 'X')")
    map_to(site, "1", "X")
    map_to(site, "2", "Y")
    map_to(site, "3", "too long")
    assert [line for line, _ in site.rejects(site.january("2,1\n1,1\n"))] == [2]
    assert "too long for type" in site.january("3,1\n").message


def test_a_bad_mapping_is_refused(site):
    with pytest.raises(psycopg.Error, match='no dimension "acount"'):
        map_to(site, "1", "a", "acount")
    with pytest.raises(psycopg.Error, match="ends before it starts"):
        map_to(site, "10..9", "a")


def test_must_balance_holds_for_each_period_as_it_would_post(site):
    name = JANUARY.replace("Jan-2004_RR", "Feb-2004_RR")
    run = site.load({name: "A,5,5\nB,-4,-6\n"}, must_balance=True)
    assert ("2004-01-01 is off by 1, 2004-02-01 is off by -1" in run.message, site.ledger()) == (
        True,
        {},
    )
    map_to(site, "A")
    map_to(site, "B", flip_sign=True)
    assert site.load({name: "A,5,6\nB,5,6\n"}, must_balance=True).result == "success"
