"""Seeded random rules, held against cronsim, python-dateutil and plain enumeration."""

import functools
import itertools
import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest
from cronsim import CronSim, CronSimError
from dateutil.relativedelta import relativedelta
from dateutil.rrule import rrulestr

ZONES = [
    *["UTC", "America/New_York", "Europe/London", "Asia/Kathmandu", "America/Sao_Paulo"],
    *["America/Havana", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Cairo", "Antarctica/Troll"],
]
WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=n) for n in (1, 60, 3600, 86400))
N = 8


@functools.cache
def days_of_change(zone):
    days = [datetime(2010, 1, 1, tzinfo=UTC) + n * DAY for n in range(3650)]
    offsets = [day.astimezone(zone).utcoffset() for day in days]
    return [days[n] for n in range(3649) if offsets[n] != offsets[n + 1]] or days


def random_start(rng):
    """A zone, and an instant around one of its clock changes."""
    zone = ZoneInfo(rng.choice(ZONES))
    return zone, rng.choice(days_of_change(zone)) + rng.randrange(-86400, 86400) * SECOND


def wall(instant, zone):
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def instant(wall_time, zone):
    """The first pass of a repeated time, or the end of a gap."""
    while wall(wall_time.replace(tzinfo=zone).astimezone(UTC), zone) != wall_time:
        wall_time = wall_time.replace(second=0) + MINUTE
    return wall_time.replace(tzinfo=zone).astimezone(UTC)


def first_distinct(instants, start, n=N):
    later = (t for t, _ in itertools.groupby(t.astimezone(UTC) for t in instants) if t >= start)
    return list(itertools.islice(later, n))


def next_times(db, repeat, start, zone, n=N, calendar=None, on_holiday="skip"):
    """The firings, checked to rise. A rule that is refused as never firing has none."""
    query = "select batchwork.next_times(%s, %s, %s, %s, %s, %s)"
    try:
        found = db.column(query, repeat, start, zone.key, n, calendar, on_holiday)
    except psycopg.Error as error:
        if "never fires" not in str(error):
            raise
        return []
    found = [t.astimezone(UTC) for t in found]
    assert all(a < b for a, b in itertools.pairwise(found)), (repeat, start, zone)
    return found


def some(rng, values, most=3):
    return ",".join(map(str, rng.sample(list(values), rng.randint(1, most))))


