import ast
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize(
    ("package", "barred", "but"),
    [
        ("protocol", r"torch|numba|xrayfeed\.(generator|trainer|cli)", set()),
        ("generator", r"torch|xrayfeed\.(trainer|cli)", set()),
        ("trainer", r"xrayfeed\.(generator|cli)", {"sources.py"}),
    ],
)
def test_imports_run_one_way(package, barred, but):
    files = (ROOT / package).rglob("*.py")
    assert {p.name for p in files if any(re.match(barred, name) for name in imports(p))} == but


def test_nothing_that_is_required_is_under_the_gpl():
    waiting, licences = [("xrayfeed", "train")], {}
    while waiting:
        name, *extras = waiting.pop()
        if name not in licences:
            found = distribution(name)
            stated = found.metadata.get("License-Expression") or found.metadata.get("License", "")
            # A full text goes on to quote the terms of bundled compilers' runtimes.
            licences[name] = " ".join([stated[:100], *found.metadata.get_all("Classifier", [])])
            for each in map(Requirement, found.requires or ()):
                if not each.marker or any(
                    each.marker.evaluate({"extra": e}) for e in ("", *extras)
                ):
                    waiting.append((each.name, *each.extras))
    assert {"spekpy", "torch", "llvmlite"} < set(licences)
    assert not [name for name, text in licences.items() if re.search("GPL|General Public", text)]
