from datetime import date

import psycopg
import pytest

NEW_YEAR = "2026-01-01 00:00Z"
WORKING_DAYS = "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR"


def days(firings):
    return [firing[5:10] for firing in firings]


def test_the_fourth_working_day(times, calendar):
    found = times(f"{WORKING_DAYS};BYSETPOS=4", NEW_YEAR, 2, calendar=calendar("2026-01-01"))
    assert days(found) == ["01-07", "02-05"]


def test_moved_days_stay_in_the_set_that_positions_pick_from(times, calendar):
    found = times(f"{WORKING_DAYS};BYSETPOS=4", NEW_YEAR, 1, "UTC", calendar("2026-01-01"), "next")
    assert days(found) == ["01-06"]


@pytest.mark.parametrize("on_holiday", ["skip", "previous", "next"])
def test_lw_is_the_calendars_last_working_day(times, calendar, on_holiday):
    name = calendar("2026-04-30", weekend=[5, 6])
    found = times("0 18 LW * *", "2026-04-01 00:00Z", 2, "UTC", name, on_holiday)
    assert days(found) == ["04-29", "05-31"]


@pytest.mark.parametrize(
    ("on_holiday", "expected"),
    [
        ("skip", ["04-01", "06-01", "07-01"]),
        ("previous", ["04-01", "04-30", "06-01"]),
        ("next", ["04-01", "05-04", "06-01"]),
    ],
)
@pytest.mark.parametrize("repeat", ["0 9 1 * *", "monthly", "FREQ=MONTHLY"])
def test_a_day_off_drops_or_moves_the_firing(times, calendar, repeat, on_holiday, expected):
    found = times(repeat, "2026-04-01 09:00Z", 3, "UTC", calendar("2026-05-01"), on_holiday)
    assert days(found) == expected


@pytest.mark.parametrize("on_holiday", ["skip", "previous", "next"])
@pytest.mark.parametrize("repeat", ["0 */12 * * *", "12 hours", "0 0,12 * * *"])
def test_firings_moved_onto_others_fire_once(times, calendar, repeat, on_holiday):
    assert times(repeat, "2026-01-02 00:00Z", 4, "UTC", calendar(), on_holiday) == [
        "2026-01-02 00:00",
        "2026-01-02 12:00",
        "2026-01-05 00:00",
        "2026-01-05 12:00",
    ]


def test_a_firing_moved_from_a_gap_keeps_its_time_of_day(times, calendar):
    found = times("30 2 8 3 *", NEW_YEAR, 1, "America/New_York", calendar(), "next")
    assert found == ["2026-03-09 06:30"]


def test_a_firing_is_found_from_between_its_day_and_the_day_it_moves_to(times, calendar):
    found = times("0 9 1 * *", "2026-02-02 00:00Z", 1, "UTC", calendar(), "next")
    assert found == ["2026-02-02 09:00"]


def test_a_holiday_is_a_day_in_the_rules_zone(times, calendar):
    found = times("0 8 * * *", "2026-01-05 00:00Z", 1, "Asia/Tokyo", calendar("2026-01-06"))
    assert found == ["2026-01-06 23:00"]


@pytest.mark.parametrize("repeat", ["FREQ=DAILY;COUNT=3", "FREQ=HOURLY;INTERVAL=24;COUNT=3"])
def test_skipped_days_do_not_count(times, calendar, repeat):
    found = times(repeat, NEW_YEAR, 9, calendar=calendar("2026-01-01"))
    assert days(found) == ["01-02", "01-05", "01-06"]


@pytest.mark.parametrize("repeat", ["0 9 * * sat", "weekly", "168 hours", "FREQ=WEEKLY;COUNT=2"])
def test_a_rule_that_only_has_days_off_is_refused(times, calendar, repeat):
    with pytest.raises(psycopg.Error, match="never fires on a working day"):
        times(repeat, "2026-01-03 00:00Z", 1, calendar=calendar())


@pytest.mark.parametrize("weekend", [range(1, 8), [0], [6, None]])
def test_a_bad_weekend_is_refused(calendar, weekend):
    with pytest.raises(psycopg.errors.CheckViolation, match="weekend"):
        calendar(weekend=weekend)


def test_holidays_follow_a_renamed_calendar(db, times, calendar):
    query = "update batchwork.calendars set name = 'renamed' where name = %s"
    db.execute(query, calendar("2026-01-01"))
    assert days(times("daily", NEW_YEAR, 1, calendar="renamed")) == ["01-02"]


def test_a_stranger_sees_and_changes_no_calendar(db, calendar):
    name = calendar("2026-01-01")
    stranger = db.new_role("stranger")
    for table in ("calendars", "holidays"):
        assert stranger.rows(f"select * from batchwork.{table}") == []
        assert stranger.execute(f"delete from batchwork.{table}").rowcount == 0
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        stranger.insert("holidays", calendar=name, day="2026-01-02")
    with pytest.raises(psycopg.Error, match="no calendar"):
        stranger.rows("select batchwork.next_times('daily', now(), 'UTC', 1, %s)", name)
    assert "administrator" in db.cli("holidays", "x", "--country=US", "--db", stranger.url).stderr


def holidays_of(db, name):
    return dict(db.rows("select day, name from batchwork.holidays where calendar = %s", name))


def test_the_command_fills_a_calendar_and_keeps_what_it_has(db):
    db.insert("calendars", name="us", weekend=[7])
    db.insert("holidays", calendar="us", day="2026-12-25", name="Closed")
    result = db.cli("holidays", "us", "--country", "us", "--subdivision=ma", "--years=2026-2027")
    assert result.returncode == 0, result.stderr
    found = holidays_of(db, "us")
    assert {date(2027, 7, 5), date(2026, 4, 20), date(2027, 11, 25)} <= set(found)
    assert {day.year for day in found} == {2026, 2027}
    assert found[date(2026, 12, 25)] == "Closed"
    assert db.value("select weekend from batchwork.calendars where name = 'us'") == [7]


def test_a_new_calendar_gets_the_countrys_weekend_and_ten_years_ahead(db):
    db.set_clock("2030-06-01 00:00Z")
    assert db.cli("holidays", "il", "--country", "IL").returncode == 0
    assert db.value("select weekend from batchwork.calendars where name = 'il'") == [5, 6]
    assert {day.year for day in holidays_of(db, "il")} == set(range(2030, 2041))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--country=Atlantis"], "unknown country"),
        (["--country=US", "--subdivision=ZZ"], "NY"),
        (["--country=US", "--years=2030-2020"], "--years"),
        (["--country=US", "--years=1200"], "no holidays"),
    ],
)
def test_the_command_names_a_mistake_and_makes_nothing(db, options, message):
    result = db.cli("holidays", "mistaken", *options)
    assert result.returncode == 1
    assert message in result.stderr
    assert db.rows("select from batchwork.calendars where name = 'mistaken'") == []


def test_the_command_says_how_to_get_the_missing_library(db, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['holidays'] = None")
    path = f"{tmp_path}:{db.environment()['PYTHONPATH']}"
    result = db.cli("holidays", "x", "--country=US", env={"PYTHONPATH": path})
    assert "pip install holidays" in result.stderr
