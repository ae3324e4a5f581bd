"""The manual's links, commands, Python and TOML, as they stand on its pages."""

import contextlib
import itertools
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
import tifffile
import torch
import trimesh
from typer.main import get_command

import xrayfeed as library
from support.scans import GIVEN, counts, depths, rig, write_series
from xrayfeed.cli.main import app
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.recipes.loading import parse_recipe, preset_path
from xrayfeed.trainer import TupleStream

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# The last of two like options counts.
SHORTER = {
    "train": "--steps 2 --batch-size 2 --workers 0 --set training.validation_tuples=2",
    "evaluate": "--tuples 2 --workers 0",
    "pod": "--tuples 60 --false-alarm-rate 0.1 --set scanner.rays_per_side=1",
    "preview": "--count 2",
}
SHORTER_CALLS = {
    "train": {"steps": 2, "workers": 0, "changes": {"training.validation_tuples": 2}},
    "evaluate": {"tuples": 2, "workers": 0},
    "pod": {"tuples": 60, "false_alarm_rate": 0.1},
}
# These need other processes or machines, and have tests of their own. Here they are only parsed.
APART = re.compile(r"xrayfeed (serve|status|bench)|--endpoint|--resume")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def xrayfeed(*words):
    get_command(app).main(list(words), standalone_mode=False)


def typed(line):
    words, _, target = re.sub(r" +#.*", "", line).partition(" > ")
    name, *rest = shlex.split(words)[1:]
    if APART.search(line):
        return get_command(app).commands[name].make_context(name, rest)
    rest += SHORTER.get(name, "").split()
    rest += ["--tuples", "2"] * (name == "export" and "--format" in rest)
    rest += ["--network", "compact"] * (name == "train" and rest[0] in ("clay", "part.toml"))
    # Lines of one page may be alternatives, with the same output.
    rest += ["--force"] * (name in ("model", "reconstruct"))
    if not target:
        return xrayfeed(name, *rest)
    with Path(target).open("w") as file, contextlib.redirect_stdout(file):
        xrayfeed(name, *rest)


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    """The files that the pages take for the reader's own."""
    folder = tmp_path_factory.mktemp("own")
    scan = write_series(folder / "scan", counts(depths(rig(np.arange(60) * 6.0))))
    (scan / "scan.toml").write_text("".join(f"{key} = {value}\n" for key, value in GIVEN.items()))
    for name in ("radiographs", "today", "labelled"):
        write_series(folder / name, counts(depths(rig([10, 50, 90, 130]))))
    rows = (f"scan_{n:06}.tif,{n % 2}\n" for n in range(4))
    (folder / "labelled" / "labels.csv").write_text("file,label\n" + "".join(rows))
    (folder / "measured.csv").write_text("keV,photons\n30,1\n40,3\n50,2\n")
    labels = np.pad(np.pad(np.full((6, 6, 6), 2), 6, constant_values=1), 4).astype(np.uint8)
    tifffile.imwrite(folder / "volume.tif", 100 * labels)
    for name, array in (("volume.nii.gz", np.float32(0.02) * labels), ("labels.nrrd", labels)):
        (image := SimpleITK.GetImageFromArray(array)).SetSpacing((0.2,) * 3)
        SimpleITK.WriteImage(image, folder / name)
    trimesh.creation.box((1, 0.5, 1)).export(folder / "part.stl")
    for name, side_mm in (("shell", 20), ("core", 10)):
        trimesh.creation.box((side_mm,) * 3).export(folder / f"{name}.stl")
    trimesh.creation.box((5, 1, 2)).export(folder / "clip.stl")
    image = TupleSource("demo-ct").generate(0, 0, 1)["image"][0]
    for name, plane in zip(("low.tif", "high.tif"), image, strict=True):
        tifffile.imwrite(folder / name, plane)
    return folder, labels


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (target := page.parent / path if path else page).exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    named = re.findall(
        r"\b((?:scripts|protocol|generator|trainer|xrayfeed|examples|tests)/[\w/]+\.py)", text
    )
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("name", ["reference", "api"])
def test_the_references_are_made_from_the_source(name):
    made = subprocess.check_output([sys.executable, ROOT / "scripts" / f"{name}.py"], text=True)
    assert made == (ROOT / "docs" / f"{name}.md").read_text("utf-8")


def with_fragment(fragment):
    """The preset that a page's fragment is meant for, with its sections replaced."""
    base = "casting" if "contaminants" in fragment else "conveyor" if "belt" in fragment else None
    base = "demo-ct" if "phantom" in fragment else base or "casting"
    table = tomllib.loads(preset_path(base).read_text("utf-8"))
    if "object" in fragment:
        table = {key: table[key] for key in ("scanner", "spectra")}
    return parse_recipe(fragment if "scanner" in fragment else table | fragment, "the manual")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.stem not in ("tutorial", "benchmarks")],
    ids=lambda page: page.name,
)
@pytest.mark.slow
def test_examples_run(page, belongings, tmp_path, monkeypatch):
    shutil.copytree(belongings[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    endless = TupleStream.__iter__
    monkeypatch.setattr(TupleStream, "__iter__", lambda self: itertools.islice(endless(self), 2))
    for name, few in SHORTER_CALLS.items():
        monkeypatch.setattr(library, name, partial(getattr(library, name), **few))
    if page.stem == "real-images":
        typed("xrayfeed model scan/ -o part.npz")
        typed("xrayfeed train part.toml -o runs/part")
    if page.stem == "export":
        typed("xrayfeed train conveyor -o runs/line")
    known = {
        "device": "cpu",
        "labels": belongings[1],
        "network": lambda image: image.flatten(1)[:, :3],
        "criterion": torch.nn.CrossEntropyLoss(),
        "image": torch.zeros(1, 2 if page.stem == "dual-energy" else 1, 64, 64),
    }
    if page.stem == "dual-energy":
        known["image"] = np.array([tifffile.imread(name) for name in ("low.tif", "high.tif")])
    for language, text in blocks(page):
        if language == "sh":
            for line in re.findall(r"(?m)^xrayfeed .*", text):
                typed(line)
        elif language == "toml":
            image = TupleSource(with_fragment(tomllib.loads(text))).generate(0, 0, 1)["image"]
            assert np.isfinite(image).all() and image.max() > 0
        elif language == "python" and "lightning" not in text:
            exec(text, known)
    if "stream" in known:
        known["stream"].close()


@pytest.mark.slow
def test_the_tutorial_runs(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(real_data / "discs", "discs")
    files = iter(["rig.toml", "holes.toml", "discs/labels.csv"])
    for language, text in blocks(ROOT / "docs" / "tutorial.md"):
        if language == "sh":
            for line in text.splitlines():
                typed(line)
            continue
        if (name := next(files)) == "holes.toml":
            starter = Path("ta.toml").read_text()
            text += starter[starter.index("\n[scanner]") : starter.index("[training]")]
        Path(name).write_text(text)
    assert load_recipe("runs/tuned/recipe.toml").training.task == "regress"
