"""Numbers as people write them."""

import decimal
import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

from batchwork.files.read import words
from batchwork.files.read.columns import BadCellError, Column
from batchwork.files.read.grid import Format, Merged, Number
from batchwork.files.read.spelling import Spelling

EXACT = decimal.Context(prec=decimal.MAX_PREC, rounding=decimal.ROUND_HALF_UP)
LONGEST = 100
CURRENCY = re.compile(
    rf"(?<![\d.,A-Z])(?:{words.CURRENCY})(?![A-Z])|(?<![A-Z])(?:{words.CURRENCY})(?![A-Z]|[\s.,]*\d)"
)
TYPOGRAPHY = str.maketrans(
    "\u2212\u2013\u2014\u2019\u202f\u2009" + "".join(map(chr, range(0xFF08, 0xFF1A))),
    "---'  " + "".join(map(chr, range(0x28, 0x3A))),
)
SIGNED = re.compile(r"\((.*)\)|<(.*)>|(.*)CR|-(.*)|(.*)-|(?:\+(.*)|(.*)(?:DR|\+)|(.*))", re.S)
NEGATIVE_FORMS = 5
UNGROUPED = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:E[-+]?[0-9]{1,3})?")
GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+|(?:[ '][0-9]{3})+)(?:\.[0-9]*)?")
LAKHS = re.compile(r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]*)?")
SWAP_MARKS = str.maketrans(",.", ".,")
NOT_FINITE = re.compile(r"nan|[-+]?inf(inity)?", re.I)
# How a spreadsheet shows, and then saves, a number that is too long for its cell.
ABBREVIATED = re.compile(r"-?[0-9](?:[.,]([0-9]+))?E\+([0-9]{2})")


def read_number(cell: str, decimal_mark: str) -> str | None:
    """In plain digits. None if it makes no sense with that mark."""
    if len(cell) > LONGEST:
        return None
    text = CURRENCY.sub("", cell, count=1).strip()
    if not text.isascii():
        text = text.translate(TYPOGRAPHY)
    if text == "-":
        return "0"
    signed = SIGNED.fullmatch(text.upper())
    assert signed and signed.lastindex
    digits = signed[signed.lastindex].strip()
    if decimal_mark == ",":
        digits = digits.translate(SWAP_MARKS)
    if not UNGROUPED.fullmatch(digits):
        if not (GROUPED.fullmatch(digits) or (decimal_mark == "." and LAKHS.fullmatch(digits))):
            return None
        digits = re.sub("[, ']", "", digits)
    return f"{'-' * (signed.lastindex <= NEGATIVE_FORMS)}{Decimal(digits):f}"


def is_figure(cell: str) -> bool:
    """A dash is none, although it reads as zero."""
    if not any(map(str.isdigit, cell)):
        return False
    return read_number(cell, ".") is not None or read_number(cell, ",") is not None


def has_lost_digits(cell: str) -> bool:
    if type(cell) is Number:  # a spreadsheet keeps 15
        return len(cell.lstrip("-").partition(".")[0]) > 15
    found = ABBREVIATED.fullmatch(cell)
    return found is not None and int(found[2]) > max(10, len(found[1] or ""))


def without_noise(value: str, *, may_be_zero: bool) -> str:
    """110.37 for 110.36999999999534, which is what binary fractions leave of a subtraction."""
    if "." not in value or len(value.replace(".", "").lstrip("-0")) < 14:
        return value
    number = Decimal(value)
    if abs(number) < 10**13:
        number = Decimal(f"{number:.15g}")
    # A difference is a multiple of the last binary digit of its terms, and off by a few of those.
    grain = Decimal(4) / float(value).as_integer_ratio()[1]
    for places in 2, 4, 6:
        near = number.quantize(Decimal(1).scaleb(-places), context=EXACT)
        most = min(Decimal(2).scaleb(-places - 4), max(Decimal(1).scaleb(-places - 6), grain))
        if abs(number - near) < most and (near or may_be_zero):
            return f"{EXACT.normalize(near):f}"
    return f"{EXACT.normalize(number):f}"


def plain_number(column: Column, decimal_mark: str | None) -> str:
    """A pattern for the numbers that PostgreSQL reads just as their writer meant."""
    if decimal_mark == "," or column.scale == 0:
        return "-?[0-9]++"
    decimals = _decimals(column)
    if decimal_mark is None and (column.scale is None or column.scale >= 3):
        # 1.234 may be a thousand and more; 0.234 and 1234.567 may not.
        doubt = r"(?![0-9]{3}(?![0-9]))|(?<=[0-9]{4}\.)|(?<=(?<![0-9])0\.)"
        decimals = f"(?:{doubt}){decimals}"
    return rf"-?[0-9]++(?:\.{decimals})?+"


def _decimals(column: Column) -> str:
    return "[0-9]++" if column.scale is None else f"[0-9]{{1,{column.scale}}}+"


class Numbers(Spelling):
    """A file's numbers, which have one decimal mark and one currency."""

    noun, setting, conventions = "number", "decimal_mark", (".", ",")

    def __init__(
        self,
        form: Format,
        first_cells: Callable[[], Iterable[Iterable[str]]],
        *,
        is_ledger: bool,
        is_from_program: bool,
    ) -> None:
        super().__init__(form.decimal_mark, first_cells)
        self._rounds = form.round
        self._is_ledger = is_ledger
        self._is_from_program = is_from_program
        self._currencies: dict[str, str] = {}  # by column. A ledger has one in all

    def readings(self, cells: Iterable[str]) -> dict[str, tuple[str | None, str | None]]:
        return {cell: (read_number(cell, "."), read_number(cell, ",")) for cell in cells}

    def read(
        self, column: Column, lines: Sequence[int], cells: Sequence[str]
    ) -> tuple[Sequence[str], dict[int, str]]:
        """The plain values, and by index why some cells have none."""
        if (values := self._read_at_once(column, cells)) is not None:
            return values, {}
        is_plain = re.compile(plain_number(column, self.chosen)).fullmatch
        if not self.chosen:
            numbered = zip(reversed(cells), reversed(lines), strict=True)
            odd = {c: line for c, line in numbered if c and type(c) is str and not is_plain(c)}
            self.choose(odd, lambda doubts: self._has_three_decimals(column, cells, doubts))
            if self.chosen:
                return self.read(column, lines, cells)
        values, problems = list(cells), {}
        for index, cell in enumerate(cells):
            if cell and not (type(cell) is str and is_plain(cell)):
                try:
                    values[index] = self._read_cell(column, cell)
                except BadCellError as error:
                    values[index], problems[index] = "", str(error)
        return values, problems

    def _read_at_once(self, column: Column, cells: Sequence[str]) -> Sequence[str] | None:
        """If all are written in the usual way."""
        types, text = set(map(type, filter(None, cells))), "\n".join(cells) + "\n"
        if types == {Number}:  # the short ones have neither noise nor lost digits
            usual = f"(?![^\n]{{15}}){plain_number(column, '.')}"
        elif types <= {str} and self.chosen:
            mark, group = (r"\.", ",") if self.chosen == "." else (",", r"\.")
            decimals = f"(?:{mark}{_decimals(column)})?+" * (column.scale != 0)
            usual = f"-?(?:[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})++|[0-9]++){decimals}"
        elif types <= {str}:
            usual = plain_number(column, None)
        else:
            return None
        if text.count("\n") != len(cells) or not re.fullmatch(f"(?:(?:{usual})?+\n)*+", text):
            return None
        if types == {str} and self.chosen == ",":
            return text.replace(".", "").replace(",", ".").split("\n")[:-1]
        return text.replace(",", "").split("\n")[:-1] if "," in text else cells

    def _has_three_decimals(
        self, column: Column, cells: Sequence[str], doubts: list[str]
    ) -> str | None:
        """A point, if 1.234 is as a program writes rates and weights to plain CSV: between commas, for
        a column that keeps three decimals, and beside no whole number. Money is not written so."""
        is_rate = column.scale is None or column.scale >= 3
        if not (self._is_from_program and is_rate) or any("," in cell for cell in doubts):
            return None
        return None if any(cell.lstrip("-0").isdigit() for cell in cells) else "."

    def _read_cell(self, column: Column, cell: str) -> str:
        is_money = column.is_amount and (
            self._is_ledger or (column.kind == "number" and column.scale != 0)
        )
        if type(cell) is Merged:
            if is_money:
                return ""  # it counts once, in its first row
            if not self._is_ledger:
                raise BadCellError("is merged with the cell above, so it may count once or twice")
            cell = Number(cell)
        if column.kind == "float" and (NOT_FINITE.fullmatch(cell) or type(cell) is Number):
            return cell
        if column.kind == "number" and not self._rounds and has_lost_digits(cell):
            raise BadCellError("has lost digits in a spreadsheet: store it as text, or set round")
        value = cell if type(cell) is Number else self._respell(column, cell)
        if value is None or not (is_money or is_figure(cell)):
            raise self.unreadable()
        too_fine = column.scale is not None and len(value.partition(".")[2]) > column.scale
        if too_fine or type(cell) is Number:
            value = without_noise(value, may_be_zero=self._is_ledger or column.scale is not None)
        if not too_fine:
            return value
        rounded = Decimal(value).quantize(Decimal(1).scaleb(-(column.scale or 0)), context=EXACT)
        if rounded != Decimal(value) and not self._rounds:
            raise BadCellError(
                f"has more than the {column.scale} decimals that the table keeps: mend it, or set round"
            )
        return f"{rounded:f}"

    def _respell(self, column: Column, cell: str) -> str | None:
        value = read_number(cell, self.chosen or ".")
        if value is not None and (found := CURRENCY.search(cell)):
            self.check_currency(column, words.CURRENCY_SIGNS.get(found[0], found[0]))
        return value

    def check_currency(self, column: Column, currency: str) -> None:
        first = self._currencies.setdefault("" if self._is_ledger else column.label, currency)
        if currency != first:
            raise BadCellError(f"is not in {first}, as earlier amounts are")
