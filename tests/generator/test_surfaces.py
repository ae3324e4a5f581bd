"""Surfaces of labels, how they are drawn, and the grey fields beside them."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from scipy import ndimage

from support.reference import dense_lengths, look_up
from support.shapes import ball, centres_mm, relative_l2
from xrayfeed.generator.models.model import Texture
from xrayfeed.generator.radiographs.scenes import plan
from xrayfeed.generator.source import TupleSource
from xrayfeed.generator.surfaces.faces import face_counts
from xrayfeed.generator.surfaces.of_labels import surface_of
from xrayfeed.protocol import load_recipe

SLANTED = {"scanner.angle_deg": 33, "scanner.tilt_deg": 14}


def blobs(side, sigma, seed=0):
    """Three labels that meet one another and the air."""
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, *[side] * 3)), (0, *[sigma] * 3)
    )
    return ((noise[0] > 0) + 2 * (noise[1] > 0)).astype(np.uint8)


def enclosed_volume(surface, label):
    a, b, c = surface.vertices[surface.triangles[:, :3].T]
    sign = 1 * (surface.triangles[:, 3] == label) - (surface.triangles[:, 4] == label)
    return np.einsum("t,ti,ti", sign, a, np.cross(b, c)) / 6


def image_of(recipe, device):
    return TupleSource(recipe, device).generate(0, 0, 1)["image"][0, 0]


def test_smoothing_keeps_each_volume_and_small_things():
    labels = ball((90,) * 3, 1, 42) + ball((90,) * 3, 1, 20, (9, 0, 0))
    labels[20, 45, 45], labels[30:32, 20:22, 40:42], labels[45, 45, 8:20] = 3, 4, 5
    faces = int(face_counts(labels).sum())
    surface = surface_of(labels, faces, False, 2000, 20.0, 1.0)
    assert len(surface.triangles) < faces / 10
    for label in range(1, 6):
        voxels = np.count_nonzero(labels == label)
        assert enclosed_volume(surface, label) == pytest.approx(voxels, rel=1e-4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    angle_deg=st.sampled_from([0, 45, 90]) | st.floats(-180, 180),
    turn_deg=st.sampled_from([0, 180]),
    elastic_mm=st.sampled_from([0, 2]),
    pixel_mm=st.sampled_from([0.25, 1, 2]),
)
def test_no_pixel_leaks_between_triangles(
    recipe_of, device, seed, angle_deg, turn_deg, elastic_mm, pixel_mm
):
    """A crossing that is lost, or counted twice, would add its distance from the axis."""
    labels = np.pad(1 + blobs(20, 1.5, seed % 4) % 3, 2, constant_values=1)
    changes = {
        "scanner.angle_deg": angle_deg,
        "scanner.pixel_mm": pixel_mm,
        "scanner.rows": 128,
        "scanner.columns": 128,
        "deformation.rotation_deg": [-turn_deg, turn_deg],
        "deformation.elastic_mm": elastic_mm,
        "labels": [],
    }

    def images(**mu_per_mm):
        recipe = recipe_of(labels, 1, changes | {"object.mu_per_mm": mu_per_mm})
        return TupleSource(recipe, device).generate(seed, 0, 4)["image"] / 0.01

    whole = images(a=0.01, b=0.01, c=0.01)
    for name in "abc":
        own = images(**dict.fromkeys("abc", 0) | {name: 0.01})
        # Where two edges of a folded surface cross, a sliver's depth is known only roughly.
        assert (own >= -0.05).all() and (own <= whole + 0.05).all()
    assert whole.min() > -0.05 and whole.max() < 24 * 3**0.5 + 4 * elastic_mm
    # Inside its outline, a box has no hole and no spike.
    inside = ndimage.minimum_filter(ndimage.median_filter(whole, (1, 1, 3, 3)), (1, 1, 5, 5)) > 20
    assert (whole[inside] > 15).all()


@pytest.mark.parametrize("preset", ["avocado", "clay", "conveyor"])
def test_bands_of_rows_give_the_same_tuples(device, monkeypatch, preset):
    size = {"scanner.rows": 70, "scanner.columns": 90, "scanner.pixel_mm": 2}
    recipe = load_recipe(
        preset,
        size
        | {"object.models.binning": 4}
        | ({"belt.speed_mm_s": 2000} if preset == "conveyor" else {}),
    )
    whole = TupleSource(recipe, device).generate(0, 0, 4)
    monkeypatch.setattr(plan, "_MOST_SAMPLES", 20_000)
    source = TupleSource(recipe, device)
    assert source.sampler.sample(0, 0, 1).scenes["band_rows"] < 35
    for name, array in source.generate(0, 0, 4).items():
        assert np.array_equal(array, whole[name]), name


def dense_image(recipe, mu_per_mm, voxel_mm):
    """Of a volume of up to 200 values."""
    values, numbers = np.unique(np.append(0, mu_per_mm), return_inverse=True)
    volume, middle = (1 + numbers[1:]).reshape(mu_per_mm.shape), np.divide(mu_per_mm.shape[::-1], 2)
    reach_mm = np.linalg.norm(middle) * voxel_mm + 1
    lengths_mm = dense_lengths(
        lambda mm: look_up(volume, mm / voxel_mm + middle),
        1 + len(values),
        recipe.scanner,
        reach_mm,
        voxel_mm / 4,
        2,
    )
    return lengths_mm @ np.append(0, values)


def test_labels_too_fine_for_triangles_are_sampled(recipe_of, device):
    labels = np.pad(1 + (blobs(76, 1) > 1), 2, constant_values=1).astype(np.uint8)
    recipe = recipe_of(labels, 0.5, SLANTED | {"scanner.pixel_mm": 0.9, "scanner.rows": 41})
    assert TupleSource(recipe, device).sampler.library.fields.size == 1
    expected = dense_image(recipe, labels * 0.01, 0.5)
    assert relative_l2(image_of(recipe, device)[::2, ::2], expected) < 0.015


@pytest.mark.parametrize("side", [60, 200])
def test_grey_values_lie_where_they_did_also_outside_of_the_labels(recipe_of, device, side):
    voxel_mm, shape = 30 / side, (side // 2, side, side)
    z, y, x = centres_mm(shape, voxel_mm)
    levels = np.rint(9 * np.sin(x / 2 + z) * np.cos(y / 3) + 10).astype(np.int8) * (x + y < 8)
    labels = ball(shape, voxel_mm, 6)
    view = SLANTED | {"scanner.pixel_mm": 2 * voxel_mm, "scanner.rows": 31, "scanner.columns": 91}
    recipe = recipe_of(labels, voxel_mm, view, texture=Texture(levels, 1e-3))
    expected = dense_image(recipe, labels * 0.01 + levels * 1e-3, voxel_mm)
    # Where grey values end sharply, a path is known to half a step.
    assert relative_l2(image_of(recipe, device)[::2, ::2], expected) < 0.02


def test_a_texture_moves_with_its_labels(recipe_of, device):
    """Grey values that take a label's attenuation away leave only their outline's sampling."""
    labels = ball((64,) * 3, 0.5, 14)
    moved = {
        "deformation.rotation_deg": [-90, 90],
        "deformation.elastic_mm": 2,
        "scanner.pixel_mm": 1,
    }
    plain = image_of(recipe_of(labels, 0.5, moved), device)
    texture = Texture(labels.astype(np.int8) * np.int8(-100), 1e-4)
    rest = image_of(recipe_of(labels, 0.5, moved, texture=texture), device)
    assert np.linalg.norm(rest) < 0.025 * np.linalg.norm(plain)
