import itertools
from calendar import monthrange
from datetime import UTC, date, datetime

import psycopg
import pytest

NEW_YEAR = "2026-01-01 00:00Z"


def days(firings):
    return [firing[5:10] for firing in firings]


@pytest.mark.parametrize(
    ("repeat", "second"),
    [
        ("hourly", "2026-01-31 11:20"),
        (" Daily\n", "2026-02-01 10:20"),
        ("WEEKLY", "2026-02-07 10:20"),
        ("monthly", "2026-02-28 10:20"),
        ("yearly", "2027-01-31 10:20"),
        ("500 milliseconds", "2026-01-31 10:20:00.500000"),
        ("00:15:00", "2026-01-31 10:35"),
        ("1h30m", "2026-01-31 11:50"),
        ("P2W", "2026-02-14 10:20"),
        ("1 day 2 hours 3 minutes", "2026-02-01 12:23"),
    ],
)
def test_words_and_intervals_count_from_the_anchor(times, repeat, second):
    assert times(repeat, "2026-01-31 10:20Z", 2) == ["2026-01-31 10:20", second]


def test_months_do_not_drift_after_a_short_one(times):
    assert days(times("monthly", "2026-01-31 00:00Z", 4)) == ["01-31", "02-28", "03-31", "04-30"]


def test_day_and_weekday_are_ored(times):
    march = [f"03-{day:02}" for day in (*range(1, 9), 15, 22, 29)]
    assert days(times("0 5 1-7 * 0", "2026-03-01 00:00Z", 12)) == [*march, "04-01"]
    assert days(times("0 5 * * 0#1", "2026-03-01 00:00Z", 2)) == ["03-01", "04-05"]


def test_a_step_after_one_value_runs_to_the_end_of_the_field(times):
    hours = [int(firing[11:13]) for firing in times("0 1/4 * * *", NEW_YEAR, 7)]
    assert hours == [1, 5, 9, 13, 17, 21, 1]


def test_a_step_longer_than_its_field_points_to_intervals(times):
    with pytest.raises(psycopg.Error, match="minute") as refusal:
        times("0/120 * * * *", NEW_YEAR, 1)
    assert "interval" in refusal.value.diag.message_hint


@pytest.mark.parametrize(
    ("repeat", "first"),
    [
        ("0 0 29 2 *", "2028-02-29 00:00"),
        ("0 0 30 2 1", "2026-02-02 00:00"),
        ("0 0 * 2 mon#5", "2044-02-29 00:00"),
        ("0 12 $ * *", "2026-01-31 12:00"),
        ("0 12 lw * *", "2026-01-30 12:00"),
        ("0\t12  * February friL", "2026-02-27 12:00"),
        ("0 12 * * sat-sun", "2026-01-03 12:00"),
        ("*/5 * * * * *", "2026-01-01 00:00:05"),
        ("@hourly", "2026-01-01 01:00"),
        ("@Daily", "2026-01-02 00:00"),
        ("@midnight", "2026-01-02 00:00"),
        ("@weekly", "2026-01-04 00:00"),
        ("@monthly", "2026-02-01 00:00"),
        ("@annually", "2027-01-01 00:00"),
        ("rrule:freq=monthly; byday=-1fr,2sa;bysecond=0;", "2026-01-10 00:00"),
        ("FREQ=MONTHLY;BYDAY=FR,1SA;BYSECOND=0", "2026-01-02 00:00"),
        ("FREQ=WEEKLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=2;BYSECOND=0", "2026-01-06 00:00"),
    ],
)
def test_first_firing(times, repeat, first):
    assert times(repeat, "2026-01-01 00:00:00.25Z", 1) == [first]


@pytest.mark.parametrize(
    ("repeat", "plain"),
    [
        ("0 0 12 * * ?", "0 12 * * *"),
        ("0 0 12 15 * ? *", "0 12 15 * *"),
        ("0 0 12 ? * MON-FRI", "0 12 * * 1-5"),
        ("0 0 12 ? * FRI#3", "0 12 * * 5#3"),
        ("0 0 12 ? * 0,6", "0 12 * * 0,6"),
        ("0 12 ? * 1", "0 12 * * 1"),
        ("0 0 L-3,l-30,L-0 * ?", "FREQ=MONTHLY;BYMONTHDAY=-4,-31,-1"),
        ("0 0 L-0W * *", "0 0 LW * *"),
        ("FREQ=WEEKLY; INTERVAL=2; BYDAY=MON,sun; WKST=SUN", "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,SU;WKST=SU"),
        ("FREQ=MONTHLY;BYDAY=2WED,-1 FRI", "FREQ=MONTHLY;BYDAY=2WE,-1FR"),
        ("FREQ=YEARLY;BYMONTH=MAR,6,dec", "FREQ=YEARLY;BYMONTH=3,6,12"),
    ],
)  # fmt: skip
def test_other_schedulers_spellings(times, repeat, plain):
    assert times(repeat, NEW_YEAR, 30) == times(plain, NEW_YEAR, 30)


