"""The source's layers: what may use what."""

import ast
import re
from collections import defaultdict

from support.docs import ROOT

SQL = sorted(ROOT.glob("sql/*/*.sql"))
PACKAGE = ROOT / "runner/batchwork"
ENGINE = ROOT / "sql/30_engine"
ENGINE_TABLES = "steps|attempts|claims|results|held_locks|lock_wakeups|batches|chunks|rejects"

COMMENT_OR_LITERAL = re.compile(r"--[^\n]*|\be'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'", re.DOTALL)
# A name that ends in "_" is the start of one that is put together at run time.
NAME = r"\bbatchwork(?:_private)?\.\w*[a-z0-9]\b"
DEFINITION = rf"\bcreate\s+(?:or\s+replace\s+)?(?:function|procedure|view|type|domain)\s+({NAME})"
WRITE = (
    r"\b(?:insert\s+into|merge\s+into|update|delete\s+from|truncate(?:\s+table)?)\s+(?:only\s+)?"
    rf"batchwork_private\.(?:{ENGINE_TABLES})\b"
)
STORED = """
    select relnamespace::regnamespace || '.' || relname from pg_class where relkind not in ('v', 'c')
"""


def code_of(file):
    """Without comments. Literals stay, as they may be dynamic SQL, but not the public names in them:
    those are settings, or advice to users."""

    def reduced(found):
        return "" if found[0].startswith("--") else found[0].replace("batchwork.", "")

    return COMMENT_OR_LITERAL.sub(reduced, file.read_text().lower())


def matches(pattern, file, text):
    for found in re.finditer(pattern, text):
        line = text.count("\n", 0, found.start()) + 1
        yield f"{file.relative_to(ROOT)}:{line}", " ".join(found[0].split())


def test_a_folder_of_sql_uses_only_itself_and_earlier_folders(db):
    stored = set(db.column(STORED))
    homes = {}
    for file in SQL:
        for name in re.findall(DEFINITION, code_of(file)):
            homes.setdefault(name, file.parent.name)
    offenders = [
        f"{place} uses {name}, defined in {homes.get(name, 'no folder')}"
        for file in SQL
        for place, name in matches(NAME, file, code_of(file))
        if name not in stored and (name not in homes or homes[name] > file.parent.name)
    ]
    assert not offenders, "\n".join(offenders)


def test_only_the_engine_writes_its_tables():
    texts = {file: code_of(file) for file in SQL}
    texts |= {file: file.read_text().lower() for file in PACKAGE.rglob("*.py")}
    writes = [(file, *write) for file in texts for write in matches(WRITE, file, texts[file])]
    assert any(file.parent == ENGINE for file, *_ in writes)
    offenders = [f"{place}: {write}" for file, place, write in writes if file.parent != ENGINE]
    assert not offenders, "\n".join(offenders)


def imported_names(file):
    """Each as a line number and a dotted name, wherever in the file the import stands."""
    folders = file.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folders[: len(folders) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield node.lineno, ".".join(filter(None, [*base, node.module, alias.name]))


def import_graph():
    """For each subpackage or top-level module: those that it imports, and where it first does."""
    units = {file: file.relative_to(PACKAGE).parts[0] for file in sorted(PACKAGE.rglob("*.py"))}
    units = {file: unit.removesuffix(".py") for file, unit in units.items()}
    graph = defaultdict(dict)
    for file, unit in units.items():
        for line, name in imported_names(file):
            top, child, *_ = *name.split("."), None
            target = child if child in units.values() else "__init__"
            if top == "batchwork" and child != "__version__" and target != unit:
                graph[unit].setdefault(target, f"{file.relative_to(ROOT)}:{line}")
    return dict(graph)


def reachable(graph, start):
    seen, waiting = set(), [start]
    while waiting:
        new = graph.get(waiting.pop(), {}).keys() - seen
        seen |= new
        waiting += new
    return seen


def test_the_python_packages_have_no_import_cycles():
    graph = import_graph()
    assert "database" in graph["cli"]
    offenders = [
        f"{place}: {unit} imports {target}, which leads back to it"
        for unit, targets in graph.items()
        for target, place in targets.items()
        if unit in reachable(graph, target)
    ]
    assert not offenders, "\n".join(offenders)
