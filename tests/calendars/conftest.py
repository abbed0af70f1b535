"""Shorthands for asking when a rule fires."""

from datetime import UTC

import pytest

from support.database import Database


@pytest.fixture(scope="module")
def db(server, template, tmp_path_factory):
    """One database for a whole module: these tests only read, or add calendars of their own."""
    folder = tmp_path_factory.mktemp("calendars")
    with Database(server, installer=template, template=template, folder=folder) as database:
        yield database


@pytest.fixture
def times(db):
    """next_times, as UTC texts that end at the minute unless they have seconds."""

    def next_times(repeat, start, n, zone="UTC", calendar=None, on_holiday="skip"):
        query = "select batchwork.next_times(%s, %s, %s, %s, %s, %s)"
        firings = db.column(query, repeat, start, zone, n, calendar, on_holiday)
        return [str(t.astimezone(UTC).replace(tzinfo=None)).removesuffix(":00") for t in firings]

    return next_times


@pytest.fixture
def calendar(db, request):
    """Makes a calendar with these holidays, and returns its name."""

    def make(*holidays, weekend=(6, 7)):
        name = request.node.name
        db.insert("calendars", name=name, weekend=list(weekend))
        for day in holidays:
            db.insert("holidays", calendar=name, day=day)
        return name

    return make
