"""Random ledgers in random layouts load to exactly their figures, or are refused with a line and a setting."""

import csv
import io
import random
import re
from decimal import Decimal

import pytest

from support.files import ABOVE, JANUARY, workbook

SETTINGS = "columns|header_line|footer_lines|skip_rows|fixed_width|total_rows|decimal_mark"
TOTALS = ["Total {}", "{} total", "Subtotal", "Summe {}", "Sous-total", "Suma {}", ""]
NAMES = ["Bank", "Till, front", "Rent", "Wages & tax", "Müller", "Consumer loans"]
AMOUNTS = {
    "Amount": lambda amount: [amount],
    "Balance": lambda amount: [amount],
    "Debit,Credit": lambda amount: [amount, None] if amount >= 0 else [None, -amount],
    "Soll,Haben": lambda amount: [max(amount, Decimal(0)), max(-amount, Decimal(0))],
    "Amount,S/H": lambda amount: [abs(amount), "SH"[amount < 0]],
    "Amount,Dr/Cr": lambda amount: [abs(amount), ["Dr", "Cr"][amount < 0]],
}
SPELLINGS = [
    "{:.2f}".format,
    "{:,.2f}".format,
    lambda amount: f"(${-amount:,.2f})" if amount < 0 else f"${amount:,.2f}",
    lambda amount: f"{amount:,.2f}".translate(str.maketrans(",.", ".,")),
    lambda amount: f"{amount:.2f} EUR".replace(".", ","),
]
# Each may be refused. None may load other figures.
TWISTS = ["wrong total", "unnamed signs", "footer", "no widths", "second amount", "codes on top"]


class Sample:
    def __init__(self, chance):
        self.chance, self.figures, self.options = chance, {}, {}
        self.form = chance.choice(["csv", "csv", "xlsx", "fixed"])
        self.twist = chance.choice([None] * 8 + TWISTS)
        self.headers = chance.choice(list(AMOUNTS))
        self.has_names, self.total = chance.random() < 0.5, chance.choice([None, *TOTALS])
        self.rows = [["Acme Ltd"], ["Trial balance"], []][: chance.choice([0, 1, 3])]
        self._add_header()
        sums = [
            self._add_section(centre)
            for centre in ["North", "South", "East"][: chance.randint(1, 3)]
        ]
        if chance.random() < 0.5 or self.twist == "wrong total":
            self._add_total(
                "Grand total", sum(sums) + (self.twist == "wrong total") * Decimal("0.07")
            )
        if self.twist == "footer" or chance.random() < 0.2:
            self.rows.append(["Run 31/01/04"])
            self.options |= {} if self.twist == "footer" else {"footer_lines": 1}
        if self.twist == "second amount":
            self.rows = [[*row, Decimal(7)] if len(row) > 1 else row for row in self.rows]
            self.rows[self.header_at][-1] = "Prior"

    def _add_header(self):
        headers = self.headers.split(",")
        if self.twist == "unnamed signs" and "/" in self.headers:
            headers[1] = "Kz"
        header = ["Centre", "Account", *["Name"] * self.has_names, *headers]
        if self.twist == "codes on top":
            self.rows.append([str(number) for number in range(len(header))])
        self.header_at = len(self.rows)
        self.rows.append(header)

    def _add_section(self, centre):
        chance, total = self.chance, Decimal(0)
        is_merged = self.form == "xlsx" and chance.random() < 0.5
        if chance.random() < 0.3:
            self.rows.append([centre])
        for place, account in enumerate(chance.sample(range(10, 9999), chance.randint(1, 6))):
            amount = Decimal(chance.randint(-(10**8), 10**8) // 10 ** chance.randint(0, 6)).scaleb(
                -2
            )
            self.figures[centre, f"{account:04}"] = amount
            total += amount
            labels = [ABOVE if place and is_merged else centre, f"{account:04}"]
            self.rows.append(
                [*labels, *[chance.choice(NAMES)] * self.has_names, *AMOUNTS[self.headers](amount)]
            )
        if self.total is not None:
            self._add_total(self.total.format(centre), total)
        return total

    def _add_total(self, label, amount):
        labels = [None] * (2 + self.has_names)
        labels[self.chance.randrange(len(labels))] = label
        self.rows.append([*labels, *AMOUNTS[self.headers](amount)])

    def content(self):
        if self.form == "xlsx":
            return workbook(*self.rows)
        spell = self.chance.choice(SPELLINGS)
        rows = [
            [spell(cell) if isinstance(cell, Decimal) else cell or "" for cell in row]
            for row in self.rows
        ]
        if self.form == "fixed":
            if self.twist != "no widths":
                self.options["fixed_width"] = [18] * max(map(len, rows))
            return "\n".join(
                "".join(f"{c:>18}" if n > 2 else f"{c:18}" for n, c in enumerate(row))
                for row in rows
            )
        stream = io.StringIO()
        csv.writer(stream, delimiter=self.chance.choice(",;\t|")).writerows(rows)
        return stream.getvalue()


@pytest.mark.parametrize("seed", range(4))
def test_each_loads_exactly_or_is_refused(site, seed):
    site.db.execute("alter table ledger add centre text")
    chance = random.Random(seed)
    for _ in range(40):
        sample = Sample(chance)
        content = sample.content()
        site.db.execute("delete from ledger")
        run = site.load({JANUARY: content}, **sample.options)
        told = f"{sample.twist}, {sample.options}: {run.message}\n{sample.rows if sample.form == 'xlsx' else content}"
        loaded = {
            (c, a): amount
            for c, a, amount in site.db.rows("select centre, account, amount from ledger")
        }
        if run.result == "error" and sample.twist:
            assert re.search(rf"line \d+: .*({SETTINGS})", run.message), told
            assert loaded == {}
        else:
            assert (run.result, loaded) == ("success", sample.figures), told
            assert sample.twist != "wrong total", told
