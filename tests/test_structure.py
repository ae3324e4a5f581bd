import ast
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


PARTS = "protocol", "generator", "trainer", "xrayfeed"
SOURCES = sorted(path for part in PARTS for path in (ROOT / part).rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def source_of(name):
    """The file of ours that an imported name comes from."""
    first, *parts = name.split(".")
    folder = ROOT if parts[:1] and parts[0] in PARTS else ROOT / "xrayfeed"
    for end in range(len(parts), 0, -1) if first == "xrayfeed" else ():
        path = folder.joinpath(*parts[:end])
        for file in (path.with_suffix(".py"), path / "__init__.py"):
            if file.exists():
                return file


@pytest.mark.parametrize(
    ("package", "barred", "but"),
    [
        ("protocol", r"torch|numba|xrayfeed(?!\.protocol)", set()),
        ("generator", r"torch|xrayfeed(?!\.(protocol|generator))", set()),
        ("trainer", r"xrayfeed(?!\.(protocol|trainer))", {"sources.py"}),
        ("xrayfeed/reports", r"xrayfeed\.(cli|workflows)", set()),
        ("xrayfeed/workflows", r"typer|xrayfeed\.cli", set()),
        ("xrayfeed/cli", r"torch|numpy|numba", set()),
    ],
)
def test_parts_keep_to_their_imports(package, barred, but):
    files = (ROOT / package).rglob("*.py")
    assert {p.name for p in files if any(re.match(barred, name) for name in imports(p))} == but


def test_imports_run_one_way_between_all_folders():
    """In each folder, its folders and its files can be put in an order."""
    edges = defaultdict(lambda: defaultdict(set))
    for path in SOURCES:
        for target in filter(None, map(source_of, imports(path))):
            pairs = zip(path.parts, target.parts, strict=False)
            if depth := next((n for n, (a, b) in enumerate(pairs) if a != b), None):
                edges[path.parts[:depth]][path.parts[depth]].add(target.parts[depth])
    assert len(edges) > 20
    cycles = []
    for folder, graph in edges.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycles.append((folder[-1], error.args[1]))
    assert cycles == []


def test_the_library_names_no_option():
    texts = (
        (path.name, node.value)
        for path in SOURCES
        if path.parent.name != "cli" and path.name != "gpu_survey.py"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    # `--gpus` is Docker's.
    assert [each for each in texts if re.search(r"(^|\s)--(?!gpus)[a-z]", each[1])] == []


def test_a_worker_needs_nothing_that_its_image_leaves_out():
    unused = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["xrayfeed"]
    script = f"""
import sys
sys.modules |= dict.fromkeys({[*unused["not-for-workers"], "torch"]})
import xrayfeed, xrayfeed.cli.main, xrayfeed.generator.service.process
xrayfeed.serve, xrayfeed.status, xrayfeed.bench, xrayfeed.doctor
print([xrayfeed.TupleSource(name).generate(0, 0, 1)["image"].ndim for name in ("demo", "demo-ct")])
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[4, 4]\n"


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
