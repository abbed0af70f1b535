"""Names, rules, methods and outcomes."""

import datetime

import psycopg
import pytest

from support.files import INBOX, cells, month, workbook

TWO = "account,Jan-2004,Feb-2004\nA,1,2\n"
NAME = "a_Texas_Actual_Jan-2004_Feb-2004_RR.txt"


def add_rule(site, name, location="Texas", category="Actual", **columns):
    columns = {"target_application": "fin", "location": location, "category": category} | columns
    site.db.insert("data_rules", name=name, **columns)


def test_a_file_is_loaded_recorded_and_archived(site):
    run = site.load({NAME: TWO + "B,0,\nA,10.05,\n"})
    assert run.result == "success", run.message
    assert site.ledger() == site.staged() == cells(A=["11.05", 2], B=[0])
    assert site.listing() == [f"BATCH/{NAME}"]
    file = site.db.row("select * from batchwork.loaded_files")
    assert (file.location, file.category, file.method) == ("Texas", "Actual", "RR")
    assert (file.first_period, file.last_period) == (month(1), month(2))
    assert (file.rows, str(file.total), file.outcome) == (3, "13.05", "loaded")
    assert site.db.row(
        "select name, category, description, file_name, mode from batchwork.data_rules"
    ) == ("Texas_Actual", "Actual", "Auto-created data rule", None, "replace")


@pytest.mark.parametrize(
    ("method", "staged", "target"),
    [("RR", 50, 50), ("AR", 150, 150), ("RA", 50, 150), ("aa", 150, 150)],
)
def test_methods(site, method, staged, target):
    outside = "a_Texas_Actual_Mar-2004_Mar-2004_RR.txt"
    run = site.load(
        {
            outside: "A,7",
            "b_Ohio_Actual_Jan-2004_Jan-2004_RR.txt": "A,8",
            "c_Texas_Actual_Jan-2004_Jan-2004_RR.txt": "A,100",
            f"d_Texas_Actual_Jan-2004_Jan-2004_{method}.txt": "A,50",
        }
    )
    assert run.result == "success", run.message
    assert site.staged() == cells(A=[staged, None, 7])
    assert site.ledger() == cells(A=[target, None, 7])
    assert site.ledger("Ohio") == cells(A=[8])


@pytest.mark.parametrize(
    ("name", "separator"),
    [
        ("a~Texas~Actual~Jan-2004~Feb-2004~RR.csv", "~"),
        ("a@TexasDR1@JAN-04@feb-04@rr.TXT", "@"),
        ("a ; texas ; ACTUAL ; January 2004 ; February 2004 ; RR .txt", ";"),
        ("a_texasdr1_2004-01_2004-02_RR.txt", "_"),
        ("a_West_Texas_DR_Jan-2004_Feb-2004_RR.txt", "_"),
        ("a_TexasDR1_Jan-2004_Feb-2004.txt", "_"),
    ],
)
def test_ways_to_write_a_name(site, name, separator):
    for rule in ("Texas_Actual", "TexasDR1", "West_Texas_DR"):
        add_rule(site, rule, mode="replace")
    run = site.load({name: TWO}, separator=separator, auto_create_rule=False)
    assert site.ledger() == cells(A=[1, 2]), run.message


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes.txt", "does not have the form"),
        ("a_Texas_Actual_Jan-2004_RR.txt", "does not have the form"),
        ("a_Texas_Actual_Jan-2004_Feb-2004_XX.txt", "must end in a method"),
        ("a_Texas_Actual_Jan-2004_Feb-2004.txt", "must end in a method"),
        ("a_Texas_Actual_Feb-2004_Jan-2004_RR.txt", "is after the last"),
        ("a_Texas_Actual_Jan-2004_Foo-2004_RR.txt", "does not have the form"),
        ("a_Nobody_Jan-2004_Feb-2004_RR.txt", 'no data rule "Nobody"'),
        ("a_Ohio_Actual_Jan-2004_Feb-2004_RR.txt", "points elsewhere"),
    ],
)
def test_a_bad_name_refuses_the_file(site, name, cause):
    add_rule(site, "Ohio_Actual", location="Utah")
    run = site.load({name: TWO})
    assert run.result == "error"
    assert cause in run.message
    assert site.listing() == [f"BATCH/failed/{name}"]
    assert site.db.value("select count(*) from ledger") == 0
    assert site.db.column("select name from batchwork.data_rules") == ["Ohio_Actual"]


