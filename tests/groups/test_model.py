"""Random trees against a reference model."""

import random
from dataclasses import dataclass, field
from itertools import pairwise

from support.billing import note
from support.tree import call

RESULTS = ["success", "warning", "error"]
ENDINGS = {"success": "null", "warning": "raise warning 'hm'", "error": "raise exception 'no'"}


@dataclass
class Node:
    path: str
    columns: dict
    outcome: str | None = None
    children: list = field(default_factory=list)

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()


def grow(rng, path, depth, library):
    """What a call runs is a tree of its own, which goes into `library`."""
    columns = {"enabled": rng.random() > 0.07, "position": rng.randrange(4)}
    columns["only_if"] = rng.choice([None] * 10 + ["true", "false"])
    if depth == 0 or (depth < 3 and rng.random() < 0.3):
        columns |= {
            "kind": "group",
            "parallel": rng.random() < 0.3,
            "continue_on_error": rng.random() < 0.6,
            "continue_on_warning": rng.random() < 0.7,
            "result_on_error": rng.choice(RESULTS),
            "result_on_warning": rng.choice(RESULTS),
            "lock_name": path if rng.random() < 0.1 else None,
        }
        children = [grow(rng, f"{path}/{n}", depth + 1, library) for n in range(rng.randrange(6))]
        children.sort(key=lambda child: child.columns["position"])
        return Node(path, columns, children=children)
    if rng.random() < 0.1:
        library.append(callee := grow(rng, path.replace("/", "-") + "c", depth, library))
        return Node(path, columns | {"kind": "call", "body": callee.path}, children=[callee])
    outcome = rng.choices(RESULTS, [6, 2, 2])[0]
    body = f"begin {note(repr(path))}; {ENDINGS[outcome]}; end"
    return Node(path, columns | {"body": body}, outcome)


def save(db, node):
    db.define(node.path, **node.columns)
    if node.columns.get("kind") == "group":
        for child in sorted(node.children, key=lambda child: child.path):
            save(db, child)


def model(node, results):
    """Fills in the result of every step that runs."""
    settings = node.columns
    if not settings["enabled"] or settings["only_if"] == "false":
        return None
    counted = [node.outcome or "success"]
    for child in node.children:
        result = model(child, results)
        if result in ("warning", "error"):
            counted.append(settings.get(f"result_on_{result}", result))
            if not settings.get("parallel") and not settings.get(f"continue_on_{result}"):
                break
    results[node.path] = max(counted, key=RESULTS.index)
    return results[node.path]


def check_order(node, written):
    """Returns when the node's steps wrote. In a serial group, each child is after the last."""
    spans = [span for child in node.children if (span := check_order(child, written))]
    if not node.columns.get("parallel"):
        assert all(max(a) < min(b) for a, b in pairwise(spans)), node.path
    return written.get(node.path, []) + [moment for span in spans for moment in span]


def test_steps_order_and_results_match_the_model_in_real_and_test_runs(marked):
    db, rng, library = marked, random.Random(4), []
    trees = [grow(rng, f"t{number}", 0, library) for number in range(50)]
    with db.connection.transaction():
        for tree in library + trees:
            save(db, tree)
    runs = [(db.submit(tree.path), call(db, "test_run", tree.path)) for tree in trees]
    db.drain("--workers", 3)

    written = dict(db.rows("select note, array_agg(seq) from marks group by note"))
    seen = set()
    for tree, run_ids in zip(trees, runs, strict=True):
        model(tree, results := {})
        expected = [
            (node.path, "finished" if node.path in results else "skipped", results.get(node.path))
            for node in tree.walk()
        ]
        for run_id in run_ids:
            steps = db.steps(run_id).values()
            actual = [(step.path, step.status, step.result) for step in steps]
            # A run that is skipped at once never lists its steps.
            assert actual == expected[: None if tree.columns["enabled"] else 1]
        for node in tree.walk():
            is_kept = node.outcome in ("success", "warning") and node.path in results
            assert len(written.get(node.path, [])) == is_kept
        check_order(tree, written)
        seen.add(results.get(tree.path))
    assert seen == {*RESULTS, None}
