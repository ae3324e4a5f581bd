"""Real labelled images: reading them, scoring on them, and training on them."""

import numpy as np
import pytest
import tifffile
import torch

from support.scans import counts
from xrayfeed.generator.scans.inspection.labelled import read_labelled
from xrayfeed.generator.scans.inspection.radiographs import read_radiographs
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.job import Job
from xrayfeed.trainer.checkpoints import load_checkpoint
from xrayfeed.trainer.data.real import RealSet
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.networks.scores import Overlap
from xrayfeed.trainer.training.run import TrainingRun


@pytest.fixture
def folder(tiny, tmp_path):
    """Three generated images, saved as a detector with twice the pixels would."""
    images = TupleSource(load_recipe(tiny, {"noise": None})).generate(0, 0, 3)["image"]
    for name, image in zip(("a.tif", "b, c.tif", "d.tif"), images[:, 0], strict=True):
        tifffile.imwrite(tmp_path / name, counts(image.repeat(2, 0).repeat(2, 1), 50000, dark=200))
    tifffile.imwrite(tmp_path / "flat.tif", np.full((48, 62), 50200, np.uint16))
    tifffile.imwrite(tmp_path / "dark.tif", np.full((48, 62), 200, np.uint16))
    return tmp_path, images


def with_task(recipe, task, **training):
    return load_recipe(recipe, {"training": {"task": task, "network": "compact"} | training})


def test_real_files_come_out_as_generated_images_do(tiny, folder):
    path, images = folder
    for paths in ([path], [path / "a.tif", path / "b, c.tif", path / "d.tif"]):
        [part] = read_radiographs(paths, tiny, {})
        assert part.names == ["a.tif", "b, c.tif", "d.tif"]
        assert np.abs(part.images - images).max() < 0.03
    with pytest.raises(InputError, match="has 48 x 62 pixels, and the recipe's scanner 20 x 31"):
        list(read_radiographs([path], load_recipe(tiny, {"scanner.rows": 20}), {}))


def test_pages_are_channels_and_a_sinograms_lines_are_radiographs(tiny, folder):
    path, images = folder
    spectra = {"spectra": [{"kvp": 60}, {"kvp": 120}], "noise": None}
    (own := path / "own").mkdir()
    tifffile.imwrite(own / "two.tif", np.concatenate([images[0], images[0] / 2]))
    [part] = read_radiographs([own], load_recipe(tiny, spectra), {})
    assert np.allclose(part.images, [[images[0, 0], images[0, 0] / 2]], atol=1e-3)
    with pytest.raises(InputError, match="as 2 pages"):
        list(read_radiographs([path / "a.tif"], load_recipe(tiny, spectra), {}))
    tifffile.imwrite(own / "two.tif", images[1, 0])
    [part] = read_radiographs([own], load_recipe(tiny, {"scanner.rows": 1}), {})
    assert np.allclose(part.images[:, 0, 0], images[1, 0], atol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        'file,defect_fraction\na.tif,0.25\n"b, c.tif",0\n',
        "\ufeffMine\r\n\r\nDefect Fraction;Note;FILE\r\n0,25;ok; a.tif \r\n;;\r\n0;;b, c.tif\r\n",
        "filename\tdefect-fraction\t\na.tif\t25 %\t\n# checked\nb, c.tif\t0e0\t\na.tif\t.25",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tiny, folder, text):
    (folder[0] / "Labels.CSV").write_bytes(text.encode())
    batch = read_labelled(folder[0], with_task(tiny, "regress"), {}).batch
    assert batch["defect_fraction"].tolist() == [0.25, 0]
    assert np.abs(batch["image"] - folder[1][:2]).max() < 0.03


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("classify", "file,label\na.tif,1 STONE\nd.tif,3", r"line 3: label is '3'.*2 \(2 stone\)"),
        ("classify", "file,label\na.tif,1\na.tif,2", "another label or object further up"),
        ("classify", "file,label\nz.tif,1", "line 2: there is no file 'z.tif'"),
        ("classify", "a.tif,1", "headings with file and label"),
        ("regress", "file,defect_fraction\na.tif,17", "from 0 to 1, or end in %"),
        ("regress", "file,defect_fraction\na.tif,0,25", "more cells than headings"),
        ("regress", "file,defect_fraction\na.tif,", "defect_fraction is ''"),
        ("segment", "file,mask\na.tif,labels.csv", "give a TIFF, PNG"),
    ],
)
def test_a_bad_table_is_refused(tiny, folder, task, text, message):
    (folder[0] / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_labelled(folder[0], with_task(tiny, task), {})


def test_a_regressor_learns_from_a_fixed_set_and_fine_tunes_only_its_like(
    tiny, tmp_path, torch_device
):
    changes = {"object.mu_per_mm": {"stone": 0.3}, "foreign_objects.counts": [[0, 3]]}
    recipe = load_recipe(with_task(tiny, "regress", steps=200, learning_rate=0.01), changes)
    made = TupleSource(recipe).generate(0, 0, 1000)
    batch = {name: made[name] for name in ("image", "defect_fraction")}
    feed = RealSet(Job.load(recipe), batch, np.arange(1000), 0, torch.device(torch_device))
    guessing = np.abs(made["defect_fraction"] - np.median(made["defect_fraction"])).mean()
    assert TrainingRun(feed).fit(tmp_path)["mean_absolute_error"] < 0.4 * guessing
    network = load_checkpoint(tmp_path).network
    scaled = made["image"][:3] * np.float32([0.2, 1, 4])[:, None, None, None]
    assert network.are_unlike(scaled).tolist() == [True, False, True]
    with pytest.raises(InputError, match=r"another network \(compact\), task \(segment\)"):
        TrainingRun(feed, build_network(with_task(tiny, "segment")))


@pytest.mark.parametrize("size", [(1, 37), (21, 30), (2, 5)])
def test_the_compact_segmenter_keeps_any_size(tiny, size):
    recipe = load_recipe(with_task(tiny, "segment"), {"scanner.rows": size[0]})
    assert build_network(recipe)(torch.zeros(2, 1, *size)).shape == (2, 1, *size)


def test_defects_and_false_alarms_are_counted_as_pieces(tiny):
    network = build_network(with_task(tiny, "segment"))
    network.forward = lambda image: image
    mask, marked = torch.zeros(2, 2, 1, 9, 9)
    mask[0, 0, :2, :2] = mask[0, 0, 5:7, 5:7] = mask[1, 0, 4, 4] = 1
    marked[0, 0, 1:3, 1:3] = marked[0, 0, 8, 0] = marked[1, 0, 4, 4] = 1
    score = Overlap(network)
    score.add({"image": 2 * marked - 1, "mask": mask})
    expected = {"iou": 2 / 13, "defects": 3, "defects_found": 2, "all_found_share": 0.5}
    assert score.result().items() >= (expected | {"false_alarms_per_image": 0.5}).items()
