"""How each release of pg_cron reads a schedule. Only one can be installed, so the release is an argument."""

import psycopg
import pytest

READ = "select * from batchwork_private.read_pg_cron_schedule(%s, %s, %s)"


@pytest.mark.parametrize(
    ("schedule", "release", "repeat", "note"),
    [
        ("*/5 9-17 * JAN-mar,12 mon-fri", 6, "*/5 9-17 * JAN-mar,12 mon-fri", None),
        ("# nightly\n 0\t3  * * *\nselect", 4, "0 3 * * *", None),
        ("0 0 3 * * *", 4, "0 0 3 * *", "five fields"),
        ("0 0 12 * * ? 2030", 6, "0 0 12 * *", "five fields"),
        ("@daily please", 4, "@daily", "ignores"),
        ("@yearly", 5, "@yearly", None),
        (" 1 Second ", 5, "1 seconds", None),
        ("59seconds", 6, "59 seconds", None),
        ("0 12 $ * 1", 6, "0 12 $ * 1", None),
        ("0 9 * * 1#2,5", 6, "0 9 * * 1", "ignores what follows 1"),
        ("*5 * * * *", 4, "* * * * *", "ignores what follows *"),
        ("*-5/2 * * * *", 4, "* * * * *", "ignores what follows *"),
        ("*/90 2-5/30 * * *", 4, "*/60 2 * * *", "reads */90"),
        ("0 0 */40 * 1", 5, "0 0 */31 * 1", "reads */40"),
        ("0 22-2,12 * * *", 5, "0 12 * * *", "as nothing"),
        ("0 22-2 * * *", 6, "0 0,1,2,22,23 * * *", "backward"),
        ("0 18-9 * * *", 6, "0 8,9,18,19,20,21,22,23 * * *", "backward"),
        ("0 0 1 * fri-sun", 6, "0 0 1 * *", "as nothing"),
        ("0 0 5-1 * 1", 4, "0 0 * * 1", "as nothing"),
        ("0 0 5-1,*/15 * 1", 4, "0 0 1,16,31 * 1", "as nothing"),
        ("0 0 1 * 5-1,*/3", 4, "0 0 1 * 0,3,6", "as nothing"),
    ],
)
def test_a_schedule_keeps_the_meaning_that_pg_cron_gave_it(
    db, times, schedule, release, repeat, note
):
    rule = db.row(READ, schedule, release, False)
    assert rule.repeat == repeat
    assert note in str(rule.notes) if note else not rule.notes
    assert times(repeat, "2026-01-01 00:00Z", 1)


@pytest.mark.parametrize(
    ("schedule", "release"),
    [
        *[("0 22-2 * * *", 5), ("0 22-2/2 * * *", 6), ("0 0 * * mon-sun", 6), ("0 0 5-1 * 5-1", 4)],
        *[("30 seconds", 4), ("60 seconds", 6), ("0 seconds", 6), ("0 0 $ * *", 5), ("0 0 $,1 * *", 6)],
        *[("*/60 * * * *", 6), ("1/5 * * * *", 4), ("0 0 L * *", 6), ("0 0 * * monday", 6), ("1- * * * *", 4)],
        *[("@yearly", 6), ("@Daily", 6), ("daily", 6), ("* * * *", 6), ("", 6), ("1, * * * *", 6)],
    ],
)  # fmt: skip
def test_what_pg_cron_never_runs_does_not_start_to_run(db, schedule, release):
    with pytest.raises(psycopg.Error, match="pg_cron never runs it"):
        db.row(READ, schedule, release, False)


def test_pg_cron_can_ask_for_both_date_and_weekday(db, times):
    repeat = db.row(READ, "30 5 1-7,9 * 7", 6, True).repeat
    assert times(repeat, "2026-07-01 00:00Z", 3) == [
        "2026-07-05 05:30",
        "2026-08-02 05:30",
        "2026-08-09 05:30",
    ]
