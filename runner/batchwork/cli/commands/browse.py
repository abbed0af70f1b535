"""`batchwork tree` and `batchwork schedules`."""

from typing import Any

import click
from rich.text import Text

from batchwork.cli import reading
from batchwork.cli.options import db_option, json_option
from batchwork.cli.render import cells, screens
from batchwork.cli.render.tables import Column, styled, table, terminal

MENU = """
    select path, name, depth, kind, description, short_description, enabled, scheduled, approved
    from batchwork.search_menu(%(text)s, %(lang)s) order by place
"""

UPCOMING = """
    select * from batchwork.upcoming
    where %(paths)s::text[] = '{}' or path = any(%(paths)s) or path ^@ any(%(below)s)
    limit %(limit)s offset %(offset)s
"""


@click.command()
@db_option
@click.argument("text", default="")
@click.option(
    "--lang", default="en", metavar="CODE", help="The descriptions' language, such as fr."
)
@json_option
def tree(db: str | None, text: str, lang: str, as_json: bool) -> None:
    """List the processes that you may run.

    TEXT searches their paths, descriptions and targets: bodies, tables, files and applications.
    """
    params = {"text": text, "lang": lang}
    with reading.open_reader(db) as connection:
        if as_json:
            click.echo(reading.json_text(connection, reading.json_array(MENU), params))
            return
        nodes = reading.fetch(connection, MENU, params)
    console = terminal()
    if not nodes:
        console.print(styled(f'No process matches "{text}".' if text else "No process to run."))
        return
    branches, rails = screens.branches({node.path: node.path.rpartition("/")[0] for node in nodes})

    def name(node: Any) -> Text:
        style = "dim" if not node.enabled else "bold" if node.kind in ("category", "group") else ""
        return Text.assemble((branches[node.path], "dim"), styled(node.name, style))

    def marks(node: Any) -> Text:
        applying = {
            ("scheduled", "cyan"): node.scheduled,
            ("disabled", "dim"): not node.enabled,
            ("unapproved", "yellow"): not node.approved,
        }
        return Text(" ").join(Text(*mark) for mark, applies in applying.items() if applies)

    def description(node: Any) -> str | None:
        return node.short_description if node.description == node.name else str(node.description)

    columns = [
        Column("PROCESS", name, shrinks=True),
        Column("KIND", lambda node: styled(node.kind, "dim")),
        Column("STATE", marks),
    ]
    note = Column("DESCRIPTION", description)
    console.print(table(console, nodes, columns, note, 2, lambda node: rails[node.path]))


@click.command()
@db_option
@click.option("--path", "paths", multiple=True, metavar="PATH", help="A process, and all below it.")
@reading.page_options
@json_option
def schedules(db: str | None, paths: tuple[str, ...], page: int, limit: int, as_json: bool) -> None:
    """List the jobs that are still to fire, soonest first."""
    params = {
        "paths": list(paths),
        "below": [path.rstrip("/") + "/" for path in paths],
        "limit": limit + (not as_json),
        "offset": (page - 1) * limit,
    }
    with reading.open_reader(db) as connection:
        if as_json:
            click.echo(reading.json_text(connection, reading.json_array(UPCOMING), params))
            return
        jobs, now = reading.fetch(connection, UPCOMING, params), reading.now(connection)
    console = terminal()
    if not jobs:
        console.print(Text("No job is scheduled." if page == 1 else f"No page {page}."))
        return

    def wait(job: Any) -> Text:
        if job.next_at >= now:
            return Text(cells.span(job.next_at - now))
        return Text(f"{cells.span(now - job.next_at)} late", "yellow")

    def repeat(job: Any) -> str:
        if job.repeat is None:
            return "once"
        return f"{job.repeat} ({', '.join(filter(None, [job.time_zone, job.calendar]))})"

    columns = [
        Column("JOB", lambda job: job.job_id, right=True),
        Column("PROCESS", lambda job: job.path, shrinks=True),
        Column("NEXT", lambda job: cells.moment(job.next_at, now), right=True),
        Column("IN", wait, right=True),
        Column("NAME", lambda job: job.name if job.name != job.path else None, spare=1),
        Column("OWNER", lambda job: styled(job.owner, "dim"), spare=2),
    ]
    note = reading.footnote(console, page, len(jobs) > limit, f"Times are {now:%Z}")
    console.print(
        reading.stacked([table(console, jobs[:limit], columns, Column("REPEAT", repeat)), note])
    )
