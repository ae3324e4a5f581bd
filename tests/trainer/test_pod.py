import math

import numpy as np
import pytest
import torch
from scipy import special

from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError
from xrayfeed.trainer import TupleStream
from xrayfeed.trainer.evaluation.pod import run_trials, twins_of
from xrayfeed.trainer.evaluation.pod_fit import fit_curve
from xrayfeed.trainer.networks.detection import Classifier, Segmenter

A50_MM = 0.8


def trials(rng, count, slope):
    sizes_mm = np.exp(rng.uniform(np.log(0.2), np.log(4), count))
    return sizes_mm, rng.random(count) < special.expit(slope * np.log(sizes_mm / A50_MM))


def test_the_fit_recovers_a_known_curve():
    curve = fit_curve(*trials(np.random.default_rng(0), 40_000, 4))
    assert curve.slope == pytest.approx(4, rel=0.03)
    assert (curve.a50_mm, curve.a90_mm) == pytest.approx((A50_MM, A50_MM * 9**0.25), rel=0.015)
    assert curve.a90_mm < curve.a90_95_mm < 1.02 * curve.a90_mm
    assert curve.chance(np.array(curve.a90_mm)) == pytest.approx(0.9)


@pytest.mark.parametrize(("count", "slope"), [(500, 4), (100, 8)])
@pytest.mark.slow
def test_the_bound_covers_the_true_size_at_least_19_times_in_20(count, slope):
    rng, true_mm = np.random.default_rng(1), A50_MM * 9 ** (1 / slope)
    covered = np.mean(
        [fit_curve(*trials(rng, count, slope)).a90_95_mm >= true_mm for _ in range(300)]
    )
    # It is one end of a two-sided interval, so 39 times in 40 with many trials.
    assert 0.94 < covered < 0.997


@pytest.mark.parametrize(("example", "published"), [(3, 0.2106), (6, 132)])
def test_the_bound_is_the_handbooks(real_data, example, published):
    sizes, hits = np.loadtxt(
        real_data / "pod" / f"example-{example}.csv", delimiter=",", skiprows=1
    ).T
    assert f"{fit_curve(sizes, hits).a90_95_mm:.3g}" == f"{published:.3g}"


def test_no_size_is_claimed_outside_of_those_that_were_tried():
    sizes_mm = np.geomspace(1, 4, 200)
    always = fit_curve(sizes_mm, sizes_mm > 0)
    assert always.a90_mm == 0 and 1 < always.a90_95_mm < 1.1
    assert fit_curve(sizes_mm, sizes_mm < 0).a90_95_mm == math.inf
    assert fit_curve(sizes_mm, sizes_mm < 2).a90_95_mm == math.inf
    parted = fit_curve(sizes_mm, sizes_mm > 2)
    assert parted.a50_mm == pytest.approx(2, rel=0.01) and 2 < parted.a90_95_mm < 2.1


class Brightest(Segmenter):
    def forward(self, image):
        return image


class BrightestOfAll(Classifier):
    def forward(self, image):
        brightest = image.amax(dim=(1, 2, 3))
        return torch.stack([0 * brightest, brightest], dim=1)


@pytest.mark.parametrize("detector", [Brightest, BrightestOfAll])
def test_a_threshold_on_noise_gives_the_curve_that_theory_does(recipe_of, detector):
    """A sphere adds its volume times mu, over the area, to about one pixel."""
    sphere = {"shape": "sphere", "mu_per_mm": 0.5, "size_mm": [0.5, 1.5]}
    changes = {
        "contaminants": {"kinds": [sphere]},
        "object.mu_per_mm": {"a": 0},
        "scanner": {"source_object_mm": 1e4, "source_detector_mm": 1.001e4, "rays_per_side": 1}
        | {"rows": 8, "columns": 8, "pixel_mm": 8, "angle_deg": 0},
        "noise": {"open_beam_count": 1e6, "photons_per_count": 1, "noisy_flat": False},
        "training.network": "compact",
    }
    recipe = recipe_of(np.ones((50, 4, 50), np.uint8), changes=changes)
    found = run_trials(
        detector(recipe),
        twins_of(recipe, None),
        3000,
        0.05,
        lambda r: TupleStream(r, 500, workers=0),
    )
    # The brightest of 64 pixels, with a noise of 1e-3, passes this in one clean image of 20.
    threshold = 1e-3 * special.ndtri(0.95 ** (1 / 64))
    assert found.threshold == pytest.approx(threshold, rel=0.03)
    assert found.false_alarm_rate == 0.05 and len(found.hits) == 2850
    # A ball of 1 mm shades itself by 3 mu / 8. Some are split between two pixels.
    half_mm = (threshold * 64 / (0.5 * np.pi / 6 * (1 - 0.5 * 3 / 8))) ** (1 / 3)
    assert fit_curve(found.sizes_mm, found.hits).a50_mm == pytest.approx(half_mm, rel=0.05)


def test_defects_without_a_size_are_refused():
    with pytest.raises(InputError, match="defects that have a size"):
        twins_of(load_recipe("avocado"), None)
