import json

import numpy as np
import pytest
import torch

from support.slices import SMALL_TOMOGRAMS
from xrayfeed.generator.io.volumes import read_volume
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.schema.training import PAPER_BASELINE
from xrayfeed.protocol.splits import TEST_START
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.checkpoints import load_checkpoint
from xrayfeed.trainer.data.fixed import FixedSet
from xrayfeed.trainer.evaluation.scoring import evaluate
from xrayfeed.trainer.networks.building import build_network
from xrayfeed.trainer.networks.decomposition import Decomposer
from xrayfeed.trainer.plausibility import check_plausible, check_same_slices
from xrayfeed.trainer.prediction import decompose
from xrayfeed.trainer.training.optimizers import Muon
from xrayfeed.trainer.training.run import TrainingRun


def train(folder, changes, device="cpu"):
    recipe = load_recipe("demo-ct", SMALL_TOMOGRAMS | changes)
    stream = TupleStream(recipe, recipe.training.batch_size, workers=0, device=device)
    return stream, TrainingRun(stream).fit(folder)


@pytest.fixture(scope="module")
def trained(decomposer):
    recipe = load_recipe(decomposer / "recipe.toml")
    stream = TupleStream(recipe, recipe.training.batch_size, workers=0)
    summary = json.loads((decomposer / "summary.json").read_text())
    return stream, summary, load_checkpoint(decomposer).network


def linear_fit_std(stream):
    """Of the best per-pixel linear map, fitted on the very pixels that it is scored on."""
    batch = TupleSource(stream.recipe).generate(0, TEST_START, 64)
    image, truth = (np.moveaxis(batch[name][:, :2], 1, -1) for name in ("image", "fractions"))
    holds = truth.sum(axis=-1) > 0
    inputs = np.column_stack([image[holds], np.ones(holds.sum())])
    return (inputs @ np.linalg.lstsq(inputs, truth[holds])[0] - truth[holds]).std()


def test_the_network_beats_a_per_pixel_linear_fit(trained):
    stream, summary, _ = trained
    assert summary["residual_std"] < 0.5 * linear_fit_std(stream)
    assert abs(summary["residual_mean"]) < 0.005


@pytest.mark.parametrize("precision", ["float16", "float32"])
def test_it_learns_on_a_gpu(real_gpu, tmp_path, precision):
    stream, summary = train(
        tmp_path, {"training.steps": 400, "training.precision": precision}, real_gpu
    )
    assert summary["residual_std"] < 0.5 * linear_fit_std(stream)


def test_the_score_is_the_papers_statistic(trained):
    stream, summary, network = trained
    batch = TupleSource(stream.recipe).generate(0, TEST_START, 64)
    with torch.no_grad():
        predicted = network.decide(network(torch.from_numpy(batch["image"]))).numpy()
    holds = batch["fractions"][:, :2].sum(axis=1) > 0
    residuals = np.moveaxis(predicted - batch["fractions"], 1, -1)[holds][:, :2]
    assert summary["residual_std"] == pytest.approx(residuals.std(), rel=1e-3)
    assert summary["materials"]["Al"]["residual_mean"] == pytest.approx(
        residuals[:, 1].mean(), abs=1e-5
    )
    histogram = evaluate(network, stream, 64).histogram
    assert histogram.sum() == residuals.size
    assert histogram.triu(-10).tril(10).sum() > 0.9 * residuals.size


def test_the_uncertainty_tells_large_errors_from_small(trained):
    stream, summary, network = trained
    batch = next(stream.take(TEST_START, 8))
    with torch.no_grad():
        output = network(batch["image"])
    holds = batch["fractions"][:, 0] > 0
    errors = (network.decide(output) - batch["fractions"])[:, 0][holds]
    sigmas = network.uncertainty(output)[:, 0][holds]
    sure, unsure = sigmas < sigmas.quantile(0.25), sigmas > sigmas.quantile(0.75)
    assert errors[unsure].std() > 2 * errors[sure].std()
    assert 0.6 < summary["within_1_sigma"] < 0.85 and summary["within_2_sigma"] > 0.9


