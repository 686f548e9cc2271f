"""The manual lists the kinds of problem that the code can report, and no others."""

import ast
import itertools
import re
from pathlib import Path
from typing import get_args

import rpnprep
from rpnprep.datasets.problems import Action

DOCS = Path(__file__).parents[2] / "docs"


def texts(node):
    """The values that an expression may have, as patterns, if they are written out in it."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value]
    if isinstance(node, ast.JoinedStr):
        return ["".join(each.value if isinstance(each, ast.Constant) else r"\w+" for each in node.values)]
    if isinstance(node, ast.IfExp):
        return texts(node.body) + texts(node.orelse)
    return []


def kinds_in(node):
    """A kind is the first argument of a report, stands before an action, or is assigned to `kind`."""
    if (
        isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("Rejection", "note", "report")
        and node.args
    ):
        yield from texts(node.args[0])
    if isinstance(node, ast.Call | ast.Tuple):
        for first, second in itertools.pairwise(node.args if isinstance(node, ast.Call) else node.elts):
            if set(texts(second)) & set(get_args(Action)):
                yield from set(texts(first)) - set(get_args(Action))
    if isinstance(node, ast.Assign):
        names, values = (getattr(each, "elts", [each]) for each in (node.targets[0], node.value))
        if getattr(names[0], "id", "") == "kind" and values:
            yield from texts(values[0])
    if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):  # a file's failure
        for inner in node.value.elts[1:]:
            yield from texts(inner.elts[0]) if isinstance(inner, ast.Tuple) and len(inner.elts) == 2 else ()


def test_every_kind_is_documented():
    sources = Path(rpnprep.__file__).parent.rglob("*.py")
    nodes = (node for file in sources for node in ast.walk(ast.parse(file.read_text())))
    reported = {kind for node in nodes for kind in kinds_in(node) if re.fullmatch(r"[a-z_]+(\\w\+)?", kind)}
    tables = (
        table
        for page in DOCS.glob("*.md")
        for table in re.findall(r"\| `kind` \| Action .*\n((?:\|.*\n)+)", page.read_text())
    )
    rows = (row.split("|")[1] for table in tables for row in table.splitlines())
    documented = {kind for row in rows for kind in re.findall(r"`(\w+)`", row)}
    assert len(reported) > 40
    assert {kind for kind in reported if not any(re.fullmatch(kind, each) for each in documented)} == set()
    assert {kind for kind in documented if not any(re.fullmatch(each, kind) for each in reported)} == set()
