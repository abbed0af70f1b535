"""Building trees of processes."""

from support.billing import note


def build(db, *paths):
    """`a/` is a group and `a:` a category. Any other path is a step that notes its last name."""
    for path in paths:
        if kind := {"/": "group", ":": "category"}.get(path[-1]):
            db.define(path[:-1], kind=kind)
        else:
            db.define(path, note(f"'{path.rpartition('/')[2]}'"))


def add_report(db, path, name="totals"):
    db.insert("reports", name=name, query="select 1 as total")
    db.insert("process_reports", path=path, report=name, attach=True)


def menu(db):
    return db.column("select path from batchwork.menu")


def call(db, function, *args):
    return db.value(f"select batchwork.{function}({', '.join(['%s'] * len(args))})", *args)


def role_with(db, privilege, *paths):
    session = db.new_role(privilege)
    for path in paths:
        call(db, "permit", session.role, path, privilege)
    return session


def delete(db, *paths):
    db.execute("delete from batchwork.processes where path = any(%s)", list(paths))


def change(db, path, assignments):
    db.execute(f"update batchwork.processes set {assignments} where path = %s", path)


def definitions(db):
    return db.rows("""
        select to_jsonb(p), (
            select jsonb_agg(own order by name) from batchwork.process_parameters own
            where path = p.path) as parameters, (
            select jsonb_agg(own order by report) from batchwork.process_reports own
            where path = p.path)
        from batchwork.processes p order by path
    """)
