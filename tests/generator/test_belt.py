"""The line scanner, poses and packaging on its belt, and the dual-layer detector."""

import numpy as np
import pytest
from scipy import ndimage

from support.lines import belt, block, moments
from support.shapes import ball
from xrayfeed.generator.physics.materials import resolve
from xrayfeed.generator.physics.spectra import unfiltered
from xrayfeed.generator.source import TupleSource
from xrayfeed.protocol import load_recipe
from xrayfeed.protocol.errors import InputError

WIDE = {"scanner.rows": 160, "scanner.columns": 160, "scanner.pixel_mm": 1.5}


def paths_mm(recipe, count=1, device="cpu"):
    return TupleSource(recipe, device).generate(0, 0, count)["image"][:, 0] * 100


@pytest.mark.parametrize("line_mm", [0.4, 1.0])
def test_a_sphere_on_the_belt_has_the_chords_of_a_fan(recipe_of, device, line_mm):
    changes = belt(line_mm) | {
        "scanner.pixel_mm": 1,
        "deformation.translation_mm": {"x": 3, "z": -2},
    }
    found = paths_mm(recipe_of(ball((160,) * 3, 0.125, 10), 0.125, changes), 1, device)[0]
    # Each line is a fan of its own. The sphere's centre is one radius above the belt.
    u_mm, z_mm = np.arange(65) - 32.0, (np.arange(65)[:, None] - 32.0) * line_mm
    across_mm = (190 * u_mm - 3 * 400) / np.hypot(u_mm, 400)
    expected = 2 * np.sqrt(np.maximum(100 - across_mm**2 - (z_mm + 2) ** 2, 0))
    assert np.abs(found - expected)[expected > 8].max() < 0.3
    assert found.sum() == pytest.approx(expected.sum(), rel=0.005)


def test_a_plate_is_magnified_across_the_belt_and_not_along_it(recipe_of):
    changes = belt(0.5) | WIDE | {"scanner.rays_per_side": 8}
    for source_mm in (100, 300):
        found = paths_mm(
            recipe_of(block(40, 1), 1, changes | {"scanner.source_object_mm": source_mm})
        )
        rows, columns = (np.sqrt(12 * moments(found, axis)[1][0] - 1) for axis in (0, 1))
        assert rows == pytest.approx(40 / 0.5, rel=0.004)
        assert columns == pytest.approx(40 * 400 / (source_mm - 0.5) / 1.5, rel=0.006)


def test_the_belts_speed_is_drawn_for_each_tuple(recipe_of):
    changes = belt(speed_mm_s=[50, 100]) | WIDE
    lines = (paths_mm(recipe_of(block(), 1, changes), 40) > 0).any(axis=2).sum(axis=1)
    assert 39 <= lines.min() < 45 and 72 < lines.max() <= 81


def test_a_brick_settles_mostly_on_its_largest_face_and_touches_the_belt(recipe_of):
    changes = belt(pose="settled") | WIDE | {"scanner.angle_deg": [0, 360]}
    # Stored standing on its smallest face.
    found = paths_mm(recipe_of(np.ones((10, 40, 20), np.uint8), 1, changes), 200)
    heights_mm = found[:, 80, 80]
    assert np.isclose(heights_mm[:, None], [10, 20, 40], atol=0.02).any(axis=1).all()
    flat = heights_mm < 11
    assert 0.9 < flat.mean() < 1
    # Its shadow's volume is the brick's, magnified by the distance of its middle.
    volumes_mm3 = found[flat].sum(axis=(1, 2)) * 1.5 * 195 / 400
    assert volumes_mm3.mean() == pytest.approx(8000, rel=0.004)