def test_half_precision_changes_little(trained):
    stream, _, network = trained
    image = next(stream.take(TEST_START, 2))["image"]
    with torch.no_grad():
        exact = network.decide(network(image))
        with torch.autocast("cpu", torch.float16):
            assert (network.decide(network(image)) - exact).std() < 1e-3


def test_a_slice_of_the_trained_size_is_not_resampled(trained):
    stream, _, network = trained
    image = next(stream.take(TEST_START, 1))["image"]
    with torch.no_grad():
        expected = network.decide(network(image))[0]
    assert np.allclose(decompose(network, image[0].numpy())[0], expected, atol=1e-6)


@pytest.mark.parametrize(("pixels", "field_scale"), [(211, 1.1), (150, 2.5)])
def test_slices_of_any_size_with_the_object_anywhere(trained, pixels, field_scale):
    stream, _, network = trained
    changes = {"reconstruction": {"pixels": pixels, "field_scale": field_scale}, "scanner": {}}
    batch = TupleSource(load_recipe(stream.recipe, changes)).generate(0, TEST_START, 3)
    for image, truth in zip(batch["image"], batch["fractions"], strict=True):
        fractions, sigmas = decompose(network, np.pad(image, [(0, 0), (57, 0), (3, 20)]))
        assert fractions.shape == sigmas.shape == (3, pixels + 57, pixels + 23)
        assert (fractions[2, :20] > 0.98).all()
        found = fractions[:, 57:, 3:-20]
        assert found[:2].sum() == pytest.approx(truth[:2].sum(), rel=0.02)
        # The network is only briefly trained, at 32 pixels.
        assert found.sum(axis=(1, 2)) == pytest.approx(truth.sum(axis=(1, 2)), rel=0.1)
        assert np.corrcoef(found[1].ravel(), truth[1].ravel())[0, 1] > 0.93
    empty, _ = decompose(network, np.zeros((2, 5, 7)))
    assert (empty == [[[0]], [[0]], [[1]]]).all()


def test_input_unlike_the_training_is_refused(trained):
    stream, _, network = trained
    batch = TupleSource(stream.recipe).generate(0, TEST_START, 30)
    for image, pixel_mm in zip(batch["image"], batch["pixel_mm"], strict=True):
        check_plausible(network, image, pixel_mm)
        for planes, given_mm, message in [
            (image[[1, 0]], None, "in reverse"),
            (10 * image, None, "`scale`"),
            (image + np.float32(0.001), None, "`offsets`"),
            (image[[1, 1]], None, "materials and spectra"),
            (np.array([image[0], np.roll(image[1], 1, 0)]), None, "lies .* pixels beside"),
            (0 * image, None, "empty"),
            (image, 10 * pixel_mm, "mm across, and training saw 10 to 50"),
        ]:
            with pytest.raises(InputError, match=message):
                check_plausible(network, planes, given_mm)


def test_the_baseline_is_the_papers():
    changes = {f"training.{key}": value for key, value in PAPER_BASELINE.items()}
    network, shapes = build_network(load_recipe("mg-al", changes)), []
    network.body.encoders[-1].register_forward_hook(lambda *given: shapes.append(given[2].shape))
    assert network(torch.zeros(1, 2, 240, 240)).shape == (1, 2, 240, 240)
    assert network(torch.zeros(1, 2, 33, 35)).shape == (1, 2, 33, 35)
    assert shapes[0] == (1, 128, 60, 60)


def test_a_fixed_set_is_made_once_and_shuffled():
    stream = TupleStream(load_recipe("demo-ct", SMALL_TOMOGRAMS), 4, workers=0)
    batches = iter(FixedSet(stream, 12))
    epochs = [
        torch.cat([next(batches)["image"] for _ in range(3)]).sum((1, 2, 3)) for _ in range(2)
    ]
    made = torch.cat([batch["image"] for batch in stream.take(0, 12)]).sum((1, 2, 3))
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(made)
    assert not torch.equal(*epochs) and sum(stream.tuples_by_worker.values()) == 24