@pytest.mark.parametrize("term", ["1", "2", "15", "28", "30", "31", "L-1", "L-27"])
def test_w_is_the_nearest_weekday_within_the_month(times, term):
    expected = []
    for year, month in itertools.product(range(2026, 2033), range(1, 13)):
        length = monthrange(year, month)[1]
        target = length + int(term[1:]) if term.startswith("L") else int(term)
        weekdays = [day for day in range(1, length + 1) if date(year, month, day).weekday() < 5]
        if target <= length:
            _, nearest = min((abs(day - target), day) for day in weekdays)
            expected.append(f"{date(year, month, nearest)} 00:00")
    assert times(f"0 0 {term}W * *", NEW_YEAR, len(expected)) == expected


def test_a_holiday_moves_the_day_that_w_picks(times, calendar):
    firings = times("0 0 15W * *", "2026-02-01 00:00Z", 2, "UTC", calendar("2026-02-16"), "next")
    assert days(firings) == ["02-17", "03-16"]


@pytest.mark.parametrize(
    ("ending", "count"),
    [
        ("COUNT=3", 3),
        ("UNTIL=20260104", 4),
        ("UNTIL=20260104T190000", 4),
        ("UNTIL=20260104T185959", 3),
        ("UNTIL=20260104T190000Z", 3),
    ],
)
def test_a_rule_ends(times, ending, count):
    assert len(times(f"FREQ=DAILY;{ending}", "2026-01-02 00:00Z", 9, "America/New_York")) == count


@pytest.mark.parametrize(
    ("repeat", "named"),
    [
        ("0 0 0 0 12", "day of month"),
        ("0 0 30 2 *", "never fires.*day of month"),
        ("0 0 31 4,6 */2", "never fires"),
        ("60 * * * * *", "second"),
        ("60 * * * *", "minute"),
        ("1,,2 * * * *", "minute"),
        ("*/0 * * * *", "minute"),
        ("*/5/2 * * * *", "minute"),
        ("99999999999 * * * *", "minute"),
        ("0 24 * * *", "hour"),
        ("0 22-2 * * *", "hour"),
        ("0 x 1 1 1", "hour"),
        ("0 0 32W * *", "day of month"),
        ("0 0 1-5W * *", "W follows one day"),
        ("0 0 W * *", "W follows one day"),
        ("0 0 L-31 * *", "L-0 to L-30"),
        ("0 0 L-3/2 * *", "L-0 to L-30"),
        ("0 0 L-29 2 *", "never fires"),
        ("0 0 30W 2 *", "never fires"),
        ("0 0 ?,1 * *", "day of month"),
        ("0 12 * * ? *", "month"),
        ("0 12 ? * MON *", "hour"),
        ("0 0 1, * *", "day of month"),
        ("0 0 * 13 *", "month"),
        ("0 0 * * 8", "day of week"),
        ("0 0 * * 1#6", "day of week"),
        ("0 0 * * L", "day of week"),
        ("0 0 12 ? * 2", "two meanings"),
        ("0 0 12 ? * MON,6#3", "two meanings"),
        ("0 0 12 * * 6L *", "two meanings"),
        ("0 0 12 * * ? 2030", "year"),
        ("* * * *", "5 or 6 fields"),
        ("@reboot", "start of a server"),
        ("15", "unit"),
        ("1 day 5", "unit"),
        ("03:00", "time of day"),
        ("0 seconds", "positive"),
        ("1 day ago", "positive"),
        ("1 month -1 day", "positive"),
        ("999999999999 years", "interval"),
        ("infinity", "interval"),
        ("fortnightly", "word"),
        ("", "word"),
        ("1," * 600 + "1 * * * *", "longer"),
        ("BYHOUR=2", "FREQ"),
        ("FREQ=OFTEN", "FREQ"),
        ("FREQ=DAILY;FREQ=DAILY", "FREQ"),
        ("FREQ=YEARLY;BYEASTER=0", "BYEASTER"),
        ("DTSTART:20260101T000000\nRRULE:FREQ=DAILY", "DTSTART"),
        ("FREQ=DAILY;BYHOUR=", "BYHOUR"),
        ("FREQ=DAILY;BYHOUR=24", "BYHOUR"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL"),
        ("FREQ=DAILY;INTERVAL=1,2", "INTERVAL"),
        ("FREQ=DAILY;COUNT=10001", "COUNT"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20300101", "COUNT and UNTIL"),
        ("FREQ=DAILY;UNTIL=20260230", "UNTIL"),
        ("FREQ=DAILY;UNTIL=20250101", "never fires: UNTIL"),
        ("FREQ=WEEKLY;WKST=XX", "WKST"),
        ("FREQ=WEEKLY;BYDAY=1MO", "BYDAY"),
        ("FREQ=MONTHLY;BYDAY=6MO", "BYDAY"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "BYMONTHDAY"),
        ("FREQ=MONTHLY;BYWEEKNO=1", "BYWEEKNO"),
        ("FREQ=HOURLY;BYSETPOS=2", "never fires.*BYSETPOS"),
        ("FREQ=MINUTELY;BYSECOND=1,2;BYSETPOS=-3", "never fires.*BYSETPOS"),
        ("FREQ=YEARLY;BYMONTH=MRZ", "BYMONTH.*JAN to DEC"),
        ("FREQ=MONTHLY;BYDAY=MOX", "BYDAY"),
        ("FREQ=MONTHLY;BYMONTHDAY=MAR", "BYMONTHDAY"),
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never fires.*BYMONTHDAY"),
        ("FREQ=YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", "never fires.*INTERVAL"),
        ("FREQ=WEEKLY;BYDAY=MO;BYSETPOS=2", "never fires.*BYSETPOS"),
        ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "never fires.*BYSECOND"),
        ("FREQ=HOURLY;INTERVAL=168;BYDAY=MO", "never fires.*BYDAY"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_rule_is_refused_with_the_field_named(times, repeat, named):
    with pytest.raises(psycopg.Error, match=f'(?s)^repeat ".*": .*{named}') as refusal:
        times(repeat, NEW_YEAR, 1)
    assert refusal.value.sqlstate == "BW004"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"start": "infinity"}, "start"),
        ({"start": None}, "null"),
        ({"n": -1}, "n must"),
        ({"n": 10**9}, "n must"),
        ({"on_holiday": "later"}, "on_holiday"),
        ({"calendar": "nowhere"}, "no calendar"),
    ],
)
def test_bad_arguments_are_refused(times, arguments, named):
    with pytest.raises(psycopg.Error, match=named):
        times(**{"repeat": "daily", "start": NEW_YEAR, "n": 1} | arguments)