def test_a_name_that_fits_two_rules_is_refused(site):
    add_rule(site, "Texas~Actual")
    add_rule(site, "Texas_Actual")
    run = site.load({NAME.replace("_", "~"): TWO}, separator="~")
    assert "fits several data rules" in run.message


def test_rules_are_made_only_on_request(site):
    run = site.load({NAME: TWO}, auto_create_rule=False)
    assert 'no data rule "Texas_Actual": add it, or set auto_create_rule' in run.message


def test_a_location_may_contain_the_separator_and_quotes(site):
    site.load({"a_O'Hare_100%_Actual_Jan-2004_Feb-2004_AA.txt": TWO})
    assert site.ledger("O'Hare_100%") == cells(A=[1, 2])


def test_single_period_files_in_a_directory(site):
    folder = "inbox/batches/openbatch/west"
    site.put("a_Texas_Actual_Feb-2004_RR.txt", "account,amount\nA,5\n", folder)
    site.put("b_Texas_Actual_Jan-2004_RR.txt", "A,6\n", f"{folder}/below")
    run = site.run(site.open_batch(multi_period=False, directory="west"))
    assert site.ledger() == cells(A=[None, 5]), run.message


def test_fiscal_periods(site):
    starts = [datetime.date(2004, 1, 4), datetime.date(2004, 2, 1), datetime.date(2004, 2, 29)]
    for number, start in enumerate(starts, 1):
        site.db.insert("periods", name=f"FY04_P{number}", starts_on=start)
    run = site.load({"a_Texas_Actual_fy04_p1_FY04_P3_RR.txt": "A,1,2,3"})
    assert site.ledger() == {("A", start): n for n, start in enumerate(starts, 1)}, run.message


@pytest.mark.parametrize(
    ("columns", "content"),
    [(["1", "2"], "A,1,3"), (["Open", "Close"], "account,close,open\nA,3,1")],
)
def test_mapped_periods_leave_the_others_alone(site, columns, content):
    add_rule(site, "Ends")
    for column, period in zip(columns, ["Jan-2004", "Mar-2004"], strict=True):
        site.db.insert("period_mappings", rule="Ends", amount_column=column, period=period)
    run = site.load(
        {
            "a_Texas_Actual_Jan-2004_Mar-2004_RR.txt": "A,7,8,9",
            "b_Ends_Jan-2004_Mar-2004_RR.txt": content,
        }
    )
    assert site.ledger() == cells(A=[1, 8, 3]), run.message


def test_columns_that_are_mapped_to_one_period_make_one_row(site):
    add_rule(site, "Ends")
    for column in "Open", "Adj":
        site.db.insert("period_mappings", rule="Ends", amount_column=column, period="Jan-2004")
    name = "a_Ends_Jan-2004_Jan-2004_RR.txt"
    assert "comes twice" in site.load({name: "account,Open,Open,Adj\nA,1,1,2"}).message
    site.load({name: "account,Open,Adj\nA,1,2"})
    assert site.db.column("select amount from ledger") == [3]


def test_a_mapping_by_place_does_not_overrule_a_months_name(site):
    add_rule(site, "Ends")
    for column, period in ("1", "Jan-2004"), ("2", "Mar-2004"):
        site.db.insert("period_mappings", rule="Ends", amount_column=column, period=period)
    run = site.load({"a_Ends_Jan-2004_Mar-2004_RR.txt": "account,Mar,Jan\nA,3,1"})
    assert 'column "Mar" is where period 2004-01-01 is due' in run.message


