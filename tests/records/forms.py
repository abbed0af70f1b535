"""One piece of SQL about record `item.id`, as each form of body."""

import batchwork

IMPORT = ("--import", "records.forms")
FORMS = ["sql", "chunked sql", "handler", "chunked handler", "test", "chunked test"]


def define(db, form, statement, items, **columns):
    """Defines `form` as a process that calls a function with `statement`, and marks the record."""
    name = form.replace(" ", "_")
    db.execute(f"""
        create function {name}(given bigint) returns void language plpgsql as $body$
        declare item record;
        begin
            select given as id into item;
            insert into marks values (item.id, '{form}');
            {statement};
        end
        $body$
    """)
    if "handler" in form:
        columns |= {"kind": "python", "body": form}
    elif "chunked" in form:
        columns |= {"body": f"select {name}(id) from unnest(items)", "options": {"chunked": True}}
    else:
        columns |= {"body": f"select {name}(item.id)"}
    db.define(form, items=items, **{"transaction_mode": "continue"} | columns)


def start(db, form):
    call = "test_run" if "test" in form else "submit"
    return db.value(f"select batchwork.{call}(%s)", form)


@batchwork.handler("handler")
def handler(ctx):
    ctx.db.execute("select handler(%s)", [ctx.item["id"]])


@batchwork.handler("chunked handler", chunked=True)
def chunked_handler(ctx):
    ids = [item["id"] for item in ctx.items]
    ctx.db.execute("select chunked_handler(id) from unnest(%s::bigint[]) id", [ids])