def test_muon_steps_equally_far_in_every_direction():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 8, 3)
    before = [weight.detach().clone() for weight in layer.parameters()]
    layer.weight.grad = torch.randn(8, 4, 3, 3) * torch.logspace(0, 2, 8)[:, None, None, None]
    layer.bias.grad = torch.ones(8)
    Muon(layer.parameters(), 0.1, weight_decay=0).step()
    singular = torch.linalg.svdvals((before[0] - layer.weight).flatten(1)) / (0.1 * 0.2 * 6)
    assert singular.min() > 0.65 and singular.max() < 1.25
    assert torch.allclose(before[1] - layer.bias, torch.tensor(0.1))


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [("demo", {}, "another kind of image"), ("demo-ct", {}, r"knows the fractions .*air")],
)
def test_scoring_on_other_labels_is_refused(trained, recipe, changes, message):
    with pytest.raises(InputError, match=message):
        evaluate(trained[2], TupleStream(load_recipe(recipe, changes), workers=0), 1)


def test_a_refusal_names_the_ratio_if_each_channel_alone_is_usual(trained):
    stream, _, network = trained
    low, high = next(stream.take(TEST_START, 1))["image"][0].numpy()
    least, most = network.levels.numpy()
    planes = (
        np.array([low, high])
        / np.median([low[high > high.max() / 2], high[high > high.max() / 2]], 1)[:, None, None]
    )
    with pytest.raises(InputError, match=r"the ratio of 100 kVp to 300 kVp is"):
        check_plausible(network, planes * np.float32([least[0], most[1]])[:, None, None])


def test_channels_that_do_not_lie_on_each_other_are_refused(trained):
    stream, _, network = trained
    low, high = next(stream.take(TEST_START, 1))["image"][0].numpy()
    with pytest.raises(InputError, match="mirrored or turned"):
        decompose(network, [low, high[::-1]])
    totals = np.sqrt(np.maximum(1 - np.linspace(-1.2, 1.6, 40) ** 2, 0))
    check_same_slices(np.array([totals, totals**1.1 / 2]))
    for other, message in ((np.roll(totals, 3), "3 slices apart"), (totals[::-1], "opposite")):
        with pytest.raises(InputError, match=message):
            check_same_slices(np.array([totals, other / 2]))


def test_what_lies_outside_the_scanned_circle_is_left_out(trained):
    stream, _, network = trained
    image = np.pad(next(stream.take(TEST_START, 1))["image"][0].numpy(), [(0, 0), (9, 9), (9, 9)])
    along = np.linspace(-1, 1, image.shape[1])
    corners = (np.hypot(along, along[:, None]) > 1.001) * image.max(axis=(1, 2), keepdims=True)
    assert np.allclose(decompose(network, image + corners / 4)[0], decompose(network, image)[0])


@pytest.mark.slow
def test_a_real_photon_counting_slice_is_accepted(real_data):
    solutions = [
        {"name": name, "mass_fractions": {"water": 0.96, name: 0.04}, "density_g_cm3": 1.04}
        for name in ("I", "Ba", "Gd")
    ]
    changes = {
        "phantom": {"materials": ["water", *solutions], "size_mm": [15, 35]},
        "spectra": [{"kvp": 70, "filters_mm": {"Al": 2}}],
        "detector": {"bins_kev": [21, 26, 33, 37, 42, 47, 50, 57, 70]},
    }
    stream = TupleStream(load_recipe("demo-ct", changes), 64, workers=0)
    (network := Decomposer(stream.recipe)).standardise_like([next(iter(stream))])
    planes = read_volume(real_data / "photon-counting" / "slice.tif").grey
    assert decompose(network, planes)[0].shape == (4, 345, 345)
    with pytest.raises(InputError, match=r"the object reads .*`scale`"):
        decompose(network, 10 * planes)