def test_order_is_alphabetical_whatever_the_case(site):
    ids = {"10": 1, "2": 2, "a": 3, "B": 4, "c": 5}
    site.load({f"{id}_Texas_Actual_Jan-04_Jan-04_RR.txt": f"A,{n}" for id, n in ids.items()})
    assert site.db.column("select total from batchwork_private.files order by id") == [
        *ids.values()
    ]


@pytest.mark.parametrize("mode", ["serial", "parallel"])
def test_a_refusal_holds_back_only_later_files_of_its_point_of_view(site, mode):
    files = {
        "a_Texas_Actual_Jan-2004_Feb-2004_RR.txt": TWO,
        "b_Texas_Actual_Jan-2004_Feb-2004_AA.txt": TWO + "B,x,1\nC,1,1\n\nD,1\n",
        "c_Texas_Actual_Feb-2004_Feb-2004_AA.txt": "A,1",
        "d_Texas_Actual_Mar-2004_Mar-2004_AA.txt": "A,3",
        "e_Ohio_Actual_Jan-2004_Feb-2004_RR.txt": TWO,
    }
    run = site.load(files, execution_mode=mode)
    assert run.result == "error"
    refused = [name[0] for name, outcome in site.outcomes(run).items() if outcome == "refused"]
    assert sorted(refused) == ["b", "c"]
    assert [line for line, _ in site.rejects(run)] == [3, 6, None]
    assert run.items_failed == 3
    assert site.ledger() == site.staged() == cells(A=[1, 2, 3])
    assert site.ledger("Ohio") == cells(A=[1, 2])
    assert [name.count("failed/") for name in site.listing()] == [0, 0, 0, 1, 1]


def test_a_row_that_the_target_refuses_is_named_by_its_line(site):
    site.db.execute("alter table ledger add check (account <> 'X'), add unique (period, account)")
    site.load({NAME: TWO})
    run = site.load({NAME: TWO + "X,1,1\nB,1,1\nX,,2\n"})
    assert [line for line, _ in site.rejects(run)] == [3, 5]
    assert site.ledger() == site.staged() == cells(A=[1, 2])


@pytest.mark.parametrize("content", ["", "\n\n", "account,Jan-2004,Feb-2004\n", "A,,\n"])
def test_a_file_with_no_rows_wipes_nothing(site, content):
    site.load({NAME: TWO})
    assert site.load({NAME: content}).result == "error"
    assert site.ledger() == site.staged() == cells(A=[1, 2])


@pytest.mark.parametrize("method", ["AR", "RA", "AA", "RR"])
def test_a_file_that_would_count_twice_is_refused(site, method):
    files = {NAME.replace("RR", method): TWO}
    site.load(files)
    assert ("it is a repeat" in site.load(files).message) == (method != "RR")
    assert site.ledger() == cells(A=[1, 2])
    assert site.db.value("select count(distinct batch_id) from batchwork.loaded_files") == 2


def test_unfinished_files_are_left_alone_and_an_empty_inbox_is_a_success(site):
    names = [f".{NAME}", f"{NAME}.part", f"{NAME}.TMP", f"~${NAME}"]
    assert site.load(dict.fromkeys(names, TWO)).result == "success"
    assert site.listing() == sorted(names)


def test_a_target_is_checked_when_it_is_named(db):
    notices = []
    db.connection.add_notice_handler(lambda notice: notices.append(notice.message_hint))
    db.execute("create table ledger (location text, category text, period date)")
    with pytest.raises(psycopg.Error, match="has no column amount"):
        db.insert("target_applications", name="a", target_table="ledger")
    db.execute("alter table ledger add amount numeric")
    db.insert("target_applications", name="a", target_table="ledger")
    db.insert("target_applications", name="b", target_table="ledger")
    (index,) = db.column("select indexdef from pg_indexes where tablename = 'ledger'")
    assert index.endswith("(location, category, period)")

    db.superuser().execute("create table theirs (like ledger)")
    db.insert("target_applications", name="c", target_table="theirs")
    assert "create index on theirs" in notices[-1]


def test_a_closed_application_takes_nothing(site):
    site.db.execute("update batchwork.target_applications set open_batches = false")
    assert "takes no open batches" in site.load({NAME: TWO}).message
    assert site.listing() == [NAME]


