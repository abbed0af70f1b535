"""What python-calamine does not tell of a worksheet: its size before it is loaded, its number formats, and
formulas that were never calculated. They are read from the workbook's XML."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name

from batchwork.files.read import words
from batchwork.files.read.grid import BadFileError

PIECE_SIZE = 4 * 1024 * 1024
FILLED = re.compile(rb"""\sr=["']([A-Z]+)[0-9]+["'][^>]*+(?<!/)>""")
REFERENCE = re.compile(rb"""\sr=["']([A-Z]+[0-9]+)""")
LAST_FILLED = re.compile(rb""".*\sr=["'][A-Z]+([0-9]+)["'][^>]*+(?<!/)>""", re.S)
FORMULA = re.compile(
    rb"<(?:\w+:)?c(\s[^>]*+|)(?<!/)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*+<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*+))?"
)
IS_TEXT = re.compile(rb"""\st=["'](?:str|inlineStr)""")
CODE_FORMAT = re.compile(r"0+(?:\.0+)?")
BUILT_IN_FORMATS = {"2": "0.00"}


def _attribute(element: ElementTree.Element, name: str) -> str:
    """In whichever namespace: strict workbooks have their own."""
    return next((v for key, v in element.items() if key.rpartition("}")[2] == name), "")


class Parts:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        top = self._links("", "")
        book = next(
            (part for kind, part in top.values() if kind == "officeDocument"), "xl/workbook.xml"
        )
        self._book = self._tree(book)
        self._parts = self._links(*posixpath.split(book))

    def count_cells(self, sheet: str) -> int:
        """From A1 to the furthest row and column, all of which are held in memory."""
        height = width = 0
        for piece in self._pieces(sheet):
            for column in set(FILLED.findall(piece)):
                width = max(width, xl_cell_to_rowcol(f"{column.decode()}1")[1] + 1)
            if last := LAST_FILLED.match(piece):
                height = max(height, int(last[1]))
        return height * width

    def uncalculated(self, sheet: str) -> Iterator[tuple[int, int]]:
        """Lines and column indexes. A program that cannot calculate saves 0, and asks for a calculation."""
        settings = self._book.find("{*}calcPr")
        is_stale = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
        for piece in self._pieces(sheet):
            for attributes, value in (
                FORMULA.findall(piece) if re.search(rb"[<:]f[\s>/]", piece) else []
            ):
                if (is_stale and value == b"0") or not (value or IS_TEXT.search(attributes)):
                    if not (found := REFERENCE.search(attributes)):
                        raise BadFileError(
                            "a formula has no saved result: open the workbook and save it"
                        )
                    row, column = xl_cell_to_rowcol(found[1].decode())
                    yield row + 1, column

    def code_formats(self, sheet: str, index: int) -> dict[int, str]:
        """By line, the formats in a column that only add zeros, such as 0000."""
        styles = {
            style: code for style, code in self._styles.items() if CODE_FORMAT.fullmatch(code)
        }
        return self._formats(sheet, index, styles)

    def amount_formats(self, sheet: str, index: int) -> dict[int, str]:
        """By line, the text in those that say debit or credit, or one of several currencies."""
        texts = {
            style: re.sub(r'\[\$([^]-]*)[^]]*]|\[[^]]*]|[_*].|["\\]', r"\1", code)
            for style, code in self._styles.items()
        }
        is_mixed = len(set(map(words.currency_in, texts.values())) - {None}) > 1
        telling = {
            style: text
            for style, text in texts.items()
            if (is_mixed and words.currency_in(text)) or re.search("(?i)cr|haben", text)
        }
        return self._formats(sheet, index, telling)

    def _formats(self, sheet: str, index: int, styles: dict[int, str]) -> dict[int, str]:
        cell = rb"""<(?:\w+:)?c(?=[^>]*\sr=["']%b([0-9]+))[^>]*\ss=["']([0-9]+)"""
        styled = re.compile(cell % xl_col_to_name(index).encode())
        return {
            int(line): styles[int(style)]
            for piece in (self._pieces(sheet) if styles else [])
            for line, style in styled.findall(piece)
            if int(style) in styles
        }

    @cached_property
    def _styles(self) -> dict[int, str]:
        part = next((part for kind, part in self._parts.values() if kind == "styles"), "")
        if part.lower() not in self._names:
            return {}
        styles = self._tree(part)
        formats = BUILT_IN_FORMATS | {
            each.get("numFmtId", ""): each.get("formatCode", "")
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        used = (
            formats.get(xf.get("numFmtId", ""), "") for xf in styles.iterfind("{*}cellXfs/{*}xf")
        )
        return dict(enumerate(used))

    def _tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._names[part.lower()]))

    def _links(self, folder: str, name: str) -> dict[str, tuple[str, str]]:
        """The kind and the name of each part that this one refers to, by id."""
        return {
            link.get("Id", ""): (
                link.get("Type", "").rpartition("/")[2],
                posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/"),
            )
            for link in self._tree(posixpath.join(folder, "_rels", f"{name}.rels"))
        }

    def _pieces(self, sheet: str) -> Iterator[bytes]:
        """A sheet's XML, cut between rows."""
        entry = next(
            each for each in self._book.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet
        )
        with self._archive.open(
            self._names[self._parts[_attribute(entry, "id")][1].lower()]
        ) as stream:
            rest = b""
            while data := stream.read(PIECE_SIZE):
                whole, end, rest = (rest + data).rpartition(b"row>")
                yield whole + end
