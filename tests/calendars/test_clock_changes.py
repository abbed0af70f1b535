import psycopg
import pytest

NEW_YORK = "America/New_York"


@pytest.mark.parametrize("repeat", ["30 2 * * *", "FREQ=DAILY;BYHOUR=2;BYMINUTE=30", "daily"])
def test_a_time_that_does_not_exist_fires_at_the_end_of_the_gap(times, repeat):
    assert times(repeat, "2026-03-07 07:30Z", 3, NEW_YORK) == [
        "2026-03-07 07:30",
        "2026-03-08 07:00",
        "2026-03-09 06:30",
    ]


def test_several_times_in_one_gap_fire_once(times):
    assert times("0,30 2,3 * * *", "2026-03-08 07:00Z", 3, NEW_YORK) == [
        "2026-03-08 07:00",
        "2026-03-08 07:30",
        "2026-03-09 06:00",
    ]


@pytest.mark.parametrize("repeat", ["30 1 * * *", "FREQ=DAILY;BYHOUR=1;BYMINUTE=30", "1 day"])
def test_a_time_that_occurs_twice_fires_the_first_time(times, repeat):
    assert times(repeat, "2026-10-31 05:30Z", 3, NEW_YORK) == [
        "2026-10-31 05:30",
        "2026-11-01 05:30",
        "2026-11-02 06:30",
    ]


def test_a_start_between_the_two_passes_does_not_fire_in_the_second(times):
    assert times("30 1 * * *", "2026-11-01 06:10Z", 1, NEW_YORK) == ["2026-11-02 06:30"]


@pytest.mark.parametrize("repeat", ["daily", "FREQ=DAILY"])
def test_an_anchor_in_the_second_pass_is_the_first_firing(times, repeat):
    assert times(repeat, "2026-11-01 06:30Z", 2, NEW_YORK) == [
        "2026-11-01 06:30",
        "2026-11-02 06:30",
    ]


@pytest.mark.parametrize("repeat", ["30 * * * *", "hourly", "60 minutes", "FREQ=HOURLY"])
def test_hourly_rules_follow_elapsed_time(times, repeat):
    assert times(repeat, "2026-11-01 05:30Z", 3, NEW_YORK) == [
        "2026-11-01 05:30",
        "2026-11-01 06:30",
        "2026-11-01 07:30",
    ]
    assert times(repeat, "2026-03-08 06:30Z", 2, NEW_YORK) == [
        "2026-03-08 06:30",
        "2026-03-08 07:30",
    ]


def test_24_hours_is_not_one_day(times):
    assert times("24 hours", "2026-03-07 17:00Z", 2, NEW_YORK)[1] == "2026-03-08 17:00"
    assert times("1 day", "2026-03-07 17:00Z", 2, NEW_YORK)[1] == "2026-03-08 16:00"


def test_a_day_that_a_zone_left_out_fires_when_the_next_begins(times):
    assert times("0 9 * * *", "2011-12-29 00:00Z", 3, "Pacific/Apia") == [
        "2011-12-29 19:00",
        "2011-12-30 10:00",
        "2011-12-30 19:00",
    ]


@pytest.mark.parametrize("session_zone", ["UTC", "America/Los_Angeles", "Pacific/Kiritimati"])
def test_each_rule_has_its_own_zone_whatever_the_session_has(db, times, session_zone):
    with db.connection.transaction(force_rollback=True):
        db.execute("select set_config('timezone', %s, true)", session_zone)
        london = times("0 9 * * *", "2026-03-28 00:00Z", 2, "Europe/London")
        tokyo = times("0 9 * * *", "2026-03-28 00:00Z", 2, "Asia/Tokyo")
    assert london == ["2026-03-28 09:00", "2026-03-29 08:00"]
    assert tokyo == ["2026-03-28 00:00", "2026-03-29 00:00"]


@pytest.mark.parametrize(
    "repeat",
    ["1 month 2 days", "36 hours", "*/20 1 L * *", "FREQ=WEEKLY;INTERVAL=2;UNTIL=20260504T120000"],
)
def test_session_settings_change_nothing(db, repeat):
    query = "select extract(epoch from batchwork.next_times(%s, '2026-02-03 04:05Z', %s, 30))"
    odd = db.session()
    odd.execute("""
        set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard;
        set timezone = 'Australia/Lord_Howe'; set search_path = ''
    """)
    assert odd.column(query, repeat, NEW_YORK) == db.column(query, repeat, NEW_YORK)


@pytest.mark.parametrize(
    "zone",
    [
        *["UTC+2", "GMT-3", "+02", "-05:00", "2", "<+02>-02", "Europe/Paris+1", "Etc/GMT+15"],
        *["EST", "CET", "pst", "Mars/Olympus", "Paris", "right/UTC", "localtime", "", "Europe"],
    ],
)
def test_a_zone_that_would_be_misread_is_refused_with_a_hint(times, zone):
    with pytest.raises(psycopg.Error, match="time_zone") as refusal:
        times("daily", "2026-01-01 00:00Z", 1, zone)
    assert refusal.value.sqlstate == "BW004"
    assert "IANA" in refusal.value.diag.message_hint


def test_every_named_place_is_accepted_and_stored_in_its_proper_spelling(db):
    before = db.value("show timezone")
    with db.connection.transaction():
        zones = db.rows("""
            select name, batchwork_private.check_time_zone(lower(name)) as stored
            from pg_timezone_names
            where name in ('UTC', 'GMT') or name like '%/%' and name !~ '^(posix|right)/'
        """)
        assert db.value("show timezone") == before
    assert len(zones) > 400
    assert [zone for zone in zones if zone.name != zone.stored] == []
