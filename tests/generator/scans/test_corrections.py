"""What is estimated from a scan's own images: axis, flat field, faults, hardening and noise."""

import numpy as np
import pytest
from scipy import ndimage

from support.scans import BALLS, GIVEN, counts, depths, rig, truth, write_series
from xrayfeed.generator.scans.calibration import calibrate_sample
from xrayfeed.generator.scans.corrections.depths import read_depths, remove_rings
from xrayfeed.generator.scans.corrections.hardening import fit_hardening
from xrayfeed.generator.scans.projections import load_projections
from xrayfeed.generator.scans.reconstruction import reconstruct
from xrayfeed.generator.scans.scan import open_scan
from xrayfeed.protocol.errors import InputError
from xrayfeed.protocol.recipes.schema.radiographs import Noise

TURN = np.arange(120) * 3.0
PLAIN = depths(rig(TURN))


@pytest.fixture
def scan_of(tmp_path):
    def make(images, **given):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", images)
        return open_scan(path, **GIVEN | given)

    return make


@pytest.mark.parametrize(
    ("angles_deg", "given", "offset", "tilt_deg"),
    [
        (TURN, {}, 0, 0),
        (-TURN, {}, -4.3, 1.5),
        (TURN, {"axis": "horizontal"}, 2.6, -2),
        (TURN, {"binning": 2}, 3.5, 0),
        (np.arange(110) * 2.0, {"step_deg": 2}, 1.7, 3),
        (np.arange(180.0), {"parallel": True}, -6.4, 0),
    ],
)
def test_the_axis_and_the_direction_are_found(scan_of, angles_deg, given, offset, tilt_deg):
    parallel = "parallel" in given
    images = depths(rig(angles_deg, offset, tilt_deg, parallel=parallel), parallel=parallel)
    images = np.rot90(images, -1, (1, 2)) if "axis" in given else images
    found = load_projections(scan_of(counts(images, 5000), **given))
    assert found.axis_in_files()["axis_offset_pixels"] == pytest.approx(offset, abs=0.15)
    # Only the two small balls show a tilt, and 0.5 degrees moves them by 0.05 pixels.
    assert found.geometry.axis_tilt_deg == pytest.approx(tilt_deg, abs=0.5)
    assert found.geometry.angles_deg == pytest.approx(angles_deg)


def test_a_stated_axis_that_is_wrong_is_named_and_refused(scan_of):
    found = load_projections(scan_of(counts(PLAIN), axis_offset_pixels=3, check=False))
    assert found.geometry.axis_offset_pixels == 3
    assert any("stated to be off by 3.00 pixels" in remark for remark in found.scan.remarks)
    with pytest.raises(InputError, match="views do not agree"):
        load_projections(scan_of(counts(PLAIN), axis_offset_pixels=3))


def test_images_that_are_no_scan_are_refused(scan_of):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random((60, 48, 64)), (0, 1, 1))
    with pytest.raises(InputError, match="do not mirror each other"):
        load_projections(scan_of(noise, values="log"))


@pytest.mark.parametrize(
    ("images", "given", "message"),
    [
        (counts(depths(rig(TURN), balls=[((0, 0, 0), 45, 0.02)])), {}, "`open_beam_count`"),
        (65535 - counts(PLAIN, 50000), {}, "seem inverted"),
        (65535 - counts(PLAIN, 9000), {}, "seem inverted"),
        (65535 - counts(PLAIN, 50000), {"open_beam_count": 50000}, "seem inverted"),
        (-PLAIN, {}, "seem inverted|negative|`values="),
        (counts(PLAIN, 50000).view("i2"), {}, "readings are negative"),
        (counts(PLAIN).clip(0, 15000), {}, "saturated at 15000.*`open_beam_count`"),
    ],
)
def test_readings_that_would_give_a_wrong_volume_are_refused(scan_of, images, given, message):
    with pytest.raises(InputError, match=message):
        read_depths(scan_of(images, **given))


def test_a_saturated_scan_is_right_with_its_open_beam_and_a_noiseless_one_without(scan_of):
    clipped = read_depths(scan_of(counts(PLAIN).clip(0, 17000), open_beam_count=20000)).images
    assert np.abs(clipped - PLAIN).mean() < 0.01
    noiseless = read_depths(scan_of((65535 * np.exp(-PLAIN)).round().astype("u2"))).images
    assert np.abs(noiseless - PLAIN).max() < 1e-3


def test_a_grain_on_the_axis_is_no_dead_pixel(scan_of):
    grain = PLAIN / 4
    grain[:, 20, 32] += 0.8
    assert read_depths(scan_of(counts(grain))).images[:, 20, 32] == pytest.approx(
        grain[:, 20, 32], abs=0.08
    )


def test_a_collimators_shadow_is_no_object(scan_of):
    raw = counts(PLAIN)
    raw[..., :4] = raw[..., -2:] = raw[:, :2] = 60
    assert np.abs(read_depths(scan_of(raw)).images - PLAIN).mean() < 0.01


def test_missing_flats_drift_and_dead_pixels_are_mended(scan_of):
    rng = np.random.default_rng(1)
    gain = rng.uniform(0.95, 1.05, (48, 1)) * np.linspace(0.95, 1.05, 64)
    raw = counts(PLAIN - np.log(gain * rng.uniform(0.96, 1.04, (120, 1, 1))), 40000).astype("f4")
    raw[:, 20, 30], raw[:, 5, 40], raw[:, :, 25], raw[7, 30, 30] = 0, 65535, 900, np.nan
    scan = scan_of(raw)
    images, open_beam_count = read_depths(scan)
    error = np.abs(images - PLAIN)
    assert np.delete(error, 25, axis=2).mean() < 0.007 and error[..., 25].mean() < 0.06
    assert error[:, 20, 30].mean() < 0.1 > error[:, 5, 40].mean()
    assert open_beam_count == pytest.approx(40000, rel=0.03)
    assert "Replaced 50 dead pixels by their neighbours." in scan.remarks