def cron_field(rng, low, high, stars, extras=()):
    def term():
        first, last = sorted(rng.randint(low, high) for _ in range(2))
        step = rng.randint(1, high // 2)
        forms = [first, first, f"{first}-{last}", f"{first}-{last}/{step}", f"{first}/{step}"]
        return str(rng.choice([*forms, f"*/{step}", *extras]))

    return "*" if rng.random() < stars else ",".join(term() for _ in range(rng.randint(1, 2)))


def random_cron(rng, day_stars=0.7):
    nth = [f"{rng.randint(0, 7)}L", f"{rng.randint(0, 7)}#{rng.randint(1, 5)}", "mon-Wed"]
    return " ".join(
        [
            cron_field(rng, 0, 59, 0.1),
            cron_field(rng, 0, 23, 0.2, ["0", "1", "2", "23"]),
            cron_field(rng, 1, 31, day_stars, ["L", "LW"]),
            cron_field(rng, 1, 12, 0.8, ["feb", "OCT-dec"]),
            cron_field(rng, 0, 7, day_stars, nth),
        ]
    )


def follows_elapsed_time(cron):
    return any(field.startswith("*") for field in cron.split()[-5:-3])


def cron_oracle(cron, start, zone):
    """cronsim gives the wall times. Its own stepping slips at half-hour and midnight changes."""

    def passes(wall_time):
        if not follows_elapsed_time(cron):
            return {instant(wall_time, zone)}
        both = (wall_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        return {t for t in both if wall(t, zone) == wall_time}

    near = start.astimezone(zone).utcoffset() != (start + 2 * HOUR).astimezone(zone).utcoffset()
    begin = min(wall(start - SECOND, zone), wall(start, zone) - near * 2 * HOUR) - SECOND
    found, bound = set(), None
    for wall_time in CronSim(cron, begin):
        if bound and wall_time > bound:
            break
        found |= {t for t in passes(wall_time) if t >= start}
        if not bound and len(found) >= N:
            repeated = any(t.astimezone(zone).fold for t in found)
            bound = wall_time + repeated * 2 * HOUR
    return sorted(found)[:N]


@pytest.mark.parametrize("seed", range(4))
def test_cron_agrees_with_cronsim(db, seed):
    rng = random.Random(seed)
    for _ in range(600):
        zone, start = random_start(rng)
        cron = random_cron(rng)
        if rng.random() < 0.2:
            cron = f"{cron_field(rng, 0, 59, 0.1)} {cron}"
        try:
            expected = cron_oracle(cron, start, zone)
        except CronSimError:
            expected = []
        assert next_times(db, cron, start, zone) == expected, (cron, start, zone)


def test_cron_agrees_with_cronsims_own_reading_of_clock_changes(db):
    rng = random.Random(5)
    for _ in range(500):
        zone = ZoneInfo(rng.choice(["America/New_York", "Europe/London", "Australia/Sydney"]))
        start = rng.choice(days_of_change(zone)) - rng.randrange(3600) * SECOND
        cron = random_cron(rng, day_stars=1)
        expected = first_distinct(CronSim(cron, (start - SECOND).astimezone(zone)), start, 30)
        assert next_times(db, cron, start, zone, 30) == expected, (cron, start, zone)


def random_rrule(rng, start):
    """A rule from DAILY up. It is sure to fire, since dateutil would search to the year 9999."""
    frequency = rng.choice(["DAILY", "WEEKLY", "MONTHLY", "YEARLY"])
    parts = {"FREQ": frequency, "INTERVAL": rng.choice([1, 1, 2, 3, 5, 11])}
    days = [{}, {"BYDAY": some(rng, WEEKDAYS, 5)}]
    if frequency != "WEEKLY":
        days.append({"BYMONTHDAY": some(rng, [1, 2, 15, 28, -1, -2, -28]) + ",30,-31"})
    if frequency in ("MONTHLY", "YEARLY"):
        days.append({"BYDAY": some(rng, [f"{n}{d}" for n in (1, "+2", 4, -1) for d in WEEKDAYS])})
        days.append({"BYDAY": some(rng, WEEKDAYS), "BYMONTHDAY": "7,8,9,10,11,12,13"})
    if frequency == "YEARLY":
        days.append({"BYDAY": some(rng, ["20MO", "-30FR", "53SU"]) + ",52TU"})
        days.append({"BYYEARDAY": some(rng, [1, 60, 366, -1, -366]) + ",-100"})
        days.append({"BYWEEKNO": some(rng, [1, 2, 20, -1, -2]), "BYDAY": some(rng, WEEKDAYS)})
    parts |= rng.choice(days)
    plain = not {"BYYEARDAY", "BYWEEKNO"} & set(parts) and "52TU" not in parts.get("BYDAY", "")
    if plain and rng.random() < 0.3:
        parts["BYMONTH"] = f"{start.month},{some(rng, range(1, 13))}"
    for name, values in (("BYHOUR", [0, 1, 2, 3, 23]), ("BYMINUTE", [0, 15, 30, 59])):
        if rng.random() < 0.6:
            parts[name] = some(rng, values, 2)
    if rng.random() < 0.3:
        parts["BYSECOND"] = some(rng, [0, 7, 59], 2)
    if rng.random() < 0.4:
        parts["WKST"] = rng.choice(WEEKDAYS)
    # dateutil counts a first week's positions from the start, not from the week's beginning.
    whole_week = WEEKDAYS[start.weekday()] == parts.get("WKST", "MO")
    if rng.random() < 0.4 and (frequency != "WEEKLY" or whole_week):
        parts["BYSETPOS"] = f"{rng.choice([1, -1])},{some(rng, [2, 3, 9, -2, -5])}"
    if rng.random() < 0.2:
        parts["UNTIL"] = f"{start + rng.randrange(900) * DAY:%Y%m%d}T120000"
    elif rng.random() < 0.3:
        parts["COUNT"] = rng.randint(1, N)
    return ";".join(f"{name}={value}" for name, value in parts.items())


def start_outside_second_pass(rng):
    while True:
        zone, start = random_start(rng)
        if not start.astimezone(zone).fold:
            return zone, start


@pytest.mark.parametrize("seed", range(4))
def test_rrule_agrees_with_dateutil(db, seed):
    rng = random.Random(seed)
    for _ in range(500):
        zone, start = start_outside_second_pass(rng)
        rule = random_rrule(rng, wall(start, zone))
        walls = rrulestr(rule, dtstart=wall(start, zone))
        expected = first_distinct((instant(t, zone) for t in walls), start)
        assert next_times(db, rule, start, zone) == expected, (rule, start, zone)


def test_rrule_of_hours_or_less_agrees_with_dateutil(db):
    rng = random.Random(6)
    zone = ZoneInfo("Asia/Kathmandu")
    for _ in range(500):
        start = datetime(2026, 1, 1, tzinfo=UTC) + rng.randrange(10**8) * SECOND
        frequency = rng.choice(["HOURLY", "MINUTELY", "SECONDLY"])
        rule = f"FREQ={frequency};INTERVAL={rng.choice([1, 11, 13, 97, 1009])}"
        for name, values in (
            ("BYHOUR", range(24)),
            ("BYMINUTE", range(60)),
            ("BYSECOND", range(60)),
            ("BYDAY", WEEKDAYS),
        ):
            if rng.random() < 0.3 and (frequency != "SECONDLY" or "BY" not in rule):
                rule += f";{name}={some(rng, values, 4)}"
        if rng.random() < 0.5:
            rule += f";BYSETPOS={rng.choice([1, -1])},{some(rng, [2, 3, 7, -2, -5])}"
        if rng.random() < 0.3:
            rule += f";COUNT={rng.randint(1, N)}"
        walls = rrulestr(rule, dtstart=wall(start, zone))
        expected = first_distinct((instant(t, zone) for t in walls), start)
        assert next_times(db, rule, start, zone) == expected, (rule, start)


def test_intervals_are_multiples_from_the_anchor(db):
    rng = random.Random(7)
    for _ in range(600):
        zone, start = start_outside_second_pass(rng)
        unit, n = rng.choice(["minutes", "hours", "days", "months", "years"]), rng.randint(1, 40)
        steps = (relativedelta(**{unit: n * k}) for k in itertools.count())
        if unit in ("minutes", "hours"):
            instants = (start + step for step in steps)
        else:
            instants = (instant(wall(start, zone) + step, zone) for step in steps)
        expected = first_distinct(instants, start)
        assert next_times(db, f"{n} {unit}", start, zone) == expected, (n, unit, start, zone)
        if unit in ("minutes", "hours"):
            rule = f"FREQ={'HOURLY' if unit == 'hours' else 'MINUTELY'};INTERVAL={n}"
            assert next_times(db, rule, start, zone) == expected, (rule, start, zone)


@pytest.fixture(scope="module")
def days_off(db):
    """The holidays of the calendar `busy`, whose weekend is Friday and Saturday."""
    rng = random.Random(8)
    days = {date(2009, 1, 1) + rng.randrange(9000) * DAY for _ in range(1500)}
    db.insert("calendars", name="busy", weekend=[5, 6])
    db.execute("insert into batchwork.holidays select 'busy', unnest(%s)", list(days))
    return days


@pytest.mark.parametrize(("on_holiday", "direction"), [("skip", 0), ("next", 1), ("previous", -1)])
def test_holidays_drop_or_move_each_occurrence(db, days_off, on_holiday, direction):
    def moved(walls):
        for t in walls:
            while direction and (t.date() in days_off or t.isoweekday() in (5, 6)):
                t += direction * DAY
            if t.date() not in days_off and t.isoweekday() not in (5, 6):
                yield t

    rng = random.Random(9)
    for _ in range(250):
        zone, start = start_outside_second_pass(rng)
        begin = wall(start, zone)
        repeat = random_rrule(rng, begin)
        if "BYSETPOS" not in repeat and (direction or "COUNT" not in repeat):
            walls = rrulestr(repeat, dtstart=begin)
        elif rng.random() < 0.5:
            step = rng.choice([1, 2, 3, 10])
            repeat, walls = f"{step} days", (begin + k * step * DAY for k in itertools.count())
        else:
            repeat = f"30 {rng.randint(0, 3)},23 {some(rng, range(1, 29), 9)} * {rng.randint(0, 6)}"
            walls = CronSim(repeat, begin - 20 * DAY)
        instants = sorted(instant(t, zone) for t in moved(itertools.islice(walls, 300)))
        expected = first_distinct(instants, start)
        found = next_times(db, repeat, start, zone, N, "busy", on_holiday)
        assert found[: len(expected) or N] == expected, (repeat, start, zone)


@pytest.mark.usefixtures("days_off")
def test_any_instant_lies_between_its_last_time_and_its_next_time(db):
    query = """
        select batchwork_private.last_time(rule, %s, at, calendar, on_holiday),
            batchwork_private.next_time(rule, at, calendar, on_holiday)
        from batchwork_private.compile_rule(%s, %s, %s) rule,
            (values (%s, %s::text, %s)) given (at, calendar, on_holiday)
    """
    rng = random.Random(10)
    for _ in range(300):
        zone, start = random_start(rng)
        interval = f"{rng.randint(1, 50)} {rng.choice(['ms', 'minutes', 'hours', 'days'])}"
        repeat = rng.choice([random_cron(rng), random_rrule(rng, wall(start, zone)), interval])
        holidays = rng.choice([None, "busy"]), rng.choice(["skip", "next", "previous"])
        firings = next_times(db, repeat, start, zone, 20, *holidays)
        if len(firings) < 2:
            continue
        before, after = rng.choice(list(itertools.pairwise(firings)))
        for at, expected in (before, (before, before)), (before + (after - before) / 2, None):
            found = db.row(query, start, repeat, start, zone.key, at, *holidays)
            found = tuple(t.astimezone(UTC) for t in found)
            assert found == (expected or (before, after)), (repeat, start, zone, at, holidays)
