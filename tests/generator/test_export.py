import hashlib
import json
import shutil
import subprocess
import time

import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools.coco import COCO

from support.processes import XRAYFEED
from xrayfeed.generator.export import dataset
from xrayfeed.generator.export.dataset import export_tuples
from xrayfeed.generator.scans.inspection.labelled import read_labelled
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError

KINDS = [
    {"name": "=a: [b", "shape": "wire", "mu_per_mm": 1, "size_mm": [0.3, 0.8]},
    {"shape": "shard", "mu_per_mm": 0.3, "size_mm": [3, 9]},
]


@pytest.fixture(scope="module")
def dirty(tiny):
    contaminants = {"counts": [0, [1, 4]], "kinds": KINDS}
    return load_recipe(tiny, {"foreign_objects": None, "contaminants": contaminants})


def export(recipe, folder, kind, count=24, seed=3, force=False):
    return export_tuples(recipe, folder, kind, range(5, 5 + count), seed, "cpu", force)


def streamed(recipe, *labels):
    return TupleSource(recipe.with_labels(*labels), "cpu").generate(3, 5, 24)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_npz_holds_the_streams_tuples_and_its_own_recipe_makes_it_again(dirty, tmp_path):
    export(dirty, tmp_path / "a", "npz")
    batch = streamed(dirty)
    for row, line in enumerate((tmp_path / "a" / "tuples.jsonl").read_text().splitlines()):
        [file] = json.loads(line)["files"]
        assert (
            hashlib.sha256((tmp_path / "a" / file["path"]).read_bytes()).hexdigest()
            == file["sha256"]
        )
        with np.load(tmp_path / "a" / file["path"]) as one:
            assert all(np.array_equal(one[name], batch[name][row]) for name in batch)
    assert row == 23
    export(load_recipe(tmp_path / "a" / "recipe.toml"), tmp_path / "b", "npz")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_tiff_reads_back_as_a_labelled_folder(dirty, tmp_path, task):
    export(dirty, tmp_path, "tiff")
    read, batch = (
        read_labelled(tmp_path, load_recipe(dirty, {"training.task": task}), {}),
        streamed(dirty),
    )
    assert len(read.batch) == 2
    for name, array in read.batch.items():
        # Reading sets each image's air to 0, as for real ones.
        assert array == pytest.approx(batch[name], abs=2e-3)


def test_tomograms_export_with_their_fractions(tmp_path):
    recipe = load_recipe("demo-ct", {"scanner.views": 32})
    export(recipe, tmp_path, "tiff", 2)
    expected = TupleSource(recipe, "cpu").generate(3, 6, 1)["fractions"][0]
    assert np.array_equal(tifffile.imread(tmp_path / "fractions" / "000000006.tif"), expected)
    with pytest.raises(InputError, match="use npz or tiff"):
        export(recipe, tmp_path / "no", "coco")


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_pycocotools_reads_coco_and_boxes_match_masks(dirty, tmp_path):
    white, batch = export(dirty, tmp_path, "coco")["white"], streamed(dirty, "boxes")
    coco = COCO(tmp_path / "annotations.json")
    assert [each["name"] for each in coco.cats.values()] == ["=a: [b", "shard"]
    assert len(coco.imgs) == 24 and len(coco.anns) == (batch["kinds"] >= 0).sum() > 20
    for row, image in enumerate(coco.imgs.values()):
        levels = np.array(Image.open(tmp_path / "images" / image["file_name"]))
        assert levels * (white / 255) == pytest.approx(
            batch["image"][row, 0].clip(0, white), abs=white / 500
        )
        union = np.zeros_like(levels)
        for defect in coco.imgToAnns[image["id"]]:
            y, x = np.nonzero(mask := coco.annToMask(defect))
            assert defect["bbox"] == [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]
            assert defect["area"] == len(x)
            union |= mask
        assert np.array_equal(union, batch["mask"][row, 0])