def test_rings_go_and_a_tube_on_the_axis_stays():
    stripes = np.random.default_rng(2).normal(0, 0.02, (48, 64)).astype(np.float32)
    images = PLAIN * 0.1 + stripes
    remove_rings(images)
    assert (images - PLAIN * 0.1).std() < 0.6 * stripes.std()
    tube = depths(rig(TURN), 8, 128, [((0, 0, 0), 20, 0.5), ((0, 0, 0), 19, -0.5)])
    kept = tube + stripes[:8, :1] / 10 * stripes[0].repeat(2) * 50
    remove_rings(kept)
    assert kept.max() == pytest.approx(tube.max(), rel=0.05)


def hardened(linear):
    return -np.log(0.5 * np.exp(-0.5 * linear) + 0.5 * np.exp(-2 * linear))


@pytest.mark.parametrize("curve", [hardened, np.array])
def test_cupping_is_corrected_only_where_there_is_some(scan_of, curve):
    projections = load_projections(scan_of(counts(curve(PLAIN))))
    expected, clear = truth(projections.geometry)
    body = clear & (expected == 0.04)
    raw, corrected = (reconstruct(projections, "cpu", False, each)[body] for each in (False, None))
    assert corrected.std() / corrected.mean() < 0.03
    assert (raw.std() / raw.mean() > 0.05) == (curve is hardened) == (raw != corrected).any()
    assert corrected.mean() == pytest.approx(raw.mean(), rel=0.05)


@pytest.mark.parametrize("rind_mm", [2.5, 4, 6])
@pytest.mark.parametrize("others", [[], BALLS[1:]])
def test_a_rind_is_not_taken_for_hardening(scan_of, rind_mm, others):
    balls = [((1, 0, 0), 20, 0.06), ((1, 0, 0), 20 - rind_mm, -0.012), *others]
    projections = load_projections(scan_of(counts(depths(rig(TURN), balls=balls)), check=False))
    volume, (expected, clear) = reconstruct(projections, "cpu"), truth(projections.geometry, balls)
    assert volume[clear & np.isclose(expected, 0.048)].mean() == pytest.approx(0.048, rel=0.03)
    assert np.quantile(volume[np.isclose(expected, 0.06)], 0.75) == pytest.approx(0.06, rel=0.04)


def test_noise_is_not_fitted_on_shuffled_views(scan_of):
    raw = counts(PLAIN, 6400, 1.17)
    assert calibrate_sample(scan_of(raw)).photons_per_count == pytest.approx(1.17, rel=0.1)
    with pytest.raises(InputError, match="do not follow each other"):
        calibrate_sample(scan_of(np.random.default_rng(0).permutation(raw)))


def test_the_hardening_curve_is_recovered_past_outliers():
    rng = np.random.default_rng(3)
    linear = rng.uniform(0, 3, 20000)
    measured = hardened(linear) + rng.normal(0, 0.01, 20000) + 0.5 * (rng.random(20000) < 0.05)
    shares, factors = np.array(fit_hardening(linear, measured).hardening).T
    x = np.linspace(0, 3, 9)
    assert -np.log(np.exp(-np.outer(x, factors)) @ shares) == pytest.approx(hardened(x), abs=0.006)


@pytest.mark.parametrize("flats", [0, 8])
def test_the_two_noise_parameters_are_fitted(tmp_path, flats):
    detector = {"open_beam": 6400, "per_count": 1.17, "sigma": 40, "dark": 300}
    write_series(tmp_path, counts(depths(rig(np.arange(120) / 4)), **detector))
    flicker = np.random.default_rng(4).normal(0, 0.02, (flats, 1, 1))
    write_series(
        tmp_path, counts(np.zeros((flats, 48, 64)) + flicker, **detector, seed=1), "io{}.tif"
    )
    write_series(tmp_path, counts(np.full((8, 48, 64), 99), **detector, seed=2), "di{}.tif")
    found = calibrate_sample(open_scan(tmp_path))
    assert found[:3] == pytest.approx((6400, 1.17, 40), rel=0.04 if flats else 0.1)
    assert found.blur_pixels == 0 and ("flats" in found.source) == bool(flats)


def test_blur_is_fitted_and_averaged_flats_are_not_believed(tmp_path):
    raw = counts(np.zeros((60, 48, 64)), 6400).astype(np.float32)
    raw = ndimage.gaussian_filter(raw, (0, 0.8, 0.8), mode="wrap")
    write_series(
        write_series(tmp_path, raw[:40]), raw[40:].reshape(4, 5, 48, 64).mean(axis=1), "io{}.tif"
    )
    scan = open_scan(tmp_path)
    found = calibrate_sample(scan)
    assert found.blur_pixels == pytest.approx(0.8, abs=0.05)
    assert found.open_beam_variance == pytest.approx(raw.var(), rel=0.06)
    assert any("may be averages" in remark for remark in scan.remarks)


def test_the_noise_of_transmissions_fits_into_a_recipe(scan_of):
    noise = Noise(**calibrate_sample(scan_of(counts(PLAIN, 40000) / 40000)).noise_section())
    assert noise.open_beam_count[0] * noise.photons_per_count == pytest.approx(40000, rel=0.25)


def test_noiseless_images_cannot_be_calibrated(scan_of):
    with pytest.raises(InputError, match="none that varies"):
        calibrate_sample(scan_of(PLAIN))
