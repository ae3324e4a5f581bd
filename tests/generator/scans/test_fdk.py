"""FDK against balls in closed form, and against ASTRA."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import ndimage

from support.scans import BALLS, DETECTOR_MM, PIXEL_MM, SOURCE_MM, depths, rig, truth
from xrayfeed.generator.scans.fdk.weights import ray_weights_rad
from xrayfeed.generator.scans.geometry.orbit import Geometry
from xrayfeed.generator.scans.reconstruction import fdk_on
from xrayfeed.protocol.errors import InputError

TURN = np.arange(120) * 3.0
RIGS = {
    "plain": (TURN, {}),
    "repeated last view": (np.arange(121) * 3.0, {}),
    "past a turn, backwards": (40 - np.arange(135) * 2.9, {}),
    "shuffled": (np.random.default_rng(0).permutation(TURN), {}),
    "short scan": (np.arange(108) * 2.0, {}),
    "three quarters": (np.arange(90) * 3.0, {}),
    "misaligned": (TURN, {"offset": 3.3, "tilt_deg": 2.5, "beam_row": -4}),
    "axis beside the beam": (TURN, {"offset": -9, "axis_mm": 7}),
    "parallel": (np.arange(90) * 2.0, {"parallel": True, "offset": -2.2}),
}


@pytest.mark.parametrize("name", RIGS)
def test_balls_come_back_in_their_places(device, name):
    angles_deg, options = RIGS[name]
    vectors = rig(angles_deg, **options)
    geometry = Geometry.from_vectors(vectors, 48, 64)
    images = depths(vectors, parallel=name == "parallel")
    volume = fdk_on(device, geometry).reconstruct(images)
    expected, clear = truth(geometry)
    inside = clear & (expected > 0)
    # FDK loses about a per cent at this cone's 10 degrees, and is exact only near the middle.
    assert volume[inside].mean() == pytest.approx(expected[inside].mean(), rel=0.012)
    errors = np.square(volume - expected)
    assert errors[16:32][clear[16:32]].mean() ** 0.5 < 0.001 and errors[clear].mean() ** 0.5 < 0.003
    for ball in BALLS[1:]:
        own = truth(geometry, [ball])[0]
        near = ndimage.binary_dilation(own)
        found = ndimage.center_of_mass(np.where(near, volume - 0.04, 0))
        assert found == pytest.approx(ndimage.center_of_mass(own), abs=0.2)


@pytest.mark.parametrize("short", [False, True])
def test_a_fan_beam_undoes_astras_projection(device, short):
    astra = pytest.importorskip("astra")
    y, x = np.mgrid[-63.5:64, -63.5:64]
    image = np.exp(-((x - 20) ** 2 + (y + 9) ** 2) / 200) + np.exp(
        -((x + 15) ** 2 / 400 + y**2 / 50)
    )
    angles_rad = np.radians(np.arange(230 if short else 360))
    fan = astra.geom_2vec(astra.create_proj_geom("fanflat", 2, 128, angles_rad, 200, 200))
    projector = astra.create_projector("line_fanflat", fan, astra.create_vol_geom(128, 128))
    sinogram = astra.create_sino(image[::-1].astype(np.float32), projector)[1]
    geometry = Geometry(200, 400, 2, 1, 128, np.degrees(angles_rad))
    made = fdk_on(device, geometry).reconstruct(sinogram[:, None])[0]
    assert np.linalg.norm(made - image) < 0.02 * np.linalg.norm(image)


def test_a_cone_beam_matches_astras_fdk(real_gpu):
    import astra

    vectors = rig(TURN)
    geometry, images = Geometry.from_vectors(vectors, 48, 64), depths(vectors)
    cone = astra.create_proj_geom("cone_vec", 48, 64, geometry.vectors())
    config = astra.astra_dict("FDK_CUDA")
    config["ProjectionDataId"] = astra.data3d.create("-sino", cone, images.swapaxes(0, 1))
    config["ReconstructionDataId"] = astra.data3d.create("-vol", astra.create_vol_geom(64, 64, 48))
    astra.algorithm.run(astra.algorithm.create(config))
    theirs, clear = astra.data3d.get(config["ReconstructionDataId"]), truth(geometry)[1]
    ours = fdk_on(real_gpu, geometry).reconstruct(images)
    assert np.linalg.norm((ours - theirs)[clear]) < 0.04 * np.linalg.norm(theirs[clear])


def test_an_object_that_leaves_the_field_has_no_bright_rim():
    ball = [((0, 0, 0), 36, 0.04)]
    geometry = Geometry.from_vectors(rig(TURN), 1, 64)
    [plane] = fdk_on("cpu", geometry).reconstruct(depths(rig(TURN), 1, 64, ball))
    assert plane.max() < 0.05 and plane[32, 32] == pytest.approx(0.04, rel=0.05)


def test_the_filter_works_on_a_few_views_at_a_time():
    geometry = Geometry(SOURCE_MM, DETECTOR_MM, 0.5, 128, 128, np.arange(720) / 2)
    images, fdk = np.zeros((720, 128, 128), np.float32), fdk_on("cpu", geometry)
    fdk_on("cpu", Geometry(SOURCE_MM, DETECTOR_MM, 1, 2, 16, TURN)).reconstruct(
        images[:120, :2, :16]
    )
    tracemalloc.start()
    volume = fdk.reconstruct(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + images.nbytes < 1.5 * (volume.nbytes + images.nbytes)


@given(st.floats(215, 720), st.integers(60, 400), st.floats(-400, 400), st.booleans())
def test_every_line_counts_once(span_deg, views, first_deg, backwards):
    angles_deg = first_deg + np.arange(views) * span_deg / views * (-1 if backwards else 1)
    weights = ray_weights_rad(Geometry(SOURCE_MM, DETECTOR_MM, PIXEL_MM, 1, 64, angles_deg))
    # A column and its mirror image measure the same lines, which fill a turn between them.
    assert (weights + weights[:, ::-1]).sum(axis=0) == pytest.approx(2 * np.pi, rel=0.02)


@given(st.floats(-9, 9), st.floats(-5, 5), st.floats(-9, 9), st.floats(-5, 5))
def test_view_vectors_survive_import_and_export(offset, tilt_deg, beam_row, axis_mm):
    vectors = rig(TURN[:9], offset, tilt_deg, beam_row, axis_mm)
    geometry = Geometry.from_vectors(vectors, 48, 64)
    assert geometry.axis_tilt_deg == pytest.approx(tilt_deg, abs=1e-6)
    assert np.allclose(geometry.vectors(), vectors, atol=0.02 + abs(axis_mm * tilt_deg) / 50)


@pytest.mark.parametrize("mirrored", [0, 1, 2])
def test_a_mirrored_frame_gives_the_same_distances_and_offsets(mirrored):
    vectors = rig(TURN, 3, 1, 2).reshape(-1, 4, 3)
    vectors[..., mirrored] *= -1
    made = Geometry.from_vectors(vectors.reshape(-1, 12), 48, 64)
    found = made.source_object_mm, made.source_detector_mm, *made.foot_pixels, made.axis_tilt_deg
    assert found == pytest.approx((SOURCE_MM, DETECTOR_MM, 3, 2, 1))
    assert np.diff(made.angles_deg) == pytest.approx(3)


def test_a_helix_is_refused():
    vectors = rig(TURN)
    vectors[:, [2, 5]] += np.linspace(0, 10, 120)[:, None]
    with pytest.raises(InputError, match="from a circular orbit"):
        Geometry.from_vectors(vectors, 48, 64)