def test_yolo_has_the_same_boxes_as_shares_and_a_balanced_split(dirty, tmp_path):
    export(dirty, tmp_path, "yolo")
    batch = streamed(dirty, "boxes")
    for row, path in enumerate(sorted((tmp_path / "labels").iterdir())):
        lines = np.array(path.read_text().split(), float).reshape(-1, 5)
        middle, sides, used = (
            lines[:, 1:3] * (31, 24),
            lines[:, 3:] * (31, 24),
            batch["kinds"][row] >= 0,
        )
        assert np.hstack([middle - sides / 2, middle + sides / 2]) == pytest.approx(
            batch["boxes"][row, used], abs=1e-4
        )
        assert lines[:, 0].tolist() == batch["kinds"][row, used].tolist()
    train, val = ((tmp_path / f"{part}.txt").read_text().split() for part in ("train", "val"))
    assert (len(train), len(val), len({*train, *val})) == (20, 4, 24)
    assert all((tmp_path / name).exists() for name in val)


@pytest.mark.slow
def test_a_killed_export_goes_on_to_the_same_files(tmp_path):
    size = ["--set=scanner.rows=16", "--set=scanner.columns=16", "--set=scanner.pixel_mm=6"]
    command = [XRAYFEED, "export", "demo", "--tuples", "3000", *size, "--format", "coco", "--json"]
    with subprocess.Popen([*command, "-o", tmp_path / "a"]) as first:
        while len(list(tmp_path.glob("a/images/*"))) < 600:
            assert first.poll() is None
            time.sleep(0.01)
        first.kill()
    assert not json.loads((tmp_path / "a" / "manifest.json").read_text())["is_complete"]
    assert (
        0 < json.loads(subprocess.check_output([*command, "-o", tmp_path / "a"]))["written"] < 3000
    )
    subprocess.check_output([*command, "-o", tmp_path / "b"])
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_an_export_is_mended_and_extended_but_not_mixed_or_overwritten(dirty, tmp_path):
    export(dirty, tmp_path / "a", "npz", 10)
    (tmp_path / "a" / "tuples" / "000000012.npz").write_bytes(b"cut")
    assert export(dirty, tmp_path / "a", "npz")["written"] == 17
    export(dirty, tmp_path / "b", "npz")
    assert contents(tmp_path / "a") == (whole := contents(tmp_path / "b"))
    with pytest.raises(InputError, match="another seed"):
        export(dirty, tmp_path / "a", "npz", seed=4)
    with pytest.raises(InputError, match="holds 24 tuples already"):
        export(dirty, tmp_path / "a", "npz", 3)
    with pytest.raises(InputError, match="is no export"):
        export(dirty, tmp_path, "npz", force=True)
    assert contents(tmp_path / "a") == whole
    (tmp_path / "a" / "tuples" / "mine.npz").touch()
    export(dirty, tmp_path / "a", "npz", 1, 4, force=True)
    assert {p.name for p in (tmp_path / "a" / "tuples").iterdir()} == {"mine.npz", "000000005.npz"}


@pytest.mark.parametrize("kind", ["npz", "tiff", "coco", "yolo"])
@pytest.mark.parametrize("factor", [1 + 1e-6, 1.01])
def test_other_code_adds_to_an_export_only_if_it_makes_the_same(
    dirty, tmp_path, monkeypatch, kind, factor
):
    export(dirty, tmp_path, kind, 6)
    before = contents(tmp_path)

    def generate(*given, generate=TupleSource.generate):
        batch = generate(*given)
        return batch | {"image": factor * batch["image"]}

    monkeypatch.setattr(TupleSource, "generate", generate)
    monkeypatch.setattr(dataset, "code_digest", lambda: "other")
    if factor < 1.001:
        assert export(dirty, tmp_path, kind, 9)["written"] == 3
        return
    with pytest.raises(InputError, match=r"other code.*`image` differs"):
        export(dirty, tmp_path, kind, 9)
    assert contents(tmp_path) == before


def test_a_released_export_goes_on(real_data, tmp_path):
    if not (released := real_data.parent / "released" / "a72c0e2" / "export").is_dir():
        pytest.skip("there are no samples of released versions beside XRAYFEED_TEST_DATA")
    folder = shutil.copytree(released, tmp_path / "e")
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    earlier = json.loads((folder / "manifest.json").read_text())
    indices = range(earlier["start"], earlier["start"] + earlier["tuples"] + 1)
    recipe = load_recipe(folder / "recipe.toml")
    made = export_tuples(recipe, folder, "coco", indices, earlier["seed"], "cpu", False)
    assert made["written"] == 1