def test_products_lie_apart_and_in_view(recipe_of, device):
    changes = belt(products=[1, 4], spread=1, gap_mm=4) | WIDE | {"scanner.angle_deg": [0, 360]}
    batch = TupleSource(recipe_of(block(24, 4), 1, changes), device).generate(0, 0, 60)
    counts = [ndimage.label(image[0] > 0, np.ones((3, 3)))[1] for image in batch["image"]]
    assert set(counts) == {1, 2, 3, 4} and not batch["cut_off"].any()
    volumes_mm3 = batch["image"].sum(axis=(1, 2, 3)) * 100 * 1.5 * 198 / 400
    assert volumes_mm3 == pytest.approx(np.multiply(counts, 24 * 24 * 4), rel=0.03)
    with pytest.raises(InputError, match=r"belt\.products: 8 of .* do not fit"):
        TupleSource(recipe_of(block(60, 4), 1, changes | {"belt.products": 8}))


def test_each_product_has_its_own_defects():
    changes = belt(2, products=2, spread=1, pose="settled") | {
        "object.models": [{"builtin": "avocado", "binning": 6}],
        "labels": ["label", "instances", "defect_fraction"],
        "scanner.source_object_mm": 650,
        "scanner.pixel_mm": 2,
        "scanner.rows": 150,
        "scanner.columns": 100,
    }
    batch = TupleSource(load_recipe("avocado", changes)).generate(0, 0, 24)
    assert (batch["label"] == (batch["defect_fraction"] > 0.01)).all()
    assert 10 <= batch["label"].sum() <= 14 and (batch["kinds"] == 0).mean() > 0.95
    assert not batch["instances"].all(axis=1).any()


@pytest.mark.parametrize("shape", ["tray", "box", "can"])
def test_a_package_has_its_floor_lid_and_walls(recipe_of, device, shape):
    package = {"shape": shape, "mu_per_mm": 0.001, "wall_mm": 0.3, "clearance_mm": 2}
    plain = belt() | WIDE | {"scanner.angle_deg": 25, "object.mu_per_mm": {"a": 0}}
    recipe = recipe_of(
        block(), 1, plain | {"belt.packaging": package, "object.mu_per_mm": {"a": 0}}
    )
    found = 10 * paths_mm(recipe, 1, device)[0]
    lids = 1 + (shape != "tray")
    assert found[80, 80] == pytest.approx(0.3 * lids, rel=1e-3)
    half_mm = 2 + 20 * (np.sqrt(2) if shape == "can" else 1)
    outer, inner = ((np.pi if shape == "can" else 4) * (half_mm + mm) ** 2 for mm in (0.3, 0))
    volume_mm3 = outer * 12.6 - inner * (12.6 - 0.3 * lids)
    # Walls are a fifth of a pixel thick, and still count in full.
    assert found.sum() * 1.5 * (200 - 6) / 400 == pytest.approx(volume_mm3, rel=0.02)


def test_each_layer_reads_what_it_stops(recipe_of, device):
    detector = {"scintillator": "GOS", "thickness_mm": 0.06, "noise": False}
    detector["back"] = {"scintillator": "CsI", "thickness_mm": 1, "filters_mm": {"Cu": 0.3}}
    changes = {"spectra": [{"kvp": 100}], "detector": detector, "object.materials": {"a": "Al"}}
    recipe = recipe_of(block(), 1, changes | belt())
    assert recipe.channel_names == ["100 kVp, front layer", "100 kVp, back layer"]
    found = TupleSource(recipe, device).generate(0, 0, 1)["image"][0, :, 32, 32]
    kev, photons, _ = unfiltered(recipe.spectra[0], 100)

    def passed(name, mm):
        return np.exp(-resolve(name).mu_per_mm(kev) * mm)

    front = 1 - passed("GOS", 0.06)
    back = passed("GOS", 0.06) * passed("Cu", 0.3) * (1 - passed("CsI", 1))
    expected = [
        np.average(passed("Al", 10), weights=photons * kev * layer) for layer in (front, back)
    ]
    assert np.exp(-found) == pytest.approx(expected, rel=1e-3) and found[0] > 1.5 * found[1]