def test_nothing_outside_the_files_folder_is_read(site, tmp_path):
    (tmp_path / "outside.txt").write_text(TWO)
    site.inbox.mkdir(parents=True)
    (site.inbox / NAME).symlink_to(tmp_path / "outside.txt")
    assert "leads outside" in site.load({}, settle="0").message
    assert "leads outside" in site.load({}, directory="../../../..").message
    assert site.ledger() == {}
    assert (tmp_path / "outside.txt").exists()


def test_a_run_has_only_its_owners_rights(site):
    db, clerk, path = site.db, site.db.new_role("clerk"), site.open_batch()
    db.execute("select batchwork.permit(%s, %s, 'run')", clerk.role, path)
    site.put(NAME, TWO)
    assert "permission denied" in db.wait_for_end(clerk.submit(path)).message
    assert site.listing(INBOX) == [NAME]

    db.execute(f"grant select, insert, update, delete on ledger to {clerk.role}")
    assert db.wait_for_end(clerk.submit(path)).result == "success"
    assert clerk.value("select count(*) from batchwork.staged_data") == 2
    assert clerk.value("select count(*) from batchwork.loaded_files") == 1
    assert clerk.column("select name from batchwork.data_rules") == ["Texas_Actual"]
    db.execute(f"revoke all on ledger from {clerk.role}")
    for view in ("staged_data", "data_rules", "target_applications"):
        assert clerk.value(f"select count(*) from batchwork.{view}") == 0


def test_a_rule_that_the_owner_cannot_read_still_points_elsewhere(site):
    db, clerk, path = site.db, site.db.new_role("clerk"), site.open_batch()
    db.execute("select batchwork.permit(%s, %s, 'run')", clerk.role, path)
    db.execute(f"grant all on ledger to {clerk.role}; create table pay (like ledger)")
    db.insert("target_applications", name="pay", target_table="pay")
    rule = {"target_application": "pay", "location": "Texas", "category": "Actual"}
    db.insert("data_rules", name="Texas_Actual", **rule)
    site.put(NAME, TWO)
    assert "points elsewhere" in db.wait_for_end(clerk.submit(path)).message


def test_forgetting_a_run_keeps_what_it_loaded(site):
    run = site.load({NAME: TWO})
    site.db.execute("select batchwork_private.forget_runs(array[%s]::bigint[])", run.run_id)
    assert site.staged() == cells(A=[1, 2])
    assert site.outcomes(run) == {NAME: "loaded"}


def test_a_new_rule_is_spelled_like_the_rows_that_the_target_has(site):
    site.db.execute("insert into ledger values ('Texas', 'Actual', '2004-01-01', 'old', 9)")
    site.load({NAME.upper(): TWO})
    assert site.ledger() == site.staged() == cells(A=[1, 2])
    assert site.db.column("select name from batchwork.data_rules") == ["Texas_Actual"]


def test_a_title_shaped_like_a_row_is_not_loaded_as_one(site):
    files = {"a_Texas_Actual_Jan-2004_Jan-2004_RR.txt": "Trial balance,2004\nCash,5\n"}
    assert "may be a title" in site.load(files).message
    assert site.ledger() == {}


def test_a_worksheets_account_keeps_the_zeros_that_it_shows(site):
    rows = [["account", "amount"], [(1.1, "0.00"), (5, "0.00")], [(1.1, "0.0"), 6]]
    site.load({"a_Texas_Actual_Jan-2004_Jan-2004_RR.xlsx": workbook(*rows)})
    assert site.ledger() == cells(**{"1.10": [5], "1.1": [6]})


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_parallel_loads_do_not_collide(own_site, level):
    db = own_site.db
    db.execute(f"alter database {db.name} set default_transaction_isolation = '{level}'")
    own_site.start_runner()
    files = {f"a_L{n}_Actual_Jan-2004_Jan-2004_RR.txt": f"A,{n}" for n in range(12)}
    run = own_site.load(files, execution_mode="parallel")
    assert (run.result, db.steps(run.run_id)[run.path].attempts) == ("success", 1)
