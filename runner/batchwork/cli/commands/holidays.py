"""Filling a holiday calendar from the `holidays` library."""

import re
from datetime import date

import click

from batchwork.cli.options import db_option, open_database
from batchwork.errors import BatchworkError

YEARS_AHEAD = 10


def parse_years(text: str) -> list[int]:
    years: set[int] = set()
    for term in text.split(","):
        match = re.fullmatch(r"\s*([1-9][0-9]{3})\s*(?:-\s*([1-9][0-9]{3})\s*)?", term)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise BatchworkError(f'--years takes 2030, 2030-2035 or a list of them, not "{term}"')
        years.update(span)
    return sorted(years)


def look_up(
    country: str, subdivision: str | None, years: list[int]
) -> tuple[dict[date, str], list[int]]:
    """The public holidays by day, and the country's weekend as ISO day numbers."""
    try:
        import holidays as library
    except ImportError as error:
        raise BatchworkError(
            "this command needs the holidays library: pip install holidays"
        ) from error

    country = country.upper()
    subdivisions = library.list_supported_countries().get(country)
    if subdivisions is None:
        raise BatchworkError(f'unknown country "{country}": use an ISO 3166 code such as US or DE')
    if subdivision is not None:
        codes = {code.upper(): code for code in subdivisions}
        if subdivision.upper() not in codes:
            known = ", ".join(subdivisions) or "none"
            raise BatchworkError(f'{country} has no subdivision "{subdivision}"; it has {known}')
        subdivision = codes[subdivision.upper()]
    found = library.country_holidays(country, subdiv=subdivision, years=years)
    if not found:
        raise BatchworkError(f"the holidays library knows no holidays of {country} in those years")
    return dict(found), sorted(day + 1 for day in found.weekend)


@click.command()
@click.argument("name")
@click.option("--country", required=True, metavar="CODE", help="An ISO 3166 code, such as US.")
@click.option("--subdivision", metavar="CODE", help="A state or region, such as NY.")
@click.option(
    "--years",
    multiple=True,
    metavar="YEARS",
    help=f"2030, 2030-2035 or a list. Default: this year and the next {YEARS_AHEAD}.",
)
@db_option
def holidays(
    name: str, country: str, subdivision: str | None, years: tuple[str, ...], db: str | None
) -> None:
    """Add a country's public holidays to the calendar NAME, creating it if need be."""
    with open_database(db) as connection, connection.transaction():
        ((this_year, is_admin),) = connection.execute(
            "select date_part('year', batchwork_private.clock())::integer,"
            " batchwork_private.is_admin(current_user)"
        )
        if not is_admin:
            raise BatchworkError("only an administrator may change calendars")
        chosen = parse_years(",".join(years) or f"{this_year}-{this_year + YEARS_AHEAD}")
        days, weekend = look_up(country, subdivision, chosen)
        connection.execute(
            "insert into batchwork.calendars (name, weekend) values (%s, %s)"
            " on conflict do nothing",
            [name, weekend],
        )
        added = connection.execute(
            "insert into batchwork.holidays (calendar, day, name)"
            " select %s, * from unnest(%s::date[], %s::text[]) on conflict do nothing",
            [name, list(days), list(days.values())],
        ).rowcount
    click.echo(
        f'Calendar "{name}": added {added} of the {len(days)} holidays from'
        f" {min(days).year} to {max(days).year}."
    )
