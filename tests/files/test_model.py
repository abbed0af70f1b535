"""Random sequences of files, beside a small model of the four methods."""

import random
from collections import Counter
from decimal import Decimal

import pytest

from support.files import month, workbook

SPELLINGS = [
    lambda amount: f"{amount}",
    lambda amount: f"{amount:,}",
    lambda amount: f"({-amount:,})" if amount < 0 else f" {amount} ",
    lambda amount: f"{-amount} CR" if amount < 0 else f"{amount}",
    lambda amount: f"{amount:,}".translate(str.maketrans(",.", ".,")),
]


class Model:
    """Both maps go from (location, category, period, account) to an amount."""

    def __init__(self):
        self.staged, self.target = Counter(), Counter()

    def load(self, location, category, periods, method, rows):
        def inside(cell):
            return cell[:2] == (location, category) and cell[2] in periods

        def clear(cells):
            for cell in list(filter(inside, cells)):
                del cells[cell]

        file = Counter()
        for account, *amounts in rows:
            for period, amount in zip(periods, amounts, strict=True):
                if amount is not None:
                    file[location, category, period, account] += amount
        if method[0] == "R":
            clear(self.staged)
        self.staged.update(file)
        if method[1] == "R":
            clear(self.target)
            file = {cell: amount for cell, amount in self.staged.items() if inside(cell)}
        self.target.update(file)


def random_rows(chance, periods):
    def amount():
        return chance.choice(
            [None, Decimal("0.00"), *[Decimal(chance.randint(-(10**7), 10**7)).scaleb(-2)] * 4]
        )

    rows = [
        [chance.choice(["0010", "10", "A b"]), *(amount() for _ in periods)]
        for _ in range(chance.randint(1, 5))
    ]
    rows[0][1] = rows[0][1] or Decimal("1.01")
    return rows


def as_file(chance, periods, rows):
    labels = [f"{period:%b-%Y}" for period in periods]
    form = chance.choice(["wide", "bare", "long"])
    if form == "long":
        pairs = ((row[0], *cell) for row in rows for cell in zip(labels, row[1:], strict=True))
        table = [["account", "period", "amount"], *pairs]
    else:
        table = [["account", *labels], *rows] if form == "wide" else rows
    if form != "bare" and chance.random() < 0.2:
        return workbook(*table)
    spell, delimiter = chance.choice(SPELLINGS), chance.choice(";\t|")
    return "\n".join(
        delimiter.join(spell(cell) if isinstance(cell, Decimal) else cell or "" for cell in row)
        for row in table
    )


@pytest.mark.parametrize("seed", range(6))
def test_staged_data_and_target_match_the_model(site, seed):
    chance, model = random.Random(seed), Model()
    for batch in range(3):
        files = {}
        for number in range(10):
            view = chance.choice(["Texas", "Ohio"]), chance.choice(["Actual", "Actual", "Budget"])
            first = chance.randint(1, 3)
            periods = [month(n) for n in range(first, chance.randint(first, 4) + 1)]
            method, rows = chance.choice(["RR", "AR", "RA", "AA"]), random_rows(chance, periods)
            segments = [
                f"{batch}{number}",
                *view,
                f"{periods[0]:%b-%y}",
                f"{periods[-1]:%Y-%m}",
                method,
            ]
            files["_".join(segments) + ".txt"] = as_file(chance, periods, rows)
            model.load(*view, periods, method, rows)
        run = site.load(files, execution_mode=chance.choice(["serial", "parallel"]))
        assert run.result == "success", run.message
        for expected, account, table in [
            (model.staged, "dimensions ->> 'account' as account", "batchwork.staged_data"),
            (model.target, "account", "ledger"),
        ]:
            found = site.db.rows(
                f"select location, category, period, {account}, amount from {table}"
            )
            assert sorted(found) == sorted((*cell, amount) for cell, amount in expected.items())