@pytest.mark.parametrize("frequency", ["HOURLY", "DAILY", "WEEKLY", "YEARLY"])
def test_the_largest_numbers_do_not_overflow(times, frequency):
    repeat = f"FREQ={frequency};INTERVAL=10000000;COUNT=10000"
    assert times(repeat, NEW_YEAR, 2) == ["2026-01-01 00:00"]


@pytest.mark.parametrize(
    ("repeat", "last", "following"),
    [
        ("1 millisecond", (2026, 6, 15, 12, 0, 0), (2026, 6, 15, 12, 0, 0, 1000)),
        ("* * * * * *", (2026, 6, 15, 12, 0, 0), (2026, 6, 15, 12, 0, 1)),
        ("monthly", (2026, 5, 31), (2026, 6, 30)),
        ("FREQ=YEARLY;INTERVAL=3", (2024, 1, 31), (2027, 1, 31)),
        ("FREQ=DAILY;COUNT=366", (2007, 1, 31), None),
        ("FREQ=MINUTELY;COUNT=10000", (2006, 2, 6, 22, 39), None),
    ],
)
def test_twenty_years_after_the_anchor(db, repeat, last, following):
    found = db.row(
        """
        select batchwork_private.last_time(rule, '-infinity', at, null, 'skip'),
            batchwork_private.next_time(rule, at, null, 'skip')
        from batchwork_private.compile_rule(%s, '2006-01-31 00:00Z', 'UTC') rule,
            cast('2026-06-15 12:00:00.0005Z' as timestamptz) at
        """,
        repeat,
    )
    assert found == tuple(t and datetime(*t, tzinfo=UTC) for t in (last, following))


def test_there_is_no_last_time_in_a_stretch_without_firings(db):
    assert not db.value("""
        select batchwork_private.last_time(
            batchwork_private.compile_rule('0 3 * * *', '2026-01-01 00:00Z', 'UTC'),
            '2026-02-01 03:01Z', '2026-02-02 02:59Z', null, 'skip')
    """)
