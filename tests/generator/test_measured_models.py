"""What a model from a scan adds to tuples: texture, hardening, blur, roll, and single slices."""

import numpy as np
import pytest
from scipy import ndimage

from support.shapes import ball, centres_mm
from xrayfeed.generator.models.model import Texture
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe

SHAPE = (48, 48, 48)
HARDENING = (0.3, 0.4), (0.7, 3.0)


def images(recipe, device, count=1):
    return TupleSource(recipe, device).generate(0, 0, count)["image"][:, 0]


def test_texture_projects_as_the_same_contrast_in_labels_does(recipe_of, device):
    body, spot = ball(SHAPE, 1, 20), ball(SHAPE, 1, 7, (6, -3, 4))
    changes = {"deformation": {"elastic_mm": 3, "rotation_deg": [-90, 90], "scale": [0.8, 1.2]}}
    textured = recipe_of(body, 1, changes, texture=Texture((100 * spot).astype(np.int8), 1e-4))
    plain = images(load_recipe(textured, {"object.texture": False}), device, 4)
    extra = images(textured, device, 4) - plain
    expected = images(recipe_of(body + spot, 1, changes), device, 4) - plain
    # One sample a voxel places each of a chord's ends within half a voxel, of about ten.
    assert np.linalg.norm(extra - expected) < 0.07 * np.linalg.norm(expected)
    assert extra.sum() == pytest.approx(expected.sum(), rel=0.01)


def test_a_removed_defect_leaves_no_halo_in_the_texture(recipe_of, device):
    body, stone = ball(SHAPE, 1, 20), ball(SHAPE, 1, 4)
    halo = Texture((100 * (ball(SHAPE, 1, 5.5) - stone)).astype(np.int8), 1e-3)
    changes = {"foreign_objects": {"material": "b", "host": "a", "counts": [0]}}
    made = images(recipe_of(body + stone, 1, changes, texture=halo), device)
    assert np.allclose(made, images(recipe_of(body), device), atol=1e-5)


@pytest.mark.parametrize("scale", [0, 1, 1.4])
def test_the_hardening_curve_bends_depths_as_documented(recipe_of, device, scale):
    recipe = recipe_of(
        ball(SHAPE, 1, 20), 1, {"object.hardening_scale": scale}, hardening=HARDENING
    )
    linear = images(load_recipe(recipe, {"object.hardening": False}), device)
    measured = sum(share * np.exp(-factor * linear) for share, factor in HARDENING)
    expected = scale * measured + (1 - scale) * np.exp(-(0.3 * 0.4 + 0.7 * 3) * linear)
    assert linear.max() == pytest.approx(0.4, rel=0.02)
    assert np.allclose(images(recipe, device), -np.log(expected), atol=1e-5)


def test_blur_is_a_gaussian_on_intensity_and_keeps_the_stated_noise(recipe_of, device):
    sharp = recipe_of(ball(SHAPE, 1, 12))
    noise = {"open_beam_count": 1e9, "sigma_count": 0, "blur_pixels": 1.2, "noisy_flat": False}
    expected = ndimage.gaussian_filter(np.exp(-images(sharp, device)[0]), 1.2, mode="nearest")
    assert np.allclose(
        images(load_recipe(sharp, {"noise": noise}), device)[0], -np.log(expected), atol=2e-4
    )
    noise |= {"open_beam_count": 5000, "sigma_count": 30}
    counts = 5000 * np.exp(
        -images(load_recipe(sharp, {"noise": noise}), device, 200)[:, 5:12, 5:-5]
    )
    assert counts.var() == pytest.approx(5000 / 1.17 + 30**2, rel=0.06)


def test_a_roll_of_a_quarter_turns_the_image(recipe_of, device):
    recipe = recipe_of(
        ball(SHAPE, 1, 9, (11, 3, -6)), 1, {"scanner.angle_deg": 33, "scanner.tilt_deg": 5}
    )
    rolled = images(load_recipe(recipe, {"scanner.roll_deg": 90}), device)[0]
    assert np.allclose(rolled, np.rot90(images(recipe, device)[0], -1), atol=1e-3)


def disc(radius_mm, x_mm=0):
    _, y, x = centres_mm((1, 200, 200), 0.25)
    return (np.hypot(x - x_mm, y) < radius_mm).reshape(1, 200, 200).astype(np.uint8)


def test_a_slice_stays_in_its_plane_and_its_holes_pack_without_overlap(recipe_of, device):
    changes = {
        "scanner": {"source_object_mm": 60, "source_detector_mm": 120, "tilt_deg": 20},
        "scanner.rows": 1,
        "scanner.columns": 300,
        "scanner.pixel_mm": 0.5,
        "object.mu_per_mm": {"b": 0},
        "deformation": {"rotation_deg": [-180, 180], "translation_mm": [-3, 3], "elastic_mm": 1},
        "foreign_objects": {"material": "b", "host": "a", "counts": [[0, 16]], "gap_mm": 0},
        "foreign_objects.rotation_deg": [-180, 180],
        "foreign_objects.margin_mm": 2,
    }
    recipe = recipe_of(disc(24) + disc(4, 9), 0.25, changes)
    source = TupleSource(recipe, device)
    batch, holes = source.generate(0, 0, 64), source.sampler.sample(0, 0, 64)[0]["part_count"] - 1
    assert not batch["cut_off"].any()
    # Area fractions, wherever in the fan a hole lies.
    assert holes.max() > 8 and batch["defect_fraction"] == pytest.approx(holes / 36, rel=0.12)
    assert batch["defect_fraction"].sum() == pytest.approx(holes.sum() / 36, rel=0.015)
    scenes, _, parts, *_ = source.sampler.sample(0, 0, 64)
    for count, own in zip(scenes["part_count"], parts, strict=True):
        # A hole is 32 voxels wide, inside one layer of empty ones.
        middles = [17, 17, 1.5] - own["origin_voxels"][1:count]
        centres_mm = np.linalg.solve(own["to_voxels"][1:count], middles[..., None])[:, :2, 0]
        apart_mm = np.linalg.norm(centres_mm[:, None] - centres_mm, axis=-1) + 99 * np.eye(
            count - 1
        )
        assert (apart_mm > 7.9).all() and (np.linalg.norm(centres_mm, axis=1) < 24 - 4 - 2).all()
