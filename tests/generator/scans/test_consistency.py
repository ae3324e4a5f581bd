"""Scans whose views one object explains are reconstructed, and all others are refused."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from support.scans import BALLS, GIVEN, counts, depths, rig, truth, write_series
from xrayfeed.generator.scans.projections import load_projections
from xrayfeed.generator.scans.reconstruction import reconstruct, refuse_cut_object
from xrayfeed.generator.scans.scan import open_scan
from xrayfeed.protocol.errors import InputError

TURN, RANDOM = np.arange(72) * 5.0, np.random.default_rng(0)
PLAIN = depths(rig(TURN))
WIDE = [((0, 0, 0), 50, 0.015), *((RANDOM.uniform(-25, 25, 3), 3, 0.04) for _ in range(20))]


@pytest.fixture
def load(tmp_path):
    def call(images, **given):
        np.save(tmp_path / "s.npy", counts(images))
        return load_projections(open_scan(tmp_path / "s.npy", **GIVEN | given))

    return call


def replaced(numbers, views):
    images = PLAIN.copy()
    images[numbers] = views
    return images


def jittered(axis):
    return np.array([np.roll(view, RANDOM.integers(-2, 3), axis) for view in PLAIN])


def laminography(tilt_deg):
    tilted = Rotation.from_euler("x", tilt_deg, degrees=True).apply(rig([0]).reshape(4, 3))
    turns = (Rotation.from_euler("z", angle, degrees=True) for angle in TURN)
    return depths(np.array([turn.apply(tilted).ravel() for turn in turns]))


WRONG = {
    "shuffled": (RANDOM.permutation(PLAIN), {}, "do not agree|out of order"),
    "sorted as text": (PLAIN[sorted(range(72), key=str)], {}, "do not agree|out of order"),
    "two swapped": (replaced([10, 30], PLAIN[[30, 10]]), {}, r"\[(10|30)\] does not agree"),
    "a lost frame": (replaced(30, 8), {}, r"\[30\] does not agree.*lost frame"),
    "a flat": (replaced(9, 0), {}, r"\[9\] does not agree.*a flat"),
    "jitter sideways": (jittered(1), {}, "do not agree"),
    "jitter up and down": (jittered(0), {}, "do not agree"),
    "a tilted axis": (laminography(25), {}, "do not agree"),
    "two turns": (np.r_[PLAIN[::2], PLAIN[::2]], {}, "do not agree"),
    "a horizontal axis": (PLAIN.swapaxes(1, 2), {}, "`axis='horizontal'`"),
    "a turn called 200 degrees": (
        PLAIN,
        {"span_deg": 200},
        "last view lies 35. degrees from the first, and not 197",
    ),
    "300 degrees called a turn": (PLAIN[:60], {"span_deg": 360}, "last view lies 29. degrees"),
    "a third of a turn": (PLAIN[:24], {"step_deg": 5}, "under half a turn"),
    "shuffled, and wider than the detector": (
        depths(rig(RANDOM.permutation(TURN)), balls=WIDE),
        {"open_beam_count": 20000},
        "do not agree|out of order",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_views_that_do_not_agree_are_refused(load, name):
    images, given, message = WRONG[name]
    with pytest.raises(InputError, match=message):
        load(images, **given)


AWKWARD = {
    "round": (depths(rig(TURN), balls=[((0, 0, 0), 20, 0.04)]), {}),
    "short": (PLAIN[:44], {"step_deg": 5}),
    "twelve views": (PLAIN[::6], {}),
    "starved": (6 * PLAIN, {}),
    "hardened": (np.log1p(3 * PLAIN), {}),
    "one small bead, far out": (depths(rig(TURN), balls=[((22, 0, 12), 1.5, 0.3)]), {}),
    "wider than the detector": (depths(rig(TURN), balls=WIDE), {"open_beam_count": 20000}),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_scans_that_are_right_pass(load, name):
    images, given = AWKWARD[name]
    geometry = load(images, **given).geometry
    assert abs(geometry.axis_offset_pixels) < 0.3
    assert abs(geometry.angles_deg[1]) == pytest.approx(given.get("step_deg", 360 / len(images)))


def test_a_model_needs_the_whole_width_of_its_object(load):
    images, given = AWKWARD["wider than the detector"]
    with pytest.raises(InputError, match="only its core"):
        refuse_cut_object(load(images, **given))
    refuse_cut_object(load(images, check=False, **given))


@pytest.mark.parametrize(("offset", "columns"), [(-11, 32), (14, 40)])
def test_a_half_fan_gives_the_whole_object(load, device, offset, columns):
    projections = load(depths(rig(np.arange(120) * 3.0, offset), columns=columns))
    refuse_cut_object(projections)
    expected, clear = truth(projections.geometry)
    assert np.count_nonzero(expected) == pytest.approx(4 / 3 * np.pi * (20**3 - 5**3), rel=0.01)
    error = (reconstruct(projections, device, hardening=False) - expected)[clear]
    assert np.abs(error).mean() < 0.002


@pytest.mark.parametrize(
    "stated",
    [
        "Optical Axis (line)=40\nCamera to Source (mm)=180\nObject to Source (mm)=120\n"
        "Image Pixel Size (um)=1000\nNumber of Rows=48",
        "SrcToObject=120\nSrcToDetector=180\nDetectorPixelSizeX=1.5\nDetectorPixelsY=48\n"
        "DetectorOffsetY=24",
    ],
    ids=["Bruker", "Nikon"],
)
@pytest.mark.parametrize("row", [-16, 16])
def test_the_views_say_on_which_side_a_stated_beam_row_lies(tmp_path, stated, row):
    beads = [((24 * np.cos(k), 24 * np.sin(k), 3 * k - 6), 2, 0.3) for k in (0, 2, 4)]
    write_series(tmp_path, counts(depths(rig(TURN, beam_row=row), balls=[BALLS[1], *beads])))
    (tmp_path / "scan.log").write_text(stated)
    projections = load_projections(open_scan(tmp_path))
    assert projections.geometry.beam_row_pixels == row
    volume = reconstruct(projections, "cpu")
    assert ndimage.uniform_filter(volume, 2).max() == pytest.approx(0.3, rel=0.1)
