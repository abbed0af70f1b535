"""A database, a --files folder and a runner that serves both."""

import datetime
import io
import itertools
import os
import time
import zipfile
from dataclasses import dataclass
from decimal import Decimal

import xlsxwriter

INBOX = "inbox/batches/openbatchml"
JANUARY = "a_Texas_Actual_Jan-2004_Jan-2004_RR.txt"
LEDGER = """
    create table ledger (location text, category text, period date, account text, amount numeric);
    insert into batchwork.target_applications (name, target_table) values ('fin', 'ledger')
"""


ABOVE = object()


@dataclass
class Formula:
    text: str
    result: object = 0


def rewritten(book, change):
    """A workbook whose parts have gone through `change(name, text)`, which returns both."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(stream, "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name).decode()))
    return stream.getvalue()


def workbook(*rows, **sheets):
    """An xlsx file. A cell is a value, or a pair of a value and its number format. A formula is a Formula,
    and ABOVE is merged with the cell above."""
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, content in (sheets or {"Sheet1": rows}).items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(content):
                for place, cell in enumerate(row):
                    rows_below = (content[n] for n in range(line + 1, len(content)))
                    below = (ABOVE in other[place : place + 1] for other in rows_below)
                    if cell is ABOVE:
                        continue
                    if height := len(list(itertools.takewhile(bool, below))):
                        sheet.merge_range(line, place, line + height, place, None)
                    if isinstance(cell, Formula):
                        sheet.write_formula(line, place, cell.text, None, cell.result)
                    elif isinstance(cell, tuple):
                        sheet.write(line, place, cell[0], book.add_format({"num_format": cell[1]}))
                    else:
                        sheet.write(line, place, cell)
    return stream.getvalue()


def month(number):
    return datetime.date(2004, number, 1)


def cells(**accounts):
    """What `Site.ledger` gives for amounts of January, February and so on."""
    return {
        (account, month(number)): Decimal(str(amount))
        for account, amounts in accounts.items()
        for number, amount in enumerate(amounts, 1)
        if amount is not None
    }


class Site:
    def __init__(self, db):
        self.db = db
        self.root = db.folder / "files"
        self.inbox = self.root / INBOX
        self.inbox.mkdir(parents=True)
        self._processes = 0
        db.execute(LEDGER)

    def start_runner(self, *args):
        return self.db.start_runner("--files", self.root, "--workers", 1, *args)

    def put(self, name, content, folder=INBOX):
        """Writes a file that has already settled."""
        path = self.root / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (time.time() - 60,) * 2)
        return path

    def define(self, kind, options, **columns):
        self._processes += 1
        return self.db.define(f"p{self._processes}", kind=kind, options=options, **columns).path

    def open_batch(self, timeout=None, **options):
        options = {"target_application": "fin", "auto_create_rule": True} | options
        return self.define("open_batch", options, timeout=timeout)

    def importer(self, transaction_mode="break", max_rejects=None, timeout=None, **options):
        return self.define(
            "import",
            {"file": "in/*", "table": "t"} | options,
            transaction_mode=transaction_mode,
            max_rejects=max_rejects,
            timeout=timeout,
        )

    def run(self, path, **params):
        return self.db.wait_for_end(self.db.submit(path, **params))

    def load(self, files, **options):
        """Puts files in the inbox, and runs an open batch."""
        for name, content in files.items():
            self.put(name, content)
        return self.run(self.open_batch(**options))

    def take_in(self, content, name="a.csv", **options):
        """Puts a file in the folder `in`, and runs an import."""
        self.put(name, content, "in")
        return self.run(self.importer(**options))

    def ledger(self, location="Texas"):
        rows = self.db.rows(
            "select account, period, amount from ledger where location = %s", location
        )
        amounts = {(account, period): amount for account, period, amount in rows}
        assert len(amounts) == len(rows), "a cell has two rows"
        return amounts

    def staged(self, location="Texas"):
        query = "select dimensions ->> 'account', period, amount from batchwork.staged_data where location = %s"
        return {
            (account, period): amount for account, period, amount in self.db.rows(query, location)
        }

    def outcomes(self, run):
        query = "select name, outcome from batchwork.loaded_files where run_id = %s"
        return dict(self.db.rows(query, run.run_id))

    def rejects(self, run):
        query = (
            "select position, message from batchwork.rejected_records where run_id = %s order by 1"
        )
        return self.db.rows(query, run.run_id)

    def skipped(self, run):
        query = "select line, reason from batchwork.skipped_rows where run_id = %s order by line"
        return dict(self.db.rows(query, run.run_id))

    def january(self, content, **options):
        """Runs an open batch of one file for Texas in January."""
        return self.load({JANUARY: content}, **options)

    def listing(self, folder=INBOX):
        """The files below a folder, with BATCH in place of a batch id."""
        batches = self.db.column("select batch_id from batchwork.loaded_files")
        top = self.root / folder
        return sorted(
            "/".join("BATCH" if part in batches else part for part in path.relative_to(top).parts)
            for path in top.rglob("*")
            if not path.is_dir()
        )
