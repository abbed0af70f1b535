"""Renders a report and keeps it with the run. A process's own reports come here too."""

import codecs
import io

from batchwork.errors import BatchworkError
from batchwork.files.write.page import write_html
from batchwork.files.write.query import Query
from batchwork.files.write.text import write_csv
from batchwork.resources import Resources
from batchwork.task import Task

MOST_MEGABYTES = 50


def available(resources: Resources) -> bool:
    return True


def execute(task: Task) -> None:
    report = task.db.execute("select batchwork_private.describe_report()").fetchall()[0][0]
    query = Query(task, report["query"])
    file = io.BytesIO()

    def write(data: bytes) -> None:
        file.write(data)
        if file.tell() > MOST_MEGABYTES * 2**20:
            raise BatchworkError(f"a report is at most {MOST_MEGABYTES} MB: use an export")

    if report["format"] == "xlsx":
        from batchwork.files.write.workbook import write_xlsx

        write_xlsx(query, file, report["name"])
        write(b"")  # its size is known only now
    elif report["format"] == "html":
        write_html(query, write, report["name"], report["facts"], report["params"])
    else:
        write_csv(query, write)
    content = file.getvalue()
    if report["format"] == "csv" and not content.isascii():
        content = codecs.BOM_UTF8 + content  # without it, Excel garbles accents
    task.db.execute("select batchwork_private.keep_report(%s, %b)", [report["format"], content])
    task.progress(done=query.count, total=query.count)
