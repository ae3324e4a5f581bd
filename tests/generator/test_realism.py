import numpy as np
import pytest
from scipy import ndimage

from support.lines import belt, block, moments
from xrayfeed.generator.physics.blur import blur_weights
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.tomograms.filters import gaussian_responses
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError

FINE = {"scanner.pixel_mm": 0.5, "scanner.rows": 121, "scanner.columns": 131}


def ratios(recipe, realism=None, count=1, device="cpu"):
    changed = load_recipe(recipe, {"realism": realism}) if realism else recipe
    return np.exp(-TupleSource(changed, device).generate(0, 0, count)["image"].astype(float))[:, 0]


@pytest.mark.parametrize(
    ("realism", "across_mm", "down_mm"),
    [
        # At a magnification of 4, a spot is 3 times as wide on the detector.
        ({"focal_spot_mm": 0.8}, 2.4 / 2.3548, 2.4 / 2.3548),
        ({"detector_blur_mm": 0.1}, 0.1, 0.1),
        ({"detector_blur_mm": 0.36}, 0.36, 0.36),
        ({"detector_blur_mm": 2.5}, 2.5, 2.5),
        ({"motion_blur_mm": 0.1}, 0, 0.4 / 12**0.5),
        ({"motion_blur_mm": 1.1}, 0, 4.4 / 12**0.5),
        ({"motion_blur_mm": 1, "detector_blur_mm": 1, "focal_spot_mm": 0.5}, 1.1856, 1.6550),
    ],
)
@pytest.mark.parametrize("line_mm", [None, 0.2])
def test_blur_is_as_wide_as_asked(recipe_of, device, realism, across_mm, down_mm, line_mm):
    changes = FINE | {"scanner.source_object_mm": 100} | (belt(line_mm) if line_mm else {})
    recipe = recipe_of(block(8, 1), 0.25, changes | {"object.mu_per_mm": {"a": 4}})
    sharp, blurred = 1 - ratios(recipe), 1 - ratios(recipe, realism, 1, device)
    blurred[blurred < 1e-6] = 0
    assert blurred.sum() == pytest.approx(sharp.sum(), rel=1e-3)
    for axis, pixel_mm, expected_mm in ((1, 0.5, across_mm), (0, 4 * (line_mm or 0.125), down_mm)):
        (middle, before), (after_middle, after) = moments(sharp, axis), moments(blurred, axis)
        assert np.sqrt(abs(after - before)) * pixel_mm == pytest.approx(
            expected_mm, rel=0.01, abs=0.002
        )
        assert after_middle == pytest.approx(middle, abs=1e-3)


@pytest.mark.parametrize("width_mm", [1.2, 4, 9])
@pytest.mark.parametrize("geometry", [{}, belt(0.25)], ids=["cone", "belt"])
def test_scatter_is_the_asked_share_under_the_asked_gaussian(recipe_of, device, geometry, width_mm):
    recipe = recipe_of(block(6, 1), 1, FINE | geometry | {"object.mu_per_mm": {"a": 30}})
    realism = {"scatter_fraction": 0.2, "scatter_width_mm": width_mm}
    direct, found = ratios(recipe)[0], ratios(recipe, realism, 1, device)[0]
    sigmas = 0 if geometry else width_mm / 0.5, width_mm / 0.5
    haze = ndimage.gaussian_filter(direct, sigmas, mode="nearest")
    assert np.abs(found - 0.8 * direct - 0.2 * haze).max() < 0.001
    # As with a beam stop: all that is read behind it is scatter.
    behind = (direct < 1e-6) & (haze > 0.3)
    assert (found[behind] / haze[behind]).mean() == pytest.approx(0.2, rel=0.01)
    assert abs(np.log(found[0, 0])) < 1e-4


def test_gain_and_dead_pixels_are_drawn_for_each_tuple(recipe_of, device):
    recipe = recipe_of(block(2, 1), 1, FINE | {"object.mu_per_mm": {"a": 0}})
    found = ratios(recipe, {"gain_error": 0.02, "dead_pixel_share": 0.01}, 8, device)
    dead = found < 1e-3
    assert dead.mean() == pytest.approx(0.01, rel=0.1) and dead.all(axis=0).sum() == 0
    assert found[~dead].std() == pytest.approx(0.02, rel=0.02)
    assert found[~dead].mean() == pytest.approx(1, abs=3e-4)
    lines = ratios(load_recipe(recipe, belt()), {"gain_error": 0.02, "dead_pixel_share": 0.05}, 8)
    assert (lines == lines[:, :1]).all() and 0.02 < (lines < 1e-3).mean() < 0.08


def test_a_dead_pixel_is_not_counted_as_starved():
    batch = TupleSource(load_recipe("demo", {"realism.dead_pixel_share": 0.1})).generate(0, 0, 4)
    assert 0.08 < (batch["image"] > 6).mean() < 0.12 and not batch["starved_fraction"].any()


def test_a_drifting_dose_lifts_the_whole_image(recipe_of):
    recipe = recipe_of(block(), 1)
    gains = ratios(recipe, {"dose_drift": [-0.1, 0.05]}, 200) / ratios(recipe)
    assert np.ptp(gains, axis=(1, 2)).max() < 1e-5
    assert 0.9 <= gains.min() < 0.905 and 1.045 < gains.max() <= 1.05


def test_a_drifting_voltage_changes_spectrum_and_output_as_spekpy_says(recipe_of, device):
    import spekpy

    changes = {"spectra": [{"kvp": 80, "filters_mm": {"Al": 2}}], "object.materials": {"a": "Al"}}
    recipe = recipe_of(block(), 1, changes | {"detector.noise": False})
    found = ratios(recipe, {"voltage_drift": 0.08}, 1, device)[0]

    def signal(kvp, aluminium_mm):
        kev, photons = spekpy.Spek(kvp=kvp, th=12).get_spectrum()
        stopped = 1 - np.exp(-0.4 * resolve("CsI").mu_per_mm(kev))
        return np.sum(
            photons * kev * stopped * np.exp(-aluminium_mm * resolve("Al").mu_per_mm(kev))
        )

    expected = np.array([signal(86.4, 2), signal(86.4, 12)]) / signal(80, 2)
    assert [found[0, 0], found[32, 32]] == pytest.approx(expected, rel=0.003) and expected[0] > 1.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"realism.detector_blur_mm": 50}, "would reach over 48 pixels"),
        ({"realism.voltage_drift": 0.01}, r"needs \[\[spectra\]\] that each have a kvp"),
        (belt() | {"scanner.tilt_deg": 5}, "tilt_deg does not apply"),
        ({"belt": {"speed_mm_s": 500, "line_rate_hz": 1}}, "mm a line"),
    ],
)
def test_a_scanner_that_cannot_be_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        TupleSource(load_recipe("demo", changes))


@pytest.mark.parametrize("sigma", [0.1, 0.3, 0.69, 0.71, 2, 30])
def test_every_blur_has_the_width_that_was_asked_for(sigma):
    response = gaussian_responses(512, np.array([sigma]))[0]
    for taps in (blur_weights(sigma), np.fft.irfft(response, norm="forward")[np.arange(-200, 201)]):
        places = np.arange(len(taps)) - len(taps) // 2
        assert (taps.sum(), np.sqrt(taps @ places**2)) == pytest.approx(
            (1, sigma), rel=0.01, abs=0.01
        )
