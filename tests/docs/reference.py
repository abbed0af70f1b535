"""Writes docs/reference.md from the catalog's comments: `make reference`."""

import psycopg

from batchwork.install import install
from support.docs import ROOT
from support.server import throwaway_server

PAGE = ROOT / "docs/reference.md"
INTRODUCTION = """# SQL reference

Everything in schema `batchwork`. This page is generated from the catalog's comments by
`make reference`; in psql, `\\d+ batchwork.*` and `\\df+ batchwork.*` show the same.
"""

RELATIONS = """
select oid, relname, obj_description(oid, 'pg_class') from pg_class
where relnamespace = 'batchwork'::regnamespace and relkind = %s order by relname collate "C"
"""
COLUMNS = """
select attname, replace(format_type(atttypid, atttypmod), 'timestamp with time zone', 'timestamptz'),
    regexp_replace(pg_get_expr(adbin, adrelid), '::[\\w\\[\\]]+', ''), col_description(attrelid, attnum)
from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
where attrelid = %s and attnum > 0 and not attisdropped order by attnum
"""
FUNCTIONS = """
select proname, replace(regexp_replace(lower(
        format('%s(%s) returns %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))),
        '::[\\w\\[\\]]+', '', 'g'), 'timestamp with time zone', 'timestamptz'),
    obj_description(oid, 'pg_proc')
from pg_proc where pronamespace = 'batchwork'::regnamespace order by proname collate "C", pronargs
"""


def _escaped(text):
    return (text or "").replace("|", "\\|").replace("<", "\\<")


def _table_row(*cells):
    return f"| {' | '.join(map(_escaped, cells))} |"


def render(db):
    lines = [INTRODUCTION, "## Functions\n", "| Function | Does |", "|---|---|"]
    for name, signature, comment in db.execute(FUNCTIONS).fetchall():
        assert comment, f"function {name} has no comment"
        lines.append(_table_row(f"`{signature}`", comment))
    for title, kind in ("Tables", "r"), ("Views", "v"):
        lines.append(f"\n## {title}")
        for oid, relation, comment in db.execute(RELATIONS, [kind]).fetchall():
            assert comment, f"{relation} has no comment"
            lines += [f"\n### {relation}\n", f"{_escaped(comment)}\n"]
            columns = db.execute(COLUMNS, [oid]).fetchall()
            if kind == "v":
                lines.append("Columns: " + ", ".join(f"`{name}`" for name, *_ in columns) + ".")
                notes = [f"- `{name}`: {_escaped(note)}" for name, *_, note in columns if note]
                lines += ["", *notes] if notes else []
                continue
            lines += ["| Column | Type | Default | Meaning |", "|---|---|---|---|"]
            for name, type_name, default, note in columns:
                lines.append(_table_row(f"`{name}`", type_name, default and f"`{default}`", note))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    with throwaway_server() as server:
        install(server.url)
        with psycopg.connect(server.url) as connection:
            PAGE.write_text(render(connection))
