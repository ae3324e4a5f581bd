"""A user's own network, loss and augmentation, and detectors from elsewhere."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from safetensors.torch import load_file
from torch import nn

import xrayfeed
from support.slices import SMALL_TOMOGRAMS
from xrayfeed import InputError, TupleSource, load_recipe

SHORT = {"steps": 6, "batch_size": 4, "validation_tuples": 8, "constant_rate": True}
OWN_CODE = """
import pathlib, torch
from torch import nn
pathlib.Path("imported").touch()
class Net(nn.Sequential):
    def __init__(self, recipe):
        super().__init__(nn.Flatten(), nn.LazyLinear(len(recipe.class_names)))
def smoothed(output, target):
    return nn.functional.cross_entropy(output, target, label_smoothing=0.1)
def darker(image, target):
    return image * torch.rand(()), target
def thickest(image):
    return image.amax(dim=(1, 2, 3))
"""


def marker(channels=1, maps=1):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, maps, 1))


@pytest.fixture
def recipe(tiny):
    return load_recipe(tiny, {"training": SHORT | {"task": "segment"}})


def test_own_parts_are_what_trains_and_resumes(recipe, tmp_path):
    seen = []

    def nothing_is_a_defect(image, target):
        return image, 0 * target

    def loss(output, target):
        seen.append((output.requires_grad, float(target.sum())))
        return (output - target - 5).square().mean()

    own = {"loss": loss, "augmentation": nothing_is_a_defect, "workers": 0}
    whole = xrayfeed.train(recipe, tmp_path / "whole", network=(network := marker()), **own)
    assert [total for learns, total in seen if learns] == [0] * 6
    assert any(total for learns, total in seen if not learns)

    # The module is trained in place, and alone gives what the run gives.
    image = torch.from_numpy(TupleSource(recipe).generate(0, 0, 2)["image"])
    assert network(image).mean() > marker()(image).mean()
    assert torch.equal(network(image), whole.load_network()(image))
    scored = xrayfeed.evaluate(whole, tuples=8, workers=0)
    assert scored.loss == pytest.approx(whole.summary.loss) and scored.loss > 10
    assert xrayfeed.evaluate(whole.folder, network=marker, tuples=8, workers=0).loss is None

    half = xrayfeed.train(recipe, tmp_path / "halves", network=marker(), steps=3, **own)
    with pytest.raises(InputError, match="`loss` was loss and is not given"):
        xrayfeed.train(half.folder, resume=True, steps=6, network=marker, workers=0)
    xrayfeed.train(half, resume=True, steps=6, workers=0)
    a, b = (load_file(run.folder / "last.safetensors") for run in (whole, half))
    assert a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def test_an_own_loss_also_trains_a_built_in_network(recipe, tmp_path):
    def mark_all(output, target):
        return 100 - output.mean()

    before = torch.get_rng_state()
    with ThreadPoolExecutor() as threads:
        own = {"network": "compact", "loss": mark_all, "workers": 0}
        run = threads.submit(xrayfeed.train, recipe, tmp_path / "run", **own).result()
    assert run.summary.loss > 50 and torch.equal(torch.get_rng_state(), before)


def test_arrays_are_predicted_as_their_files_are(recipe, tmp_path):
    run = xrayfeed.train(recipe, tmp_path / "run", network=marker(), workers=0)
    image = TupleSource(recipe).generate(0, 0, 3)["image"]
    with torch.no_grad():
        expected = run.load_network()(torch.from_numpy(image)).amax(dim=(1, 2, 3)).sigmoid()
    flat = np.full(image.shape[2:], 5e4) + np.arange(image.shape[3]) * 300
    tifffile.imwrite(tmp_path / "a.tif", image[:, 0], photometric="minisblack")
    for given, more in (
        (image, {}),
        (torch.from_numpy(image[:, 0]), {}),
        (list(image[:, 0]), {}),
        (tmp_path / "a.tif", {}),
        (100 + flat * np.exp(-image), {"flats": flat + 100, "darks": 0 * flat + 100}),
    ):
        found = xrayfeed.predict(run, given, **more)
        assert [each.probability for each in found] == pytest.approx(expected.tolist(), abs=1e-5)
        assert found[0].mask.shape == image.shape[2:]
    with pytest.raises(InputError, match="has 5 x 5 pixels"):
        xrayfeed.predict(run, image[0, 0, :5, :5], values="log")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"network": marker(maps=2)}, r"must give a tensor of shape \(2, 1, 24, 31\)"),
        ({"network": marker(channels=3)}, "cannot take images of 1 channels"),
        ({"network": nn.Conv2d}, "Conv2d needs in_channels"),
        ({"network": "no_such_module:Net"}, "cannot load no_such_module:Net"),
        ({"network": "own"}, "give yours as `network`"),
        ({"network": marker, "loss": nn.MSELoss(reduction="none")}, "one number"),
        ({"network": marker, "augmentation": lambda image, target: image}, "return both"),
    ],
)
def test_wrong_own_parts_are_refused(recipe, tmp_path, more, words):
    with pytest.raises(InputError, match=words):
        xrayfeed.train(recipe, tmp_path / "run", workers=0, **more)


@pytest.mark.slow
def test_commands_run_own_code_only_where_it_is_named(run, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_own.py").write_text(OWN_CODE)
    xrayfeed.save_recipe(load_recipe(tiny, {"training": SHORT}), tmp_path / "tiny.toml")
    own = "--network=my_own:Net", "--loss=my_own:smoothed", "--augmentation=my_own.py:darker"
    run("train", "tiny.toml", "-o", "run", "--workers=0", "--steps=3", *own)
    assert run("train", "run", "--resume", "--workers=0", "--steps=6", *own)["steps"] == 6

    del sys.modules["my_own"]
    (tmp_path / "imported").unlink()
    image = TupleSource(tiny).generate(0, 0, 1)["image"]
    tifffile.imwrite(tmp_path / "a.tif", image[0, 0])
    few = "--tuples=60", "--workers=0"
    commands = (
        ("evaluate", *few),
        ("pod", *few, "--false-alarm-rate=0.2"),
        ("predict", "a.tif"),
        ("export",),
    )
    for name, *more in commands:
        assert '"Net", and not its code; give that as --network' in run(
            name, "run", *more, fails=True
        )
    assert not (tmp_path / "imported").exists()
    scored, _, predicted, exported = (run(n, "run", *more, own[0]) for n, *more in commands)

    session = onnxruntime.InferenceSession(tmp_path / exported["path"])
    [[score]] = session.run(["score"], {"image": image})
    assert score == pytest.approx(predicted["predictions"][0]["score"], abs=1e-4)
    again = run("evaluate", exported["path"], "--recipe=tiny.toml", *few)
    assert again["confusion"] == scored["confusion"]
    assert run("pod", "my_own:thickest", "--recipe=tiny.toml", *commands[1][1:])["curves"]


def test_a_plain_threshold_is_scored_as_numpy_scores_it(tiny):
    batch = TupleSource(tiny).generate(0, 2**62 + 2**61, 60)
    image, mask, level = batch["image"], batch["mask"] > 0, np.median(batch["image"].max((1, 2, 3)))
    iou = ((image > level) & mask).sum() / ((image > level) | mask).sum()
    accuracy = np.mean((image.max((1, 2, 3)) > level) == (batch["label"] > 0))

    def scored(detector, **more):
        return xrayfeed.evaluate(detector, tiny, tuples=60, workers=0, **more)

    assert 0 < iou < 1 and scored(lambda x: x > level).iou == pytest.approx(iou)
    assert scored(lambda x: x.numpy()[:, 0], threshold=level).iou == pytest.approx(iou)
    assert scored(lambda x: x.amax((1, 2, 3)) - level).accuracy == pytest.approx(accuracy)
    assert scored(lambda x: [[0.1, 0.8, 0.1]] * len(x)).accuracy == np.mean(batch["label"] == 1)
    for detector, words in (
        (torch.sigmoid, "give the `threshold`"),
        (lambda x: x[..., :5], "a map of 24 x 31"),
        (lambda x: 1.0, "numbers for each"),
        (lambda x: {"boxes": x}, "a tensor or an array"),
    ):
        with pytest.raises(InputError, match=words):
            scored(detector)


@pytest.mark.slow
def test_a_run_its_module_and_their_onnx_files_have_the_same_limits(recipe, tmp_path):
    run = xrayfeed.train(recipe, tmp_path / "run", network=(network := marker()), workers=0)
    # As another tool would write it: for one image at a time, and with no metadata.
    torch.onnx.export(network, (torch.zeros(1, 1, 24, 31),), tmp_path / "other.onnx")
    ours = xrayfeed.export(run, counts=True)
    first, *others = (
        xrayfeed.pod(each, recipe, tuples=100, false_alarm_rate=0.2).curves[0]
        for each in (run, network, tmp_path / "other.onnx", ours)
    )
    assert 0 < first.hits.mean() < 1
    for curve in others:
        assert curve.threshold == pytest.approx(first.threshold, abs=1e-4)
        assert abs(curve.hits.sum() - first.hits.sum()) <= 1


@pytest.mark.slow
def test_an_own_network_decomposes_tomograms(tmp_path):
    changes = SMALL_TOMOGRAMS | {f"training.{key}": value for key, value in SHORT.items()}
    network = marker(2, 2)
    run = xrayfeed.train("demo-ct", tmp_path / "run", changes=changes, network=network, workers=0)
    alone = xrayfeed.evaluate(network, run.recipe, tuples=8, workers=0)
    assert alone.residual_std == pytest.approx(run.summary.residual_std)
    image = TupleSource(run.recipe).generate(0, 0, 1)["image"][0]
    in_memory, written = (
        xrayfeed.predict(run, image, to, check=False) for to in (None, tmp_path / "maps")
    )
    assert np.array_equal(in_memory.fractions["Mg"], tifffile.imread(written.paths[0]))
    batch = xrayfeed.predict(run, np.stack([image] * 3), check=False)
    assert np.array_equal(batch.fractions["Mg"][2], in_memory.fractions["Mg"])
    with pytest.raises(InputError, match="could hold the channels"):
        xrayfeed.predict(run, np.stack([image] * 2))
    assert in_memory.fractions["Mg"].any() and list(xrayfeed.export(run).outputs) == ["fractions"]


def test_a_threshold_is_refused_where_it_would_be_ignored(tiny):
    def three_scores(images):
        return images.flatten(1)[:, :3]

    with pytest.raises(InputError, match="a score for each class, so leave out `threshold`"):
        xrayfeed.evaluate(three_scores, recipe=tiny, threshold=0.5)
