"""Path lengths against closed forms and against ASTRA."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from support.reference import rays, view_vectors
from support.shapes import ball, centres_mm, relative_l2
from xrayfeed.generator.models.builtin import builtin_model
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol.errors import InputError

KEEP_ALL = {"material": "b", "host": "a", "classes": [{"fraction": [1e-9, 1], "cells": 1}]}
OBJECT_AS_SCANNED = {
    "material": "b",
    "host": "a",
    "counts": [1],
    "placement": "scanned",
    "min_voxels": 1,
}


def path_mm(recipe, device):
    return TupleSource(recipe, device).generate(0, 0, 1)["image"][0, 0] / 0.01


def box_chords_mm(scanner, half_xyz_mm):
    source, direction = rays(scanner)
    with np.errstate(divide="ignore"):
        a, b = (-half_xyz_mm - source) / direction, (half_xyz_mm - source) / direction
    return (np.maximum(a, b).min(axis=-1) - np.minimum(a, b).max(axis=-1)).clip(0)


@pytest.mark.parametrize("voxel_mm", [0.15, (0.2, 0.15, 0.15), (0.15, 0.15, 0.2)])
@pytest.mark.parametrize(("angle_deg", "tilt_deg"), [(0, 0), (37, -20)])
def test_a_sphere_has_the_chords_of_a_sphere(recipe_of, device, voxel_mm, angle_deg, tilt_deg):
    centre_mm = np.array([1.0, -0.5, 2.0])
    view = {"scanner.angle_deg": angle_deg, "scanner.tilt_deg": tilt_deg, "scanner.pixel_mm": 0.8}
    recipe = recipe_of(ball((170,) * 3, voxel_mm, 10, centre_mm), voxel_mm, view)
    source, direction = rays(recipe.scanner)
    miss_mm = np.linalg.norm(np.cross(centre_mm - source, direction), axis=-1)
    chords_mm = 2 * np.sqrt((100 - miss_mm**2).clip(0))
    ours = path_mm(recipe, device)
    # Voxelising moves each surface by up to half a voxel's diagonal, which slanted rays magnify.
    assert np.abs(ours - chords_mm)[miss_mm < 7].max() < 0.3 / np.sqrt(1 - 0.49)
    assert ours.sum() == pytest.approx(chords_mm.sum(), rel=2e-3)
    assert not ours[miss_mm > 10.2].any()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.tuples(*[st.integers(1, 70)] * 3),
    voxel_mm=st.tuples(*[st.floats(0.1, 0.8)] * 3),
    angle_deg=st.sampled_from([0, 45, 90, 180]) | st.floats(-360, 360),
    tilt_deg=st.sampled_from([0, 90]) | st.floats(-90, 90),
)
def test_a_box_has_the_chords_of_a_box(recipe_of, device, shape, voxel_mm, angle_deg, tilt_deg):
    view = {"scanner.angle_deg": angle_deg, "scanner.tilt_deg": tilt_deg}
    recipe = recipe_of(np.ones(shape, np.uint8), voxel_mm, view)
    # The only error is that of placing the corners, to 1/2048 of a pixel of 1 mm.
    half_mm, slack_mm = np.multiply(shape, voxel_mm)[::-1] / 2, 2e-3
    ours = path_mm(recipe, device)
    assert (ours >= box_chords_mm(recipe.scanner, half_mm - slack_mm) - 1e-3).all()
    assert (ours <= box_chords_mm(recipe.scanner, half_mm + slack_mm) + 1e-3).all()


@pytest.mark.parametrize("angle_deg", [0, 90, 180, 270])
def test_a_ray_along_voxel_faces_agrees_with_its_neighbours(recipe_of, device, angle_deg):
    # Two labels of equal attenuation alternate, so every step is at a boundary.
    labels = 1 + np.indices((20, 20, 20)).sum(axis=0) % 2
    changes = {"scanner.angle_deg": angle_deg, "object.mu_per_mm": {"b": 0.01}}
    centre = path_mm(recipe_of(labels, 1, changes), device)[31:34, 31:34]
    assert centre == pytest.approx(20, abs=0.01)


def test_the_longest_volume_is_traced_to_its_end(recipe_of, device):
    labels = np.ones((3, 4096, 3), np.uint8)
    labels[:, ::2] = 2
    changes = {"scanner.pixel_mm": 1e-4, "scanner.rows": 9, "scanner.columns": 9}
    assert path_mm(recipe_of(labels, 0.02, changes), device) == pytest.approx(122.88, rel=2e-3)


def test_voxels_ten_times_coarser_than_pixels(recipe_of, device):
    view = {"scanner.pixel_mm": 1, "scanner.angle_deg": 20, "scanner.rays_per_side": None}
    recipe = recipe_of(np.ones((2, 3, 4), np.uint8), 5, view)
    expected = box_chords_mm(recipe.scanner, np.array([10, 7.5, 5]))
    assert relative_l2(path_mm(recipe, device), expected) < 0.005


@pytest.mark.parametrize("shift_mm", [0.01, 0.23, 0.47, 0.88])
def test_a_wire_ten_times_finer_than_a_pixel_is_not_missed(recipe_of, device, shift_mm):
    changes = {
        "scanner.rays_per_side": None,
        "scanner.rows": 3,
        "deformation.translation_mm": {"x": shift_mm},
    }
    image = path_mm(recipe_of(np.ones((100, 1, 1), np.uint8), 0.1, changes), device)
    # A pixel is 1 mm wide at the wire, so a row sums to the wire's cross-section in mm2.
    assert image.sum(axis=1) == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize("as_object", [False, True])
def test_a_four_voxel_object_has_its_thickness(recipe_of, device, as_object):
    labels = np.ones((120, 120, 120), np.uint8)
    labels[70:74, 40:44, 61:65] = 2
    changes = {
        "foreign_objects" if as_object else "region_removal": (
            OBJECT_AS_SCANNED if as_object else KEEP_ALL
        ),
        "scanner.source_object_mm": 2000,
        "scanner.source_detector_mm": 4000,
        "scanner.rows": 300,
        "scanner.columns": 300,
        "scanner.pixel_mm": 0.25,
        "deformation.rotation_deg": [-180, 180],
        "deformation.elastic_mm": 0.5,
    }
    batch = TupleSource(recipe_of(labels, 0.25, changes), device).generate(0, 0, 32)
    volumes_mm3 = batch["thickness_mm"].sum(axis=(1, 2, 3)) * 0.125**2
    assert volumes_mm3.mean() == pytest.approx(1, rel=0.01)

    slanted = {"deformation": None, "scanner.angle_deg": 31, "scanner.tilt_deg": 17}
    changes = {key: value for key, value in changes.items() if not key.startswith("deformation")}
    centred = recipe_of(np.roll(labels, (-12, 18, -3), (0, 1, 2)), 0.25, changes | slanted)
    thickness_mm = TupleSource(centred, device).generate(0, 0, 1)["thickness_mm"][0, 0]
    assert thickness_mm == pytest.approx(box_chords_mm(centred.scanner, np.full(3, 0.5)), abs=0.005)


def test_no_single_voxel_is_stepped_over(recipe_of, device):
    random = np.random.default_rng(0)
    for _ in range(6):
        labels = np.ones((160, 160, 160), np.uint8)
        labels[tuple(random.integers(50, 110, 3))] = 2
        changes = {
            "region_removal": KEEP_ALL,
            "deformation.rotation_deg": [-180, 180],
            "deformation.elastic_mm": 2,
            "scanner.pixel_mm": 0.25,
            "scanner.rows": 256,
            "scanner.columns": 256,
        }
        batch = TupleSource(recipe_of(labels, 0.25, changes), device).generate(0, 0, 8)
        # Rays are half a voxel apart, so about four cross it; the warp changes its volume a little.
        voxels = batch["thickness_mm"].sum(axis=(1, 2, 3)) * 0.125**2 / 0.25**3
        # Seen along an axis and a little shrunk, it can be left with two of them, or one.
        assert voxels.min() > 0.2
        assert voxels.mean() == pytest.approx(1, abs=0.2)


def test_an_offset_detector_is_a_crop_of_a_larger_one(recipe_of, device):
    labels = ball((40,) * 3, 1, 15) + ball((40,) * 3, 1, 4, (6, 0, -5))
    view = {"scanner.angle_deg": 25, "scanner.tilt_deg": 10, "deformation.elastic_mm": 1}
    whole = path_mm(recipe_of(labels, 1, view), device)
    crop = {"scanner.rows": 21, "scanner.columns": 33}
    offsets = {"scanner.row_offset_mm": -10, "scanner.column_offset_mm": 14}
    part = path_mm(recipe_of(labels, 1, view | crop | offsets), device)
    assert part == pytest.approx(whole[17:38, 23:56], abs=0.01)


@pytest.mark.parametrize(("angle_deg", "tilt_deg"), [(0, 0), (120, 25)])
def test_image_mask_and_box_agree_on_left_and_right(recipe_of, device, angle_deg, tilt_deg):
    at_mm = np.array([9.0, -4.0, -7.0])
    labels = ball((48,) * 3, 1, 22) + ball((48,) * 3, 1, 3, at_mm)
    changes = {
        "foreign_objects": OBJECT_AS_SCANNED,
        "labels": ["mask", "thickness_mm", "boxes"],
        "object.mu_per_mm": {"b": 1},
        "scanner.angle_deg": angle_deg,
        "scanner.tilt_deg": tilt_deg,
    }
    recipe = recipe_of(labels, 1, changes)
    batch = TupleSource(recipe, device).generate(0, 0, 1)
    source, direction = rays(recipe.scanner)
    nearest = np.unravel_index((direction @ (at_mm - source)).argmax(), (65, 65))
    box = batch["boxes"][0, 0]
    assert (box[:2] + box[2:]) / 2 - 0.5 == pytest.approx(nearest[::-1], abs=1)
    if angle_deg == 0:
        assert nearest == (25, 41)  # +x is to the right, and +z down
    for blob in (batch["mask"][0, 0], batch["image"][0, 0] > 1):
        assert np.argwhere(blob).mean(axis=0) == pytest.approx(nearest, abs=0.7)


@pytest.mark.parametrize(
    ("side", "change"),
    [("source", {"scanner.source_object_mm": 15}), ("detector", {"scanner.source_object_mm": 385})],
)
def test_a_source_or_detector_inside_the_object_is_refused(recipe_of, side, change):
    with pytest.raises(InputError, match=rf"{side} lies 5 mm inside.*= \d+ and .* = 400"):
        TupleSource(recipe_of(np.ones((40,) * 3, np.uint8), 1, change), "cpu")


@pytest.fixture
def fruit(recipe_of):
    """An avocado with odd, unequal sides, and its attenuation."""
    size = {"scanner.rows": 191, "scanner.columns": 240, "scanner.pixel_mm": 1}

    def make(view, half_height=94):
        whole = builtin_model("avocado", binning=2).labels
        labels = whole[94 - half_height : 95 + half_height, 40:201, 30:209]
        return recipe_of(labels, 0.46, size | view), labels * np.float32(0.01)

    return make


def astra_window(mu, axes):
    z, y, x = (grid.ravel() for grid in centres_mm(mu.shape, 0.46))
    return [end for axis in (x, y, z)[:axes] for end in (axis[0] - 0.23, axis[-1] + 0.23)]


@pytest.mark.parametrize("angle_deg", [11, 123, 290])
# ASTRA's voxels are square. So are those of a slab, but the whole fruit's surfaces are smoothed.
@pytest.mark.parametrize(("half_height", "most"), [(2, 2e-4), (94, 8e-3)])
def test_the_central_slice_matches_astras_fan_projector(
    fruit, device, angle_deg, half_height, most
):
    astra = pytest.importorskip("astra")
    recipe, mu = fruit(
        {"scanner.angle_deg": angle_deg, "scanner.column_offset_mm": 3.3}, half_height
    )
    vectors = view_vectors(recipe.scanner)[:3, :2].reshape(1, 6)
    geometry = astra.create_proj_geom("fanflat_vec", 240, vectors)
    grid = astra.create_vol_geom(*mu.shape[1:], *astra_window(mu, 2))
    # In two dimensions, ASTRA's first row has the largest y.
    _, [theirs] = astra.create_sino(
        mu[half_height, ::-1], astra.create_projector("line_fanflat", geometry, grid)
    )
    assert relative_l2(path_mm(recipe, device)[95] * 0.01, theirs) < most


def test_the_whole_cone_matches_astra(fruit, real_gpu):
    astra = pytest.importorskip("astra")
    recipe, mu = fruit({"scanner.angle_deg": 33, "scanner.tilt_deg": 12})
    vectors = view_vectors(recipe.scanner).reshape(1, 12)
    geometry = astra.create_proj_geom("cone_vec", 191, 240, vectors)
    grid = astra.create_vol_geom(*mu.shape[1:], mu.shape[0], *astra_window(mu, 3))
    _, theirs = astra.create_sino3d_gpu(mu, geometry, grid)
    # ASTRA interpolates between voxels, where ours have sharp surfaces.
    assert relative_l2(path_mm(recipe, real_gpu) * 0.01, theirs[:, 0]) < 0.01
